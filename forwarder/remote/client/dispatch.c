#include "forwarder/remote/client/dispatch.h"

#include "common/caller_state.h"
#include "forwarder/api/facts.h"
#include "forwarder/core/thread_stack.h"
#include "forwarder/remote/client/bandwidth.h"
#include "forwarder/remote/client/client_side.h"
#include "forwarder/remote/client/extra_connections.h"
#include "forwarder/remote/client/prediction.h"

/* What a call's reply is stored under. */
struct key {
    struct buffer *bytes;
    uint64_t stamp;
    uint64_t attributes_version;
    /* Of the attributes of the call's own kernel, if the model has them. Otherwise zero. */
    uint64_t kernel_fingerprint;
};

/* Why the call has to make a round trip, whatever has been learnt from earlier ones. */
static enum await_reason reason_in_state(const struct call *call)
{
    const struct driver_state *driver = &call->session->driver;
    unsigned int effects = call->description->effects;
    if (call->options.is_piece) {
        return AWAIT_LARGE_COPY;
    }
    /* To set a null context is to pop one. */
    if (!(effects & (EFFECT_REPEATABLE | EFFECT_QUEUEABLE)) ||
        (effects & EFFECT_SETS_THREAD_STATE &&
         function_facts[call->function].role == ROLE_SETS_CONTEXT && !slot_get(call->arguments))) {
        return AWAIT_ALWAYS;
    }
    if (effects & EFFECT_QUEUEABLE && driver->launches_block) {
        return AWAIT_LAUNCH_BLOCKING;
    }
    if (effects & EFFECT_RUNS_GRAPH && driver->has_graph_memory) {
        return AWAIT_GRAPH_MEMORY;
    }
    /* A graph may record one. */
    if (effects & EFFECT_RUNS_GRAPH && call->session->shared_events.exist) {
        return AWAIT_SHARED_EVENT;
    }
    if (call->description->depends_on & EPOCH_STATE) {
        if (driver->captures != 0 && !prediction_allows_memo_in_capture(call)) {
            return AWAIT_CAPTURE;
        }
        if (call->lane->callback_depth > 0) {
            return AWAIT_CALLBACK;
        }
    }
    return AWAIT_NO_REASON;
}

/* Returns why the arguments force a round trip, in which case the key is of no use. */
static enum await_reason make_key(struct call *call, struct key *key)
{
    struct codec *codec = &call->codec;
    codec_start_encoding(codec, key->bytes, CODEC_KEY);
    codec_number(codec, call->function);
    codec_number(codec, call->description->depends_on & EPOCH_THREAD ? call->lane->epoch : 0);
    if (call->description->depends_on & EPOCH_ATTRIBUTES) {
        key->attributes_version = call->session->attributes.version;
        codec_number(codec, key->kernel_fingerprint ? key->kernel_fingerprint
                                                    : call->session->attributes.fingerprint);
    }
    if (call->session->driver.captures != 0 &&
        function_facts[call->function].takes.stream.size > 0) {
        codec_number(codec, driver_state_stamp(&call->session->driver, EPOCH_EVENTS));
    }
    call->description->request(codec, call->arguments);
    if (!codec_ok(codec)) {
        return AWAIT_ALWAYS;
    }
    if (call->description->effects & EFFECT_REPEATABLE) {
        return AWAIT_NO_REASON;
    }
    if (codec->outputs.size > 0 || codec->copies_host_to_host) {
        return AWAIT_HOST_RESULT;
    }
    bool is_shared =
        codec->event && shared_events_include(&call->session->shared_events, codec->event);
    return is_shared ? AWAIT_SHARED_EVENT : AWAIT_NO_REASON;
}

static void remember(const struct call *call, const struct key *key, const struct message *reply)
{
    if ((call->description->effects & EFFECT_REPEATABLE &&
         !(reply->header.flags & CALL_IS_REMEMBERED)) ||
        (call->description->depends_on & EPOCH_ATTRIBUTES &&
         !attributes_unchanged_since(&call->session->attributes, key->attributes_version))) {
        return;
    }
    /* Setting the same context again changes nothing, so that is known under the new epoch. */
    if (call->description->effects & EFFECT_SETS_THREAD_STATE) {
        memcpy(key->bytes->data + sizeof(uint64_t), &call->lane->epoch, sizeof(uint64_t));
    }
    memo_store(&call->session->memo, key->bytes, key->stamp, reply->payload, reply->header.size);
}

/* `key` is NULL for a call that is not to be remembered. */
static int send_call(struct call *call, const struct key *key, bool known_to_succeed)
{
    SCOPED_BUFFER(request);
    codec_deinit(&call->codec);
    codec_init(&call->codec, &client_side);
    int status = call_encode(call, &request);
    if (status != CUDA_SUCCESS || (!known_to_succeed && call_settle_needless_wait(call)) ||
        (known_to_succeed && !call->codec.has_broken_source && call_queue(call, &request))) {
        return status;
    }
    if (known_to_succeed) {
        call->reason = call->codec.has_broken_source ? AWAIT_NEW : AWAIT_QUEUE_FULL;
    }
    if (call->codec.large_data.size > 0) {
        bandwidth_measure_once(call->session);
    }
    call_send(call, &request, key != NULL);
    struct message *reply = lane_await(call->lane);
    status = call_take_reply(call, reply, &request);
    if (key && status == CUDA_SUCCESS) {
        remember(call, key, reply);
    }
    free(reply);
    if (call->session->host_memory.has_had_large_region) {
        extra_connections_add(call->session);
        bandwidth_measure_if_busy(call->session);
    }
    return status;
}

static int send_until_made(struct call *call, const struct key *key, bool known_to_succeed)
{
    int status = send_call(call, key, known_to_succeed);
    if (call->missed_cache) {
        call->missed_cache = false;
        call->options.follows_cache_miss = true;
        status = send_call(call, key, false);
        call->options.follows_cache_miss = false;
    }
    return status;
}

/* Gives the bytes that the driver left alone the values that they have now. */
static void keep_untouched(struct codec *codec, char *reply, const char *mask, size_t size)
{
    SCOPED_BUFFER(outputs);
    codec_start_encoding(codec, &outputs, CODEC_ENCODE);
    codec_outputs(codec);
    for (size_t i = 0; i < smaller(size, outputs.size); i++) {
        reply[i] = (char)(mask[i] ? outputs.data[i] : reply[i]);
    }
}

static int answer_again(struct call *call, struct buffer *answer)
{
    if (stats_enabled) {
        stats_count_local(&call->session->stats, call->function);
    }
    struct answer_sizes sizes = call_split_answer(answer->data, answer->size);
    call->lane->has_whole_answer = sizes.mask == 0;
    if (sizes.mask > 0) {
        keep_untouched(&call->codec, answer->data, answer->data + sizes.reply, sizes.mask);
    }
    bool decoded = call_decode_reply(&call->codec, call->function, call->arguments, 0, answer->data,
                                     sizes.reply);
    return decoded ? CUDA_SUCCESS : call_refuse(call);
}

static int dispatch_by_memo(struct call *call, uint64_t kernel_fingerprint)
{
    struct session *session = call->session;
    SCOPED_BUFFER(key_bytes);
    SCOPED_BUFFER(answer);
    struct key key = {.bytes = &key_bytes, .kernel_fingerprint = kernel_fingerprint};
    call->reason = reason_in_state(call);
    call->reason = call->reason == AWAIT_NO_REASON ? make_key(call, &key) : call->reason;
    bool has_key = call->reason == AWAIT_NO_REASON;
    key.stamp = has_key ? driver_state_stamp(&session->driver, call->description->depends_on) : 0;
    bool known = false;
    if (has_key) {
        enum memo_result result = memo_find(&session->memo, key.bytes, key.stamp, &answer);
        known = result == MEMO_FOUND;
        call->reason = result == MEMO_STALE ? AWAIT_INVALIDATED : AWAIT_NEW;
    }
    if (known && call->description->effects & EFFECT_REPEATABLE) {
        return answer_again(call, &answer);
    }
    int status = send_until_made(call, has_key ? &key : NULL, known);
    /* The driver reads some pageable sources only after the stream's earlier work. If that work has
     * changed one since it was sent, the copy is made again, now that the work is over. That costs
     * less than a round trip to wait before each copy. */
    if (call->source_changed) {
        call->reason = AWAIT_SOURCE_CHANGED;
        status = send_until_made(call, NULL, false);
    }
    return status;
}

/* Apart, so that other calls do not need its stack. */
static __attribute__((noinline)) int dispatch_by_model(struct call *call)
{
    struct prediction prediction;
    enum judgement judgement = prediction_begin(&prediction, call);
    if (judgement == JUDGED_ANSWERED) {
        stats_count_local(&call->session->stats, call->function);
        return CUDA_SUCCESS;
    }
    call->reason = AWAIT_NEW;
    int status = judgement == JUDGED_UNKNOWN
                     ? dispatch_by_memo(call, prediction.modelled.fingerprint)
                     : send_until_made(call, NULL, judgement == JUDGED_VALID);
    prediction_end(&prediction, call, status);
    return status;
}

static int dispatch(struct call *call)
{
    if (call->description->effects & EFFECT_POLLS && call_polls_too_soon(call)) {
        return CUDA_ERROR_NOT_READY;
    }
    return prediction_applies(call) ? dispatch_by_model(call) : dispatch_by_memo(call, 0);
}

struct job {
    struct session *session;
    unsigned int function;
    struct call_options options;
};

static __attribute__((noinline)) int carry_out(const void *subject, void *arguments)
{
    SCOPED_CALLER_STATE;
    const struct job *job = subject;
    struct call call;
    int status = call_init(&call, job->session, job->function, arguments, job->options);
    status = status == CUDA_SUCCESS ? dispatch(&call) : status;
    call_deinit(&call);
    return status;
}

int dispatch_call(struct session *session, unsigned int function, void *arguments,
                  struct call_options options)
{
    return with_stack_room(carry_out, &(struct job){session, function, options}, arguments);
}
