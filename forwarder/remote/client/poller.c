#include "forwarder/remote/client/poller.h"

static void *poll_until_broken(void *argument)
{
    struct session *session = argument;
    struct exchange *exchange = &session->exchange;
    int64_t last_busy = now_ns();
    while (!exchange->broken) {
        int64_t start = now_ns();
        int64_t interval = polling_interval(start - last_busy);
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
        uint64_t received = exchange->bytes_received;
        exchange_poll(exchange);
        bool is_more_than_heartbeat =
            exchange->bytes_received > received + sizeof(struct message_header);
        if (has_calls || is_more_than_heartbeat) {
            last_busy = now_ns();
        }
    }
    return NULL;
}

bool poller_start(struct session *session)
{
    return start_thread(poll_until_broken, session);
}
