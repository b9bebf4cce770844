/* The client's thread for its link (transport/link.h). It exchanges reports with the worker,
 * notices a socket that has failed or a network that has gone silent, and connects anew until the
 * worker's grace is over. The program's calls just block meanwhile. */
#ifndef CUPATCH_RECONNECT_H
#define CUPATCH_RECONNECT_H

#include "forwarder/remote/client/dial.h"
#include "forwarder/remote/transport/link.h"

struct reconnector {
    /* The caller sets these three. */
    const struct worker_address *worker;
    const char *url;
    uint32_t grace_seconds;

    bool is_running;
    struct link link;
    /* The rest is the thread's own. */
    bool has_announced_loss;
    int64_t lost_at;
    int64_t back_at;
    int64_t silent_for;
    int64_t reported_at;
    uint64_t bytes_seen;
};

/* Follows a welcome that offers a grace. If the worker cannot be reached a second time, it says so,
 * and leaves the stream as it is. False, with errno set, if the stream has failed. */
bool reconnector_start(struct reconnector *self, struct stream *first);

/* Takes no lock, since a thread of the parent may have held it. */
void reconnector_close_in_child(struct reconnector *self);

#endif
