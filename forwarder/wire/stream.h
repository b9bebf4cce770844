/* A connection's bytes: over a socket, over TLS on a socket, or through two rings in shared
 * memory, beside a socket that only shows whether the peer is alive.
 *
 * One thread may read while another writes. Failures set errno: ETIMEDOUT when nothing moved for
 * `timeout_ms`, ECONNRESET when the peer has gone, and EPROTO for TLS.
 */
#ifndef CUPATCH_STREAM_H
#define CUPATCH_STREAM_H

#include "ring.h"
#include "tls.h"

#include <stdint.h>

enum { STREAM_PIECE_BYTES = 1 << 16, WAIT_FOREVER = -1 };

struct stream {
    int fd;
    struct tls *tls;
    struct ring *rings; /* two of them */
    bool is_worker;
    /* Must be off while descriptors may follow, which a plain read would drop. */
    bool reads_ahead;
    int timeout_ms;
    uint64_t bytes_from_socket;

    size_t input_start;
    size_t input_end;
    char input[STREAM_PIECE_BYTES];
    char encrypted_output[2 * STREAM_PIECE_BYTES];
};

/* Takes over the socket and the session, which may be NULL. */
void stream_init(struct stream *stream, int fd, struct tls *tls, int timeout_ms);
void stream_deinit(struct stream *stream);

/* From here on, bytes go through the rings in this file. */
bool stream_use_rings(struct stream *stream, int memory_fd, bool is_worker);

bool stream_finish_handshake(struct stream *stream);

/* Never waits: returns 0 if there is nothing yet, and -1 on failure. */
ssize_t stream_read_some(struct stream *stream, void *data, size_t size);
bool stream_read(struct stream *stream, void *data, size_t size);
bool stream_write(struct stream *stream, const void *data, size_t size);

/* Whether a read would find something, be it only the peer's end. */
bool stream_is_readable(struct stream *stream);

/* Unix sockets only. */
enum { STREAM_DESCRIPTORS = 2 };
bool stream_send_descriptors(struct stream *stream, const int fds[STREAM_DESCRIPTORS]);
bool stream_receive_descriptors(struct stream *stream, int fds[STREAM_DESCRIPTORS]);

#endif
