/* All that the client sends goes through here, behind the calls that are queued, and behind the
 * changes to host memory that it needs. Queued calls that follow each other closely leave in one
 * write. */
#ifndef CUPATCH_SEND_QUEUE_H
#define CUPATCH_SEND_QUEUE_H

#include "common/clock.h"
#include "forwarder/remote/client/host_memory.h"

/* A call that follows the last write sooner than this is held back, for others to join it. */
#define SEND_BATCH_GAP (50 * MICROSECOND)

enum host_changes { SEND_NO_CHANGES, SEND_PINNED_CHANGES, SEND_ALL_CHANGES };

struct send_queue {
    struct exchange *exchange;
    struct host_memory *host_memory;
    pthread_mutex_t lock;
    pthread_cond_t has_calls;
    /* One is filled while the other is written. */
    struct buffer batches[2];
    struct buffer *filling;
    size_t filling_calls;
    enum host_changes changes_needed;
    bool has_waiter;
    /* Queued since the last reply. */
    size_t unanswered_calls;
    size_t unanswered_bytes;
    _Atomic int64_t last_sent;
};

void send_queue_init(struct send_queue *queue, struct exchange *exchange,
                     struct host_memory *host_memory);

/* Sends a call soon. False if this one should be awaited instead, so that a client which outruns
 * the GPU slows down. */
bool send_queue_add(struct send_queue *queue, const struct buffer *message,
                    enum host_changes changes);
/* For a queued message that only goes with the thread's next call, and does not count as one. */
bool send_queue_add_prefix(struct send_queue *queue, const struct buffer *message);

/* Sends the queue now, and then `message` if it is not NULL. */
void send_queue_flush(struct send_queue *queue, const struct buffer *message,
                      enum host_changes changes);
/* The same, for a message that is still to be put together. */
void send_queue_flush_with(struct send_queue *queue, struct message_header header,
                           const void *payload, size_t size, enum host_changes changes);

/* Call when a reply shows that the worker has caught up. */
void send_queue_note_reply(struct send_queue *queue);

/* Waits for a call to be held back, and returns whether one is. Only one thread may. */
bool send_queue_wait(struct send_queue *queue, int64_t nanoseconds);

#endif
