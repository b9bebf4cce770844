#include "forwarder/remote/client/lane.h"

#include "common/after_fork.h"
#include "common/thread_sanitizer.h"
#include "forwarder/core/backend.h"
#include "forwarder/core/signal_handlers.h"
#include "forwarder/remote/transport/call_log.h"

#include <errno.h>
#include <limits.h>

THREAD_LOCAL struct lane *lane_of_thread;

/* Its destructor ends a thread's lane. A forked child inherits it. */
static struct {
    pthread_key_t key;
    bool exists;
} thread_end;

static void forget_lane_in_child(void)
{
    lane_of_thread = NULL;
}
AFTER_FORK_IN_CHILD(forget_lane_in_child);

static void send_word(const struct lane *lane, enum message_type type, uint64_t word,
                      enum host_changes changes)
{
    struct message_header header = {.type = (uint8_t)type, .lane = (uint16_t)lane->number};
    send_queue_flush_with(lane->table->queue, header, &word, sizeof(word), changes);
}

static void run_callback(struct lane *lane, struct message *message)
{
    struct callback_request *request = (struct callback_request *)message->payload;
    uint64_t *arguments = request->arguments;
    if (message->header.size > sizeof(*request)) {
        arguments[request->pointer_argument % CALLBACK_ARGUMENTS] = (uintptr_t)(request + 1);
    }
    /* Every callback of the driver API takes its arguments in integer registers. */
    uint64_t (*callback)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t) =
        (void *)request->function;
    CALL_LOG("lane %u runs callback %p", lane->number, (void *)callback);
    if (lane->number >= MAX_THREAD_LANES) {
        lane->table->last_callback = now_ns();
    }
    lane->callback_depth++;
    bool was_in_call = backend_is_in_call;
    mark_for_handlers(&backend_is_in_call, false);
    uint64_t result = callback(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4],
                               arguments[5]);
    mark_for_handlers(&backend_is_in_call, was_in_call);
    lane->callback_depth--;
    free(message);
    send_word(lane, MESSAGE_CALLBACK_RETURN, result, SEND_ALL_CHANGES);
}

static struct message *run_callbacks_until_reply(struct lane *lane, bool expects_reply)
{
    struct message *message;
    while ((message = exchange_receive(lane->table->exchange, lane->number, expects_reply)) &&
           message->header.type == MESSAGE_CALLBACK) {
        run_callback(lane, message);
    }
    return message;
}

struct message *lane_await(struct lane *lane)
{
    struct message *reply = run_callbacks_until_reply(lane, true);
    /* Calls from a callback go ahead of queued ones, so their replies say nothing about those. */
    if (lane->callback_depth == 0) {
        send_queue_note_reply(lane->table->queue);
    }
    return reply;
}

void lane_advance_epoch(struct lane *lane)
{
    lane->epoch = ++lane->table->last_epoch;
}

static struct lane *lane_init(struct lane_table *table, unsigned int number)
{
    struct lane *lane = &table->lanes[number];
    *lane = (struct lane){.table = table, .number = number};
    lane_advance_epoch(lane);
    lane->first_epoch = lane->epoch;
    return lane;
}

static void lane_deinit(const struct lane *lane)
{
    send_word(lane, MESSAGE_LANE_END, 0, SEND_NO_CHANGES);
    exchange_leave(lane->table->exchange, lane->number);
}

static void *serve_callbacks(void *lane)
{
    lane_of_thread = lane;
    free(run_callbacks_until_reply(lane_of_thread, false));
    exchange_break(lane_of_thread->table->exchange, EBADMSG);
    return NULL;
}

bool lane_start_for_callbacks(struct lane_table *table, unsigned int number)
{
    return number >= MAX_THREAD_LANES && start_thread(serve_callbacks, lane_init(table, number));
}

/* Other libraries' destructors may still use the thread's context, so this one asks to be run again
 * until the last round. */
static void on_thread_end(void *unused)
{
    (void)unused;
    struct lane *lane = lane_of_thread;
    /* ThreadSanitizer forgets the thread in the very last round. */
    if (lane && ++lane->exit_rounds < PTHREAD_DESTRUCTOR_ITERATIONS - UNDER_THREAD_SANITIZER) {
        pthread_setspecific(thread_end.key, lane);
    } else if (lane) {
        mark_for_handlers(&backend_is_in_call, true);
        lane_of_thread = NULL;
        lane_deinit(lane);
        mark_for_handlers(&backend_is_in_call, false);
    }
}

bool lane_table_init(struct lane_table *table, struct exchange *exchange, struct send_queue *queue)
{
    table->exchange = exchange;
    table->queue = queue;
    table->last_epoch = 0;
    if (!thread_end.exists) {
        thread_end.exists = pthread_key_create(&thread_end.key, on_thread_end) == 0;
    }
    return thread_end.exists;
}

struct lane *lane_join(struct lane_table *table)
{
    int number = exchange_join(table->exchange, 0, MAX_THREAD_LANES);
    if (number < 0) {
        warn("more than %d threads are using the GPU, so this one's call fails.", MAX_THREAD_LANES);
        return NULL;
    }
    lane_of_thread = lane_init(table, (unsigned int)number);
    pthread_setspecific(thread_end.key, lane_of_thread);
    return lane_of_thread;
}
