#include "forwarder/remote/client/send_queue.h"

enum { MAX_BATCH_BYTES = 1 << 16, MAX_UNANSWERED_CALLS = 4096, MAX_UNANSWERED_BYTES = 16 << 20 };
enum { CALLS_FOR_OWN_WRITE = 32 };

void send_queue_init(struct send_queue *queue, struct exchange *exchange,
                     struct host_memory *host_memory)
{
    *queue = (struct send_queue){
        .exchange = exchange, .host_memory = host_memory, .filling = &queue->batches[0]};
    buffer_init(&queue->batches[0]);
    buffer_init(&queue->batches[1]);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->has_calls, &monotonic);
}

/* The GPU runs behind the program anyway, so it is right for queued calls to see pinned memory as
 * it is now, and one comparison serves all. */
void send_queue_flush(struct send_queue *queue, const struct buffer *message,
                      enum host_changes changes)
{
    struct exchange *exchange = queue->exchange;
    SCOPED_LOCK(&exchange->send_lock);
    pthread_mutex_lock(&queue->lock);
    struct buffer *batch = queue->filling;
    queue->filling = &queue->batches[batch == &queue->batches[0]];
    changes = (enum host_changes)larger(changes, queue->changes_needed);
    queue->changes_needed = SEND_NO_CHANGES;
    queue->filling_calls = 0;
    pthread_mutex_unlock(&queue->lock);

    if (changes != SEND_NO_CHANGES) {
        host_memory_send_changes(queue->host_memory, exchange, changes == SEND_ALL_CHANGES);
    }
    if (message && batch->size > 0 && message->size < MAX_BATCH_BYTES &&
        buffer_append(batch, message->data, message->size)) {
        message = NULL;
    }
    exchange_write(exchange, batch->data, batch->size);
    batch->size = 0;
    if (message) {
        exchange_write(exchange, message->data, message->size);
    }
    queue->last_sent = now_ns();
}

void send_queue_flush_with(struct send_queue *queue, struct message_header header,
                           const void *payload, size_t size, enum host_changes changes)
{
    SCOPED_BUFFER(message);
    message_begin(&message);
    buffer_append(&message, payload, size);
    message_end(&message, header);
    send_queue_flush(queue, &message, changes);
}

bool send_queue_add(struct send_queue *queue, const struct buffer *message,
                    enum host_changes changes)
{
    bool send_now;
    {
        SCOPED_LOCK(&queue->lock);
        /* A write to a socket takes longer than a native launch. So the program's thread makes one
         * only for the first call since a reply, which the GPU may be idle for, or for many. */
        bool is_worth_a_write =
            queue->unanswered_calls == 0 || ++queue->filling_calls >= CALLS_FOR_OWN_WRITE;
        send_now = !host_memory_is_mirrored(queue->host_memory) &&
                   (queue->exchange->streams[0]->rings ||
                    (is_worth_a_write && now_ns() - queue->last_sent > SEND_BATCH_GAP));
        queue->unanswered_bytes += message->size;
        if (++queue->unanswered_calls > MAX_UNANSWERED_CALLS ||
            queue->unanswered_bytes > MAX_UNANSWERED_BYTES ||
            !buffer_append(queue->filling, message->data, message->size)) {
            return false;
        }
        queue->changes_needed = (enum host_changes)larger(queue->changes_needed, changes);
        send_now |= queue->filling->size > MAX_BATCH_BYTES;
        if (!send_now && queue->has_waiter) {
            queue->has_waiter = false;
            pthread_cond_signal(&queue->has_calls);
        }
    }
    if (send_now) {
        send_queue_flush(queue, NULL, SEND_NO_CHANGES);
    }
    return true;
}

bool send_queue_add_prefix(struct send_queue *queue, const struct buffer *message)
{
    SCOPED_LOCK(&queue->lock);
    return buffer_append(queue->filling, message->data, message->size);
}

void send_queue_note_reply(struct send_queue *queue)
{
    SCOPED_LOCK(&queue->lock);
    queue->unanswered_calls = 0;
    queue->unanswered_bytes = 0;
}

bool send_queue_wait(struct send_queue *queue, int64_t nanoseconds)
{
    SCOPED_LOCK(&queue->lock);
    if (queue->filling->size == 0) {
        struct timespec until = as_timespec(now_ns() + nanoseconds);
        /* To wake a thread takes the program's time too, and this one will soon look again. */
        queue->has_waiter = nanoseconds > polling_interval(0);
        pthread_cond_timedwait(&queue->has_calls, &queue->lock, &until);
        queue->has_waiter = false;
    }
    return queue->filling->size > 0;
}
