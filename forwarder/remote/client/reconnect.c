#include "forwarder/remote/client/reconnect.h"

#include "common/clock.h"
#include "common/thread_pool.h"
#include "common/util.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>

#define REPORT_INTERVAL (HEARTBEAT_INTERVAL_MS * MILLISECOND)
/* TCP rides out a shorter silence by itself. After a change of address, it never would. */
#define LONGEST_SILENCE (10 * SECOND)
#define LONGEST_PAUSE SECOND

/* For the destructor. */
static struct reconnector *_Atomic running;

static bool has_failed(const struct link *link, size_t index)
{
    if (index == LINK_FROM_CLIENT) {
        return !link->reports_out || link->has_failed_to_send;
    }
    if (index == LINK_FROM_WORKER) {
        return !link->reports_in || link->has_failed_to_receive;
    }
    return link->streams[index] && link->streams[index]->fd < 0;
}

/* Needs the lock. The connection that the server watches stays open until there is another, since
 * its end would say that this process has ended. */
static void mark_failed(struct link *link, size_t index)
{
    if (index == LINK_FROM_CLIENT) {
        link->has_failed_to_send = true;
    } else if (index == LINK_FROM_WORKER) {
        link->has_failed_to_receive = true;
    } else if (link->streams[index]) {
        resumable_interrupt(link->streams[index]);
    }
}

static struct further_hello begin_attempt(struct link *link, size_t index)
{
    SCOPED_LOCK(&link->lock);
    bool is_stream = index < MAX_CONNECTIONS && link->streams[index];
    return (struct further_hello){.index = (uint32_t)index,
                                  .attempt = ++link->attempts[index],
                                  .received =
                                      is_stream ? resumable_detach(link->streams[index]) : 0};
}

static bool take_socket(struct link *link, size_t index, struct stream *socket,
                        uint64_t received_by_worker)
{
    SCOPED_LOCK(&link->lock);
    if (index >= MAX_CONNECTIONS) {
        (index == LINK_FROM_CLIENT ? link_set_reports_out : link_set_reports_in)(link, socket);
        return true;
    }
    return link->streams[index] &&
           resumable_attach(link->streams[index], socket, received_by_worker);
}

/* Returns an errno value, or zero. */
static int replace(struct reconnector *self, size_t index, struct stream *socket)
{
    uint64_t received_by_worker;
    if (dial_greet(self->worker, socket, begin_attempt(&self->link, index)) &&
        stream_read(socket, &received_by_worker, sizeof(received_by_worker)) &&
        take_socket(&self->link, index, socket, received_by_worker)) {
        return 0;
    }
    stream_free(socket);
    return EIO;
}

static void announce_loss(struct reconnector *self)
{
    if (!self->has_announced_loss) {
        self->has_announced_loss = true;
        warn("%s: the connection is down. Calls wait for it, for up to %" PRIu32 " s.", self->url,
             self->grace_seconds);
    }
}

/* A worker that has died gets one message, which is not this one. */
static int try_to_reconnect(struct reconnector *self, size_t index)
{
    struct stream *socket = dial_worker(self->worker, TICKET_MARK_ASKING);
    if (!socket && errno == ECONNREFUSED) {
        return ECONNREFUSED;
    }
    int error = socket ? replace(self, index, socket) : EIO;
    /* The connections that one fault has broken are not all found broken at once. */
    bool is_new_fault = !self->back_at || self->lost_at - self->back_at > SECOND;
    /* A worker that is dying closes its sockets one by one, so the server may not know yet. */
    if ((error == 0 && is_new_fault) || now_ns() - self->lost_at > LONGEST_PAUSE) {
        announce_loss(self);
    }
    return error;
}

/* The one that the server watches comes first, since the server may be counting seconds. */
static int first_failed(struct link *link)
{
    SCOPED_LOCK(&link->lock);
    for (int step = 0; step < LINK_CONNECTIONS; step++) {
        int index = (LINK_FROM_CLIENT + step) % LINK_CONNECTIONS;
        if (has_failed(link, (size_t)index)) {
            return index;
        }
    }
    return -1;
}

/* Needs the lock. */
static int descriptor_of(const struct link *link, size_t index)
{
    if (has_failed(link, index)) {
        return -1;
    }
    if (index >= MAX_CONNECTIONS) {
        return (index == LINK_FROM_CLIENT ? link->reports_out : link->reports_in)->fd;
    }
    return link->streams[index] ? link->streams[index]->fd : -1;
}

/* Nobody else may touch a socket for long, so its end is looked for here. */
static void await_events(struct link *link, int timeout_ms)
{
    struct pollfd requests[LINK_CONNECTIONS + 1];
    pthread_mutex_lock(&link->lock);
    for (size_t i = 0; i < LINK_CONNECTIONS; i++) {
        requests[i] =
            (struct pollfd){descriptor_of(link, i), i == LINK_FROM_WORKER ? POLLIN : POLLRDHUP, 0};
    }
    pthread_mutex_unlock(&link->lock);
    requests[LINK_CONNECTIONS] = (struct pollfd){link->signals.attention, POLLIN, 0};
    poll(requests, ARRAY_LENGTH(requests), timeout_ms);
    eventfd_read(link->signals.attention, &(eventfd_t){0});
    SCOPED_LOCK(&link->lock);
    for (size_t i = 0; i < LINK_CONNECTIONS; i++) {
        if (requests[i].revents && i != LINK_FROM_WORKER) {
            mark_failed(link, i);
        }
    }
}

/* `waited` is how long it has been since the last time. */
static void exchange_reports(struct reconnector *self, int64_t waited)
{
    struct link *link = &self->link;
    SCOPED_LOCK(&link->lock);
    bool has_report = link_receive_reports(link);
    /* On a full link, a report may wait long behind the data. */
    uint64_t bytes = 0;
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) {
        bytes += link->streams[i] ? link->streams[i]->received : 0;
        if (has_report && link->report.failed_attempts[i] == link->attempts[i] + 1) {
            mark_failed(link, i);
        }
    }
    self->silent_for = has_report || bytes != self->bytes_seen ? 0 : self->silent_for + waited;
    self->bytes_seen = bytes;
    if (self->silent_for > LONGEST_SILENCE) {
        self->silent_for = 0;
        for (size_t i = 0; i < LINK_CONNECTIONS; i++) {
            mark_failed(link, i);
        }
    }
    if (link_owes_report(link) || now_ns() - self->reported_at >= REPORT_INTERVAL) {
        self->reported_at = now_ns();
        link_send_report(link, false);
    }
}

static void restore(struct reconnector *self)
{
    struct link *link = &self->link;
    self->lost_at = now_ns();
    for (int index; (index = first_failed(link)) >= 0 && !link->signals.error;) {
        int error = try_to_reconnect(self, (size_t)index);
        int64_t lost_for = now_ns() - self->lost_at;
        if (error == ECONNREFUSED) {
            link_signals_fail(&link->signals, ECONNRESET);
        } else if (error == 0) {
            self->lost_at = now_ns();
        } else if (lost_for > self->grace_seconds * SECOND) {
            link_signals_fail(&link->signals, ETIMEDOUT);
        } else {
            sleep_ns(
                (int64_t)smaller((size_t)(MILLISECOND + (lost_for / 4)), (size_t)LONGEST_PAUSE));
        }
        await_events(link, 0);
    }
    if (self->has_announced_loss && !link->signals.error) {
        warn("%s: the connection is back.", self->url);
        self->back_at = now_ns();
    }
    self->has_announced_loss = false;
    /* Acknowledgements may have gone down with a connection, and a writer may be waiting for them.
     */
    self->silent_for = self->reported_at = 0;
}

static void *keep_link(void *argument)
{
    struct reconnector *self = argument;
    struct link *link = &self->link;
    int64_t waited = 0;
    while (!link->signals.error) {
        exchange_reports(self, waited);
        int64_t start = now_ns();
        if (first_failed(link) >= 0) {
            restore(self);
            waited = 0;
        } else {
            await_events(link, HEARTBEAT_INTERVAL_MS);
            /* Time for which this process was stopped, by a debugger say, is not the worker's
             * silence. */
            waited = (int64_t)smaller((size_t)(now_ns() - start), (size_t)REPORT_INTERVAL);
        }
    }
    /* The program may run on for long, and a worker that is still there holds GPU memory. */
    SCOPED_LOCK(&link->lock);
    link_send_report(link, true);
    for (size_t i = 0; i < LINK_CONNECTIONS; i++) {
        mark_failed(link, i);
    }
    if (link->reports_out) {
        stream_shut_down(link->reports_out);
    }
    return NULL;
}

static bool open_for_reports(struct reconnector *self, size_t index)
{
    struct stream *socket = dial_worker(self->worker, TICKET_MARK_ASKING);
    return socket && replace(self, index, socket) == 0;
}

bool reconnector_start(struct reconnector *self, struct stream *first)
{
    if (!link_init(&self->link)) {
        return false;
    }
    char has_link = (char)open_for_reports(self, LINK_FROM_WORKER);
    if (!stream_write(first, &has_link, sizeof(has_link)) || !has_link) {
        int error = errno;
        close(self->link.signals.attention);
        stream_free(self->link.reports_in);
        if (!has_link) {
            warn("%s: a second connection does not reach this worker, so the program would not "
                 "survive "
                 "a lost one. Behind a load balancer, start the server with --grace 0.",
                 self->url);
        }
        errno = error;
        return !has_link;
    }
    /* If this fails, the thread tries again. */
    open_for_reports(self, LINK_FROM_CLIENT);
    self->is_running = true;
    running = self;
    errno = EAGAIN;
    return link_add(&self->link, 0, first) && start_thread(keep_link, self);
}

/* Calls may still follow. This only spares the worker from waiting once the connection ends. */
__attribute__((destructor)) static void announce_exit(void)
{
    struct reconnector *self = running;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    /* A signal handler may have called exit while this very thread held the lock. */
    if (self && pthread_mutex_timedlock(&self->link.lock, &deadline) == 0) {
        link_send_report(&self->link, true);
        pthread_mutex_unlock(&self->link.lock);
    }
}

void reconnector_close_in_child(struct reconnector *self)
{
    if (!self->is_running) {
        return;
    }
    running = NULL;
    self->is_running = false;
    struct link *link = &self->link;
    close(link->signals.attention);
    link->has_failed_to_send = link->has_failed_to_receive = false;
    for (size_t i = 0; i < LINK_CONNECTIONS; i++) {
        close_on_leaving(&(int){descriptor_of(link, i)});
    }
}
