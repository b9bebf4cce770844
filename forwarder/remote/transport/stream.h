/* A connection's bytes: over a socket, over TLS on a socket, or through two rings in shared
 * memory, beside a socket that only shows whether the peer is alive.
 *
 * One thread may read while another writes. Failures set errno: ETIMEDOUT when nothing moved for
 * `timeout_ms`, ECONNRESET when the peer has gone, and EPROTO for TLS.
 */
#ifndef CUPATCH_STREAM_H
#define CUPATCH_STREAM_H

#include "common/buffer.h"
#include "forwarder/remote/transport/ring.h"
#include "forwarder/remote/transport/tls.h"

#include <stdint.h>

enum { STREAM_PIECE_BYTES = 1 << 16, WAIT_FOREVER = -1 };

/* Takes the place of a stream's socket, and has one of its own (resumable.h). It is the first
 * member of its owner. Each function does as the stream's function of like name. */
struct stream_carrier {
    ssize_t (*read_some)(struct stream_carrier *carrier, void *data, size_t size);
    bool (*write)(struct stream_carrier *carrier, const void *data, size_t size, bool is_lent);
    bool (*write_buffer)(struct stream_carrier *carrier, struct buffer *buffer);
    /* Returns when there may be something to read, or else after this time. */
    void (*await_input)(struct stream_carrier *carrier, int timeout_ms);
    void (*shut_down)(struct stream_carrier *carrier);
};

struct stream {
    int fd;
    struct stream_carrier *carrier; /* or NULL */
    struct tls *tls;
    struct ring *rings; /* two of them */
    bool is_worker;
    /* Must be off while descriptors may follow, which a plain read would drop. */
    bool reads_ahead;
    atomic_bool shares_core;
    int timeout_ms;
    uint64_t bytes_from_socket;
    /* The first connection to the same peer; usually this one. While any of them moves, the others
     * are not timed out, since a slow link shares itself out unevenly. */
    struct stream *first;
    _Atomic uint64_t moves[2]; /* reading and writing */

    size_t input_start;
    size_t input_end;
    char input[STREAM_PIECE_BYTES];
};

/* Takes over the socket and the session, which may be NULL. */
void stream_init(struct stream *stream, int fd, struct tls *tls, int timeout_ms);
void stream_deinit(struct stream *stream);
/* The same on the heap. If memory has run out, it closes the socket and returns NULL. */
struct stream *stream_new(int fd, int timeout_ms);
void stream_free(struct stream *stream);

/* Moves the socket and its session to a new stream, which is returned. What has been read ahead
 * stays. NULL if memory has run out. */
struct stream *stream_give_to_carrier(struct stream *stream, struct stream_carrier *carrier);

/* Makes the peer see the end, and wakes whoever waits. Safe in a signal handler. */
void stream_shut_down(struct stream *stream);

void stream_join(struct stream *stream, struct stream *first);

/* From here on, bytes go through the rings in this file. */
bool stream_use_rings(struct stream *stream, int memory_fd, bool is_worker);

bool stream_finish_handshake(struct stream *stream);

/* Never waits: returns 0 if there is nothing yet, and -1 on failure. */
ssize_t stream_read_some(struct stream *stream, void *data, size_t size);
bool stream_read(struct stream *stream, void *data, size_t size);
bool stream_write(struct stream *stream, const void *data, size_t size);
/* For data that stays as it is until the peer has read it. A carrier then needs no copy of it. */
bool stream_write_lent(struct stream *stream, const void *data, size_t size);
/* For a buffer whose content is not needed again. A carrier may keep its memory, in place of a
 * copy, and leave it empty with other memory. */
bool stream_write_buffer(struct stream *stream, struct buffer *buffer);

/* Whether a read would find something, be it only the peer's end. */
bool stream_is_readable(struct stream *stream);

/* Waits until the socket itself has something, such as descriptors. */
bool stream_await_socket(struct stream *stream);

#endif
