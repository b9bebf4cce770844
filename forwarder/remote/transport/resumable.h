/* A stream that outlives its socket: each byte arrives once, however often the socket is replaced.
 *
 * Each end counts the bytes that it has read, and keeps those that it has written until the peer
 * says that it has them. On a new socket, the ends tell each other their counts and send the rest
 * again. So the layers above see only a pause. A writer waits while RESEND_BYTES are
 * unacknowledged.
 *
 * One thread may read while another writes, and a third replaces the socket (link.h).
 */
#ifndef CUPATCH_RESUMABLE_H
#define CUPATCH_RESUMABLE_H

#include "forwarder/remote/transport/stream.h"

#include <pthread.h>

enum { RESEND_BYTES = 8 << 20, MAX_LENT_RANGES = 48 };

/* Bytes of the stream that are in their writer's memory, and not in the ring. */
struct lent_range {
    uint64_t start;
    uint64_t end;
    const char *bytes;
    /* A buffer's memory that the stream has taken over, or NULL. Once the range is acknowledged, it
     * goes to the next buffer in exchange. */
    char *memory;
    size_t capacity;
};

/* What the streams of one link share with the thread that looks after them. */
struct link_signals {
    /* An eventfd, for when a socket has failed or an acknowledgement is due. */
    int attention;
    /* Once it is set, every stream fails with this errno value. */
    atomic_int error;
};

void link_signals_wake(struct link_signals *signals);
/* The first error stays. Safe in a signal handler. */
void link_signals_fail(struct link_signals *signals, int error);

struct resumable {
    struct stream_carrier carrier;
    struct link_signals *signals;
    /* A change of socket needs both locks. It is NULL in between. */
    pthread_mutex_t read_lock;
    pthread_mutex_t write_lock;
    struct stream *socket;
    /* The socket's, or -1 once it has failed. Only good for poll, since it may be closed any time.
     */
    atomic_int fd;
    /* A futex that moves on with each new socket and each acknowledgement. */
    _Atomic uint32_t changes;
    atomic_uint sleepers;

    _Atomic uint64_t received;
    _Atomic uint64_t received_when_reported;
    atomic_bool has_asked_for_report;

    /* A ring with the bytes from `acknowledged` to `kept`, of which the socket has had those before
     * `written`. */
    char *unacknowledged;
    _Atomic uint64_t acknowledged;
    uint64_t written;
    _Atomic uint64_t kept;
    /* In any order. They need the write lock. One that is acknowledged is free. */
    struct lent_range lent[MAX_LENT_RANGES];
};

/* Puts itself beneath a stream, at the same byte as the peer does. NULL if memory has run out. */
struct resumable *resumable_new(struct stream *stream, struct link_signals *signals);
void resumable_free(struct resumable *stream);

/* False if the peer claims bytes that were never written. */
bool resumable_acknowledge(struct resumable *stream, uint64_t received_by_peer);
bool resumable_owes_acknowledgement(const struct resumable *stream);
/* The count of bytes received, for a report that is about to go. */
uint64_t resumable_report(struct resumable *stream);

/* Only one thread at a time may call these three. */

/* Wakes whoever is blocked on the socket. What has arrived can still be read. */
void resumable_interrupt(struct resumable *stream);
/* Closes the socket, and returns `received`, which stays as it is until there is another. */
uint64_t resumable_detach(struct resumable *stream);
/* Takes over the socket, unless the count is impossible. What the peer lacks goes in the
 * background. */
bool resumable_attach(struct resumable *stream, struct stream *socket, uint64_t received_by_peer);

#endif
