#include "forwarder/remote/client/call.h"

#include "forwarder/api/default_stream.h"
#include "forwarder/core/backend.h"
#include "forwarder/remote/client/client_side.h"
#include "forwarder/remote/client/explain.h"
#include "forwarder/remote/client/late_results.h"
#include "forwarder/remote/client/memory_shortcuts.h"
#include "forwarder/remote/client/model/following.h"
#include "forwarder/remote/client/session_open.h"
#include "forwarder/remote/transport/call_log.h"

#define FRESH_COPY_TIME (200 * MICROSECOND)

static bool is_nvml(const struct call *call)
{
    return function_table[call->function].category == CATEGORY_NVML;
}

static int no_worker(const struct call *call)
{
    return is_nvml(call) ? (int)NVML_ERROR_DRIVER_NOT_LOADED : (int)CUDA_ERROR_DEVICE_UNAVAILABLE;
}

int call_refuse(const struct call *call)
{
    const struct codec *codec = &call->codec;
    if (codec->reason) {
        explain_refusal(call->function, codec->reason);
    }
    CALL_LOG("lane %u %s = %d, refused", call->lane->number, function_table[call->function].name,
             codec->refusal);
    return is_nvml(call) ? NVML_ERROR_UNKNOWN : (int)codec->refusal;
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

/* A call that frees has done so, and a program would not expect it to fail. */
static int with_conflict(const struct call *call, int status)
{
    unsigned int effects = call->description->effects;
    bool is_wait = effects & EFFECT_SHOWS_DEVICE_WRITES && !(effects & EFFECT_FREES) &&
                   call->options.with_pinned_memory;
    if (status != CUDA_SUCCESS || !is_wait || backend_is_in_own_call ||
        !host_memory_take_conflict(&call->session->host_memory)) {
        return status;
    }
    warn("%s fails because of that lost change.", function_table[call->function].name);
    return CUDA_ERROR_NOT_SUPPORTED;
}

static void note_result(const struct call *call, int status, bool queued_call_failed)
{
    struct driver_state *driver = &call->session->driver;
    unsigned int effects = call->description->effects;
    if (!is_nvml(call)) {
        model_note_reply(&call->session->model, status, queued_call_failed);
    }
    if (call_leaves_no_capture(effects, status) && driver->captures > 0) {
        driver->captures--;
    }
    if (effects & EFFECT_SETS_THREAD_STATE) {
        lane_advance_epoch(call->lane);
    }
    /* A synchronous copy does not wait if its destination turns out to be on the device. */
    if (effects & EFFECT_DRAINS_STREAM && status == CUDA_SUCCESS && call->compares_mirror &&
        !call->codec.writes_device) {
        pending_writes_settle(&call->session->pending_writes, &call->lane->busy_streams,
                              call->codec.work_stream);
    }
    if (effects & EFFECT_SHOWS_DEVICE_WRITES && status == CUDA_SUCCESS) {
        host_memory_note_wait(&call->session->host_memory);
    }
    /* An error may be a sticky one, after which everything fails. But each runtime starts by asking
     * for a context that is not there, and for its own entry in one. */
    bool has_found_nothing =
        effects & EFFECT_REPEATABLE && driver->captures == 0 &&
        (status == CUDA_ERROR_INVALID_CONTEXT || status == CUDA_ERROR_INVALID_HANDLE);
    bool failed = queued_call_failed ||
                  (status != CUDA_SUCCESS && status != CUDA_ERROR_NOT_READY && !has_found_nothing);
    driver_state_advance(driver, call->description->advances |
                                     (failed && !is_nvml(call) ? EPOCH_STATE : 0));
}

static void end_request(const struct call *call, struct buffer *request, uint8_t flags)
{
    message_end(request, (struct message_header){.type = MESSAGE_CALL,
                                                 .flags = flags,
                                                 .lane = (uint16_t)call->lane->number,
                                                 .function = (uint16_t)call->function,
                                                 .extras = call->extras,
                                                 .extra_number = call->extra_number});
}

static enum host_changes changes_needed(const struct call *call)
{
    unsigned int effects = call->description->effects;
    if (effects & EFFECT_RUNS_GRAPH || call->codec.has_borrowed) {
        return SEND_ALL_CHANGES;
    }
    /* Later, the worker may no longer have the memory that a change is for. */
    if (effects & EFFECT_FREES_LATER) {
        bool is_mirrored = host_memory_is_reachable(&call->session->host_memory,
                                                    (uintptr_t)slot_get(call->arguments), 1);
        return is_mirrored ? SEND_PINNED_CHANGES : SEND_NO_CHANGES;
    }
    return call->options.with_pinned_memory && effects & EFFECT_READS_HOST ? SEND_PINNED_CHANGES
                                                                           : SEND_NO_CHANGES;
}

static CUevent event_of(const struct call *call)
{
    return (CUevent)argument_value(function_facts[call->function].takes.event, call->arguments);
}

static CUstream stream_of(const struct call *call)
{
    uint64_t stream = argument_value(function_facts[call->function].takes.stream, call->arguments);
    return stream_or_default(call->function, (CUstream)stream);
}

static void note_queued(const struct call *call, uint64_t step)
{
    struct fresh_copy *copy = &call->lane->fresh_copy;
    if (call->description->effects & EFFECT_LINEAR_COPY) {
        *copy = (struct fresh_copy){call->codec.work_stream, NULL, now_ns(), step};
    } else if (copy->step + 1 == step && !copy->event &&
               function_facts[call->function].role == ROLE_RECORDS_EVENT &&
               stream_of(call) == copy->stream) {
        copy->event = event_of(call);
        copy->step = step;
    }
}

bool call_polls_too_soon(struct call *call)
{
    struct session *session = call->session;
    struct fresh_copy *copy = &call->lane->fresh_copy;
    if (!copy->event || copy->step != session->driver.call_steps ||
        function_facts[call->function].check != CHECK_AWAIT_EVENT ||
        event_of(call) != copy->event || !(session->shortcuts & SHORTCUT_HANDLES) ||
        session->driver.captures != 0 || session->model.is_off ||
        now_ns() - copy->queued_at > FRESH_COPY_TIME) {
        return false;
    }
    *copy = (struct fresh_copy){0};
    stats_count_local(&session->stats, call->function);
    return true;
}

bool call_queue(struct call *call, struct buffer *request)
{
    end_request(call, request, CALL_QUEUED);
    if (!send_queue_add(&call->session->queue, request, changes_needed(call))) {
        return false;
    }
    CALL_LOG("lane %u %s queued", call->lane->number, function_table[call->function].name);
    stats_count_queued(&call->session->stats);
    note_queued(call, ++call->session->driver.call_steps);
    call->was_queued = true;
    return true;
}

/* False if the request is to go as it is. */
static bool send_through_cache(const struct call *call, struct buffer *request, uint8_t flags)
{
    const struct server_cache *cache = &call->session->server_cache;
    const struct encoded_data *data = &call->codec.large_data;
    SCOPED_BUFFER(shorter);
    struct buffer *message = call->options.follows_cache_miss
                                 ? server_cache_ask_to_store(cache, data, request)
                                 : server_cache_leave_out(cache, data, request, &shorter);
    if (message) {
        end_request(call, message, flags | CALL_HAS_CACHED_DATA);
        send_queue_flush(&call->session->queue, message, changes_needed(call));
    }
    return message != NULL;
}

void call_send(struct call *call, struct buffer *request, bool wants_to_remember)
{
    struct driver_state *driver = &call->session->driver;
    bool with_pinned_memory = call->options.with_pinned_memory;
    unsigned int effects = call->description->effects;
    bool reads_host = with_pinned_memory && effects & EFFECT_READS_HOST;
    bool shows_writes = effects & EFFECT_SHOWS_DEVICE_WRITES || call->codec.must_wait_for_stream ||
                        call->codec.copies_host_to_host || (reads_host && driver->launches_block);
    bool takes_failure = !(effects & EFFECT_NEEDS_NO_INIT) && call->lane->callback_depth == 0 &&
                         !backend_is_in_own_call &&
                         function_table[call->function].category != CATEGORY_INTERNAL;
    shows_writes &= with_pinned_memory;
    call->compares_mirror = shows_writes && pending_writes_exist(&call->session->pending_writes);
    uint8_t flags = (shows_writes ? CALL_SHOWS_DEVICE_WRITES : 0) |
                    (call->compares_mirror ? CALL_COMPARES_MIRROR : 0) |
                    (takes_failure ? CALL_TAKES_FAILURE : 0) |
                    (call->options.is_staged ? CALL_STAGED : 0) |
                    (call->has_terms ? CALL_HAS_TERMS : 0) |
                    (wants_to_remember && effects & EFFECT_REPEATABLE ? CALL_IS_REMEMBERED : 0);
    /* A function that adds a node of any type has shown the codec which it is. */
    bool adds_other_node = effects & EFFECT_MAY_NEST_GRAPH && !call->codec.has_memory_node &&
                           call->session->shortcuts & SHORTCUT_CALLS;
    if (effects & EFFECT_MAY_ADD_GRAPH_MEMORY && !adds_other_node &&
        (driver->captures > 0 || function_table[call->function].category == CATEGORY_GRAPH)) {
        driver->has_graph_memory = true;
    }
    /* Natively, the memory is free as soon as the last descriptor is closed. */
    if (function_table[call->function].category == CATEGORY_MEMORY) {
        shareable_report_closed(&call->session->shareable);
    }
    call->sent_at_step = ++driver->call_steps;
    driver->captures += (effects & EFFECT_BEGINS_CAPTURE) != 0;
    driver_state_advance(driver, call->description->advances);

    CALL_LOG("lane %u %s ...", call->lane->number, function_table[call->function].name);
    call->sent_at = stats_enabled ? now_ns() : 0;
    bool is_sent = call->codec.large_data.size > 0 && send_through_cache(call, request, flags);
    bool is_repeated = call->options.follows_cache_miss;
    stats_count_images(&call->session->stats, &call->codec, is_repeated, is_sent && !is_repeated);
    if (!is_sent) {
        end_request(call, request, flags);
        send_queue_flush(&call->session->queue, request, changes_needed(call));
    }
}

/* Leaves the reply as it would be without them. */
static void take_facts(const struct call *call, struct message *reply)
{
    uint64_t size = 0;
    if (reply->header.flags & REPLY_HAS_FACTS && reply->header.size >= sizeof(size)) {
        reply->header.size -= sizeof(size);
        memcpy(&size, reply->payload + reply->header.size, sizeof(size));
        size = smaller(size, reply->header.size);
        reply->header.size -= (uint32_t)size;
    }
    if (call->facts && size > 0) {
        buffer_append(call->facts, reply->payload + reply->header.size, size);
    }
}

int call_take_reply(struct call *call, struct message *reply, const struct buffer *request)
{
    if (!reply) {
        return no_worker(call);
    }
    take_facts(call, reply);
    const struct message_header *header = &reply->header;
    stats_count_awaited(&call->session->stats, call->function,
                        call->options.follows_cache_miss ? AWAIT_CACHE_MISS : call->reason,
                        call->sent_at);
    if (header->flags & CALL_HAS_CACHED_DATA) {
        CALL_LOG("lane %u %s missed the cache", call->lane->number,
                 function_table[call->function].name);
        late_results_cancel(call->late_results);
        call->late_results = NULL;
        call->missed_cache = !call->options.follows_cache_miss;
        return CUDA_ERROR_UNKNOWN;
    }
    CALL_LOG("lane %u %s = %d", call->lane->number, function_table[call->function].name,
             header->status);
    note_result(call, header->status, header->queued_failure != 0);
    if (header->status != CUDA_SUCCESS) {
        late_results_cancel(call->late_results);
    }

    int status = with_conflict(call, with_queued_failure(call, header));
    uint64_t step = ++call->session->driver.call_steps;
    if (status == CUDA_SUCCESS && call->codec.must_wait_for_stream && !call->codec.finishes_late &&
        call->options.with_pinned_memory && step == call->sent_at_step + 1) {
        call->lane->drained = (struct drained_stream){call->codec.stream, step};
    }
    call->source_changed =
        request && status == CUDA_SUCCESS && codec_sources_changed(&call->codec, request);
    size_t size = header->flags & CALL_IS_REMEMBERED
                      ? call_split_answer(reply->payload, header->size).reply
                      : header->size;
    if (!call_decode_reply(&call->codec, call->function, call->arguments, header->status,
                           reply->payload, size)) {
        status = call_refuse(call);
    }
    return status;
}

bool call_settle_needless_wait(struct call *call)
{
    struct session *session = call->session;
    struct drained_stream drained = call->lane->drained;
    if (drained.step != session->driver.call_steps || !(session->shortcuts & SHORTCUT_CALLS) ||
        function_table[call->function].category != CATEGORY_SYNC ||
        function_facts[call->function].takes.stream.size == 0 || !drained.stream ||
        call->codec.work_stream != drained.stream || session->driver.captures != 0 ||
        call->lane->callback_depth > 0 || session->host_memory.has_conflict) {
        return false;
    }
    pending_writes_settle(&session->pending_writes, &call->lane->busy_streams, drained.stream);
    host_memory_note_wait(&session->host_memory);
    stats_count_local(&session->stats, call->function);
    return true;
}

static void encode_terms(struct call *call)
{
    struct copy_terms terms = call->options.terms ? *call->options.terms : (struct copy_terms){0};
    if (call->codec.has_late_results && !call->codec.must_wait_for_stream &&
        codec_ok(&call->codec)) {
        call->late_results = late_results_expect(&call->codec, &terms);
    }
    call->has_terms = call->options.terms || call->late_results;
    if (call->has_terms) {
        codec_value(&call->codec, &terms, sizeof(terms));
    }
}

int call_encode(struct call *call, struct buffer *request)
{
    message_begin(request);
    codec_start_encoding(&call->codec, request, CODEC_ENCODE);
    call->description->request(&call->codec, call->arguments);
    encode_terms(call);
    if (!codec_ok(&call->codec)) {
        late_results_cancel(call->late_results);
        return call_refuse(call);
    }
    memory_shortcuts_note_call(call->session, call->function, call->arguments, &call->codec);
    unsigned int effects = call->description->effects;
    if (effects & EFFECT_WRITES_HOST && !call->options.spares_mirror) {
        pending_writes_add(&call->session->pending_writes, &call->lane->busy_streams,
                           call->codec.work_stream);
    }
    /* The default streams belong to the current context. */
    if (effects & EFFECT_ENDS_STREAM ||
        (effects & EFFECT_SETS_THREAD_STATE && call->lane->busy_streams.count > 0)) {
        pending_writes_lose_track(&call->session->pending_writes);
    }
    return CUDA_SUCCESS;
}

int call_init(struct call *call, struct session *session, unsigned int function, void *arguments,
              struct call_options options)
{
    call->session = session;
    call->function = function;
    call->arguments = arguments;
    call->description = &call_table[function];
    call->options = options;
    call->late_results = NULL;
    call->source_changed = false;
    call->missed_cache = false;
    call->extras = 0;
    call->extra_number = 0;
    call->facts = NULL;
    call->was_queued = false;
    call->reason = options.is_piece ? AWAIT_LARGE_COPY : AWAIT_ALWAYS;
    codec_init(&call->codec, &client_side);
    if (session->driver.was_forked_after_init &&
        !(call->description->effects & EFFECT_NEEDS_NO_INIT)) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    call->lane = session_lane(session);
    return call->lane ? CUDA_SUCCESS : no_worker(call);
}

int call_start(struct call *call, struct session *session, unsigned int function, void *arguments,
               struct call_options options)
{
    SCOPED_BUFFER(request);
    int status = call_init(call, session, function, arguments, options);
    status = status == CUDA_SUCCESS ? call_encode(call, &request) : status;
    if (status == CUDA_SUCCESS) {
        call_send(call, &request, false);
    } else {
        call_deinit(call);
    }
    return status;
}

int call_finish(struct call *call)
{
    struct message *reply = lane_await(call->lane);
    int status = call_take_reply(call, reply, NULL);
    free(reply);
    call_deinit(call);
    return status;
}
