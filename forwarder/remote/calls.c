/* Decides for each call whether it is answered here, queued or awaited. */
#include "calls.h"

#include "call_log.h"
#include "host_memory.h"
#include "memo.h"
#include "remote.h"
#include "remote_entries.h"
#include "session.h"

#include <errno.h>

enum { COPY_PIECE_BYTES = 16 << 20 };

static _Atomic uint64_t epochs[SHARED_EPOCH_COUNT];
/* During a capture, what succeeded before may fail, so nothing is assumed. */
static atomic_int captures;
static atomic_bool initialised;
static bool forked_after_init;
static bool launches_block;

struct call {
    unsigned int function;
    void *arguments;
    const struct call_description *description;
    struct lane *lane;
};

static bool is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return captures > 0 && remote_cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

static const struct codec_side client_side = {
    .kernel_layout = remote_cupatchKernelLayout,
    .place_of = host_memory_place,
    .is_capturing = is_capturing,
    .borrow = remote_cupatchBorrow,
};

void remote_note_initialised(void)
{
    const char *blocking = setting("CUDA_LAUNCH_BLOCKING");
    launches_block = blocking && !same_text(blocking, "0");
    initialised = true;
}

void remote_calls_restart_in_child(void)
{
    forked_after_init = initialised;
    memo_restart_in_child();
}

static void advance(unsigned int mask)
{
    for (size_t i = 0; i < SHARED_EPOCH_COUNT; i++) {
        if (mask & (1U << i)) {
            epochs[i]++;
        }
    }
}

/* Epochs only grow, so the sum changes when any of them does. */
static uint64_t stamp_of(unsigned int mask)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < SHARED_EPOCH_COUNT; i++) {
        sum += mask & (1U << i) ? epochs[i] : 0;
    }
    return sum;
}

static bool is_nvml(const struct call *call)
{
    return function_table[call->function].category == CATEGORY_NVML;
}

static int no_worker(const struct call *call)
{
    return is_nvml(call) ? (int)NVML_ERROR_DRIVER_NOT_LOADED : (int)CUDA_ERROR_DEVICE_UNAVAILABLE;
}

static int refused(const struct call *call, const struct codec *codec)
{
    if (codec->reason) {
        remote_explain(call->function, codec->reason);
    }
    CALL_LOG("lane %u %s = %d, refused", call->lane->number, function_table[call->function].name,
             codec->refusal);
    return is_nvml(call) ? NVML_ERROR_UNKNOWN : (int)codec->refusal;
}

static bool may_remember(const struct call *call)
{
    const struct call_description *description = call->description;
    if (description->effects & EFFECT_QUEUEABLE && launches_block) {
        return false;
    }
    return description->effects & (EFFECT_REPEATABLE | EFFECT_QUEUEABLE) &&
           (!(description->depends_on & EPOCH_STATE) ||
            (captures == 0 && call->lane->callback_depth == 0));
}

/* False if this call has to make a round trip whatever is known. */
static bool make_key(const struct call *call, struct codec *codec, struct buffer *key)
{
    codec_start_encoding(codec, key, CODEC_KEY);
    codec_number(codec, call->function);
    codec_number(codec, call->description->depends_on & EPOCH_THREAD ? call->lane->epoch : 0);
    call->description->request(codec, call->arguments);
    bool has_effects_here =
        codec->outputs.size > 0 || codec->carries_memory || codec->copies_host_to_host;
    return codec_ok(codec) && (call->description->effects & EFFECT_REPEATABLE || !has_effects_here);
}

/* A queued call's failure becomes the result of the next awaited call that has none of its own. */
static int with_queued_failure(const struct call *call, const struct message_header *reply)
{
    if (reply->queued_failure == 0 || reply->queued_failure == reply->status ||
        reply->function >= DESCRIBED_FUNCTION_COUNT) {
        return reply->status;
    }
    bool takes_it = !(call->description->effects & EFFECT_ENDS_CONTEXT) &&
                    (reply->status == CUDA_SUCCESS || reply->status == CUDA_ERROR_NOT_READY);
    warn("an earlier %s failed with error %d after it had returned%s%s.",
         function_table[reply->function].name, reply->queued_failure,
         takes_it ? "; the error is returned by " : "",
         takes_it ? function_table[call->function].name : "");
    return takes_it ? reply->queued_failure : reply->status;
}

static void note_result(const struct call *call, int status, bool queued_call_failed)
{
    unsigned int effects = call->description->effects;
    if (effects & EFFECT_BEGINS_CAPTURE && status != CUDA_SUCCESS) {
        captures--;
    }
    if (effects & EFFECT_ENDS_CAPTURE && captures > 0 &&
        (status == CUDA_SUCCESS || status == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
         status == CUDA_ERROR_STREAM_CAPTURE_UNJOINED)) {
        captures--;
    }
    if (effects & EFFECT_SETS_THREAD_STATE) {
        session_advance_lane(call->lane);
    }
    /* An error may be a sticky one, after which everything fails. */
    bool failed = queued_call_failed || (status != CUDA_SUCCESS && status != CUDA_ERROR_NOT_READY);
    advance(call->description->advances | (failed && !is_nvml(call) ? EPOCH_STATE : 0));
}

static struct message *await_reply(const struct call *call, const struct codec *codec,
                                   struct buffer *request)
{
    unsigned int effects = call->description->effects;
    bool reads_host = effects & EFFECT_READS_HOST;
    bool shows_writes = effects & EFFECT_SHOWS_DEVICE_WRITES || codec->must_wait_for_stream ||
                        codec->copies_host_to_host || (reads_host && launches_block);
    bool takes_failure = !(effects & EFFECT_NEEDS_NO_INIT) && call->lane->callback_depth == 0 &&
                         function_table[call->function].category != CATEGORY_INTERNAL;
    uint8_t flags =
        (shows_writes ? CALL_SHOWS_DEVICE_WRITES : 0) | (takes_failure ? CALL_TAKES_FAILURE : 0);
    message_end(request,
                (struct message_header){0, MESSAGE_CALL, flags, (uint16_t)call->lane->number,
                                        (uint16_t)call->function, 0, 0});
    enum host_changes changes = reads_host ? SEND_PINNED_CHANGES : SEND_NO_CHANGES;
    captures += (effects & EFFECT_BEGINS_CAPTURE) != 0;
    advance(call->description->advances);

    const char *name = function_table[call->function].name;
    CALL_LOG("lane %u %s ...", call->lane->number, name);
    struct message *reply = session_await(call->lane, request,
                                          effects & EFFECT_RUNS_GRAPH ? SEND_ALL_CHANGES : changes);
    if (reply) {
        CALL_LOG("lane %u %s = %d", call->lane->number, name, reply->header.status);
        note_result(call, reply->header.status, reply->header.queued_failure != 0);
    }
    return reply;
}

static void remember(const struct call *call, struct buffer *key, uint64_t stamp,
                     const struct message *reply)
{
    /* Setting the same context again changes nothing, so that is known under the new epoch. */
    if (call->description->effects & EFFECT_SETS_THREAD_STATE) {
        memcpy(key->data + sizeof(uint64_t), &call->lane->epoch, sizeof(uint64_t));
    }
    memo_store(key, stamp, reply->payload, reply->header.size);
}

/* `key` is NULL for a call that is not to be remembered. */
static int send_call(const struct call *call, struct buffer *key, uint64_t stamp,
                     bool known_to_succeed)
{
    SCOPED_BUFFER(request);
    SCOPED_CODEC(codec, &client_side);
    message_begin(&request);
    codec_start_encoding(&codec, &request, CODEC_ENCODE);
    call->description->request(&codec, call->arguments);
    if (!codec_ok(&codec)) {
        return refused(call, &codec);
    }
    if (known_to_succeed) {
        message_end(&request, (struct message_header){0, MESSAGE_CALL, CALL_QUEUED,
                                                      (uint16_t)call->lane->number,
                                                      (uint16_t)call->function, 0, 0});
        if (session_queue(&request, call->description->effects & EFFECT_READS_HOST)) {
            CALL_LOG("lane %u %s queued", call->lane->number, function_table[call->function].name);
            return CUDA_SUCCESS;
        }
    }

    struct message *reply = await_reply(call, &codec, &request);
    if (!reply) {
        return no_worker(call);
    }
    int status = with_queued_failure(call, &reply->header);
    if (!call_decode_reply(&codec, call->function, call->arguments, reply->header.status,
                           reply->payload, reply->header.size)) {
        status = refused(call, &codec);
    }
    if (key && status == CUDA_SUCCESS) {
        remember(call, key, stamp, reply);
    }
    free(reply);
    return status;
}

static int dispatch(struct call *call)
{
    if (forked_after_init && !(call->description->effects & EFFECT_NEEDS_NO_INIT)) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    call->lane = session_lane();
    if (!call->lane) {
        return no_worker(call);
    }
    SCOPED_BUFFER(key);
    SCOPED_BUFFER(answer);
    SCOPED_CODEC(codec, &client_side);
    if (!may_remember(call) || !make_key(call, &codec, &key)) {
        return send_call(call, NULL, 0, false);
    }
    uint64_t stamp = stamp_of(call->description->depends_on);
    bool known = memo_find(&key, stamp, &answer);
    if (known && call->description->effects & EFFECT_REPEATABLE) {
        bool decoded =
            call_decode_reply(&codec, call->function, call->arguments, 0, answer.data, answer.size);
        return decoded ? CUDA_SUCCESS : refused(call, &codec);
    }
    return send_call(call, &key, stamp, known);
}

int remote_call(unsigned int function, void *arguments)
{
    int saved_errno = errno;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int status = dispatch(&(struct call){function, arguments, &call_table[function], NULL});
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return status;
}

int remote_copy(unsigned int function, void *arguments, void *destination, void *source,
                size_t *size)
{
    char *to = slot_get(destination);
    char *from = slot_get(source);
    size_t total = *size;
    if (total <= COPY_PIECE_BYTES || captures > 0 || !to || !from ||
        (host_memory_place((uintptr_t)to) != PLACE_PAGEABLE &&
         host_memory_place((uintptr_t)from) != PLACE_PAGEABLE)) {
        return remote_call(function, arguments);
    }
    /* The end goes first, so that a copy that runs off its allocation fails with nothing written.
     */
    int status = CUDA_SUCCESS;
    size_t pieces = ((total - 1) / COPY_PIECE_BYTES) + 1;
    for (size_t i = 0; i < pieces && status == CUDA_SUCCESS; i++) {
        size_t offset = (i + pieces - 1) % pieces * COPY_PIECE_BYTES;
        slot_set(destination, to + offset);
        slot_set(source, from + offset);
        *size = smaller(total - offset, COPY_PIECE_BYTES);
        status = remote_call(function, arguments);
    }
    return status;
}
