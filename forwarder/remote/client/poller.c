#include "forwarder/remote/client/poller.h"

#include <sys/prctl.h>

/* A program that has run a host function may be waiting for the next one, with no thread of its own
 * reading. So the first looks after anything has happened come sooner, and on time. */
static int64_t choose_interval(const struct session *session, int64_t quiet_for, bool *is_eager)
{
    bool was_eager = *is_eager;
    *is_eager = now_ns() - session->lanes.last_callback < SECOND;
    if (*is_eager != was_eager) {
        /* Zero stands for the usual 50 µs. */
        prctl(PR_SET_TIMERSLACK, *is_eager ? MICROSECOND : 0);
    }
    size_t eager_interval = larger((size_t)quiet_for / 8, 20 * MICROSECOND);
    return (int64_t)smaller((size_t)polling_interval(quiet_for),
                            *is_eager ? eager_interval : SIZE_MAX);
}

static void *poll_until_broken(void *argument)
{
    struct session *session = argument;
    struct exchange *exchange = &session->exchange;
    int64_t last_busy = now_ns();
    bool is_eager = false;
    uint64_t received_before = 0;
    while (!exchange->broken) {
        int64_t start = now_ns();
        int64_t interval = choose_interval(session, start - last_busy, &is_eager);
        bool has_calls = send_queue_wait(&session->queue, interval);
        if (has_calls) {
            if (now_ns() - start < interval) {
                sleep_ns(SEND_BATCH_GAP);
            }
            send_queue_flush(&session->queue, NULL, SEND_NO_CHANGES);
        } else {
            /* A kernel may be polling what the program writes, with no call in between. */
            int64_t last_flag = host_memory_send_if_due(&session->host_memory, exchange);
            last_busy = last_flag > last_busy ? last_flag : last_busy;
        }
        shareable_report_closed(&session->shareable);
        /* If the program is reading replies, one that this thread took would have to wake it. */
        uint64_t received = exchange->bytes_received;
        if (received == received_before || is_eager) {
            exchange_poll(exchange);
        }
        received_before = exchange->bytes_received;
        bool is_more_than_heartbeat =
            exchange->bytes_received > received + sizeof(struct message_header);
        /* The program's own writes count too. It would have to wake this thread from a long sleep
         * for each call that it queues, even if it then sends the call itself. */
        if (has_calls || is_more_than_heartbeat || session->queue.last_sent > start) {
            last_busy = now_ns();
        }
    }
    return NULL;
}

bool poller_start(struct session *session)
{
    return start_thread(poll_until_broken, session);
}
