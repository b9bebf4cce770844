/* Runs each client thread's calls on a thread of its own, so that the driver's per-thread state
 * (the current context, the per-thread stream) needs no imitation. */
#include "call_log.h"
#include "callbacks.h"
#include "calls.h"
#include "clock.h"
#include "driver.h"
#include "host_memory.h"
#include "memory_limit.h"
#include "staging.h"
#include "worker.h"
#include "worker_entries.h"

#include <errno.h>

enum { NO_LANE = -1 };

/* The lane whose client thread is waiting for this thread, and can take a callback. */
static __thread int waiting_lane = NO_LANE;

/* A queued call has already returned in the client, so nothing that was sent after it, by any
 * thread, may overtake it. Awaited calls hold up nobody. */
static uint64_t queued_calls_read;
static _Atomic uint64_t queued_calls_done;
static atomic_uint waiting_for_turn;
static pthread_mutex_t turn_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t turn_changed = PTHREAD_COND_INITIALIZER;

/* The first failure of a queued call that the client has not heard of: function << 16 | result. */
static _Atomic uint32_t queued_failure;

static const struct codec_side worker_side = {
    .kernel_layout = worker_cupatchKernelLayout,
    .wrap_callback = callback_wrap,
    .unwrap_callback = callback_unwrap,
};

bool lanes_admit(struct message *message)
{
    const struct message_header *header = &message->header;
    message->turn = queued_calls_read;
    queued_calls_read += header->type == MESSAGE_CALL && header->flags & CALL_QUEUED;
    if (header->flags & CALL_FETCHES && header->size < sizeof(struct staged_piece)) {
        return false;
    }
    return header->type == MESSAGE_CALL || header->type == MESSAGE_LANE_END ||
           (header->type == MESSAGE_CALLBACK_RETURN && header->size == sizeof(uint64_t));
}

static void wait_for_turn(uint64_t turn)
{
    if (queued_calls_done >= turn) {
        return;
    }
    SCOPED_LOCK(&turn_lock);
    waiting_for_turn++;
    while (queued_calls_done < turn) {
        pthread_cond_wait(&turn_changed, &turn_lock);
    }
    waiting_for_turn--;
}

static void finish_queued(unsigned int function, int status)
{
    uint32_t none = 0;
    if (status != CUDA_SUCCESS) {
        atomic_compare_exchange_strong(&queued_failure, &none, function << 16 | (uint16_t)status);
    }
    queued_calls_done++;
    if (waiting_for_turn > 0) {
        SCOPED_LOCK(&turn_lock);
        pthread_cond_broadcast(&turn_changed);
    }
}

static int invoke(const struct message_header *header, const struct codec *codec, void *arguments)
{
    if (!driver_has(header->function)) {
        return driver_refuse(header->function);
    }
    bool is_staged = header->flags & CALL_STAGED;
    if (is_staged) {
        staging_pin();
    }
    int outer_lane = waiting_lane;
    waiting_lane = header->flags & CALL_QUEUED ? NO_LANE : header->lane;
    CALL_LOG("lane %u %s ...", header->lane, function_table[header->function].name);
    memory_guard guard = memory_guards[header->function];
    int status = guard ? (int)guard(header->function, arguments)
                       : worker_invokers[header->function](arguments);
    if (status == CUDA_SUCCESS && (codec->must_wait_for_stream || (is_staged && codec->stream))) {
        status = (int)DRIVER(cuStreamSynchronize)(codec->stream);
    }
    CALL_LOG("lane %u %s = %d", header->lane, function_table[header->function].name, status);
    waiting_lane = outer_lane;

    unsigned int effects = call_table[header->function].effects;
    if (effects & EFFECT_FREES) {
        host_memory_forget_freed(effects & EFFECT_ENDS_CONTEXT);
    }
    if (effects & EFFECT_ENDS_CONTEXT) {
        staging_note_context_ended();
    }
    return status;
}

static int explain(const struct message_header *header, const struct codec *codec)
{
    if (codec->reason) {
        bool is_known = header->function < DESCRIBED_FUNCTION_COUNT;
        warn("%s failed in the worker: %s.",
             is_known ? function_table[header->function].name : "a call", codec->reason);
    }
    return (int)codec->refusal;
}

static size_t arguments_size(const struct message_header *header)
{
    return header->size - (header->flags & CALL_FETCHES ? sizeof(struct staged_piece) : 0);
}

static void send_reply(const struct message *request, int status, struct buffer *reply)
{
    const struct message_header *call = &request->header;
    uint32_t failure = call->flags & CALL_TAKES_FAILURE && queued_failure
                           ? atomic_exchange(&queued_failure, 0)
                           : 0;
    message_end(reply,
                (struct message_header){0, MESSAGE_REPLY, 0, call->lane, (uint16_t)(failure >> 16),
                                        (uint16_t)failure, status});
    SCOPED_LOCK(&worker_exchange.send_lock);
    bool shows_writes = call->flags & CALL_SHOWS_DEVICE_WRITES;
    if ((shows_writes || status != CUDA_SUCCESS) && status != CUDA_ERROR_NOT_READY) {
        worker_send_news(call->flags & CALL_COMPARES_MIRROR);
    }
    if (call->flags & CALL_FETCHES && status == CUDA_SUCCESS) {
        struct staged_piece piece;
        memcpy(&piece, request->payload + arguments_size(call), sizeof(piece));
        staging_send(&piece);
    }
    exchange_write(&worker_exchange, reply->data, reply->size);
}

static void serve_call(struct message *message)
{
    const struct message_header header = message->header;
    _Alignas(16) char arguments[MAX_ARGUMENTS_BYTES];
    SCOPED_CODEC(codec, &worker_side);
    bool decoded = call_decode_request(&codec, header.function, arguments, message->payload,
                                       arguments_size(&header));
    int status = decoded ? invoke(&header, &codec, arguments) : explain(&header, &codec);
    if (header.flags & CALL_QUEUED) {
        finish_queued(header.function, status);
    } else {
        SCOPED_BUFFER(reply);
        message_begin(&reply);
        if (decoded && !call_encode_reply(&codec, header.function, arguments, status, &reply)) {
            status = explain(&header, &codec);
            message_begin(&reply);
        }
        send_reply(message, status, &reply);
    }
    if (codec.must_keep_request && status == CUDA_SUCCESS) {
        static struct message *_Atomic kept;
        message->next = atomic_exchange(&kept, message);
        codec_take_allocations(&codec);
    } else {
        free(message);
    }
}

/* Returns the first message that is not a call. Calls from inside a callback do not wait their
 * turn: a queued call may itself be waiting for that callback to return. */
static struct message *serve_calls(unsigned int lane, bool in_callback)
{
    for (;;) {
        struct message *message = exchange_receive(&worker_exchange, lane, true);
        if (!message) {
            _exit(EXIT_SUCCESS);
        }
        if (message->header.type != MESSAGE_CALL) {
            return message;
        }
        if (!in_callback) {
            wait_for_turn(message->turn);
        }
        serve_call(message);
    }
}

static void *run_lane(void *argument)
{
    unsigned int lane = (unsigned int)(uintptr_t)argument;
    free(serve_calls(lane, false));
    exchange_leave(&worker_exchange, lane);
    return NULL;
}

bool lanes_attend(unsigned int lane)
{
    return lane < MAX_THREAD_LANES && start_thread(run_lane, (void *)(uintptr_t)lane);
}

uint64_t lanes_call_client(struct buffer *message)
{
    /* The driver's own threads get a lane, and so a thread in the client, while they call. */
    int lane = waiting_lane;
    bool is_guest = lane == NO_LANE;
    while (lane == NO_LANE &&
           (lane = exchange_join(&worker_exchange, MAX_THREAD_LANES, MAX_LANES)) == NO_LANE) {
        sleep_ns(MILLISECOND);
    }
    message_end(message, (struct message_header){.type = MESSAGE_CALLBACK, .lane = (uint16_t)lane});
    {
        SCOPED_LOCK(&worker_exchange.send_lock);
        worker_send_news(true);
        exchange_write(&worker_exchange, message->data, message->size);
    }
    struct message *answer = serve_calls((unsigned int)lane, true);
    uint64_t result = 0;
    if (answer->header.type == MESSAGE_CALLBACK_RETURN) {
        memcpy(&result, answer->payload, sizeof(result));
    } else {
        exchange_break(&worker_exchange, EBADMSG);
    }
    free(answer);
    if (is_guest) {
        exchange_leave(&worker_exchange, (unsigned int)lane);
    }
    return result;
}
