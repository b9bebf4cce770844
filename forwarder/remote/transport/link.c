#include "forwarder/remote/transport/link.h"

#include "common/kept_descriptor.h"
#include "common/util.h"

#include <errno.h>
#include <sys/eventfd.h>

bool link_init(struct link *link)
{
    *link =
        (struct link){.signals.attention = kept_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))};
    return link->signals.attention >= 0;
}

bool link_add(struct link *link, size_t index, struct stream *stream)
{
    link->streams[index] = resumable_new(stream, &link->signals);
    link_signals_wake(&link->signals);
    return link->streams[index] != NULL;
}

void link_drop_further(struct link *link)
{
    for (size_t i = 1; i < MAX_CONNECTIONS; i++) {
        if (link->streams[i]) {
            resumable_free(link->streams[i]);
            link->streams[i] = NULL;
        }
    }
}

/* In this order, a child that is forked meanwhile finds no freed one. */
static void replace(struct stream **place, struct stream *socket)
{
    stream_free(__atomic_exchange_n(place, socket, __ATOMIC_SEQ_CST));
}

void link_set_reports_out(struct link *link, struct stream *socket)
{
    replace(&link->reports_out, socket);
    link->has_failed_to_send = false;
    /* Reports are so small and rare that a connection with no room for one is as good as lost. */
    socket->timeout_ms = 0;
}

void link_set_reports_in(struct link *link, struct stream *socket)
{
    replace(&link->reports_in, socket);
    link->has_failed_to_receive = false;
    link->incoming_size = 0;
}

static void take_report(struct link *link)
{
    link->report = link->incoming;
    link->incoming_size = 0;
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) {
        if (link->streams[i] &&
            !resumable_acknowledge(link->streams[i], link->report.received[i])) {
            link_signals_fail(&link->signals, EBADMSG);
        }
    }
}

bool link_receive_reports(struct link *link)
{
    bool has_report = false;
    while (link->reports_in && !link->has_failed_to_receive) {
        ssize_t size =
            stream_read_some(link->reports_in, (char *)&link->incoming + link->incoming_size,
                             sizeof(link->incoming) - link->incoming_size);
        if (size <= 0) {
            link->has_failed_to_receive = size < 0;
            break;
        }
        link->incoming_size += (size_t)size;
        if (link->incoming_size == sizeof(link->incoming)) {
            take_report(link);
            has_report = true;
        }
    }
    return has_report;
}

bool link_owes_report(const struct link *link)
{
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) {
        if (link->streams[i] && resumable_owes_acknowledgement(link->streams[i])) {
            return true;
        }
    }
    return false;
}

void link_send_report(struct link *link, bool is_last)
{
    link->is_ending |= is_last;
    struct link_report report = {.is_last = link->is_ending};
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) {
        struct resumable *stream = link->streams[i];
        if (stream) {
            report.received[i] = resumable_report(stream);
            report.failed_attempts[i] = stream->fd < 0 ? link->attempts[i] + 1 : 0;
        }
    }
    if (link->reports_out && !link->has_failed_to_send) {
        link->has_failed_to_send = !stream_write(link->reports_out, &report, sizeof(report));
    }
}
