#include "forwarder/remote/transport/stream.h"

#include "common/clock.h"
#include "common/util.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>

/* Most answers come sooner than a sleeping thread can wake. */
#define SPIN_TIME (100 * MICROSECOND)
#define TIME_BEFORE_YIELD (20 * MICROSECOND)
#define LONE_YIELD_TIME (4 * MICROSECOND)
enum { SLEEP_MS = 100 };

/* A peer whose machine has vanished is noticed after 30 seconds. */
static void tune_tcp(int fd)
{
    static const int options[][3] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},   {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 10}, {IPPROTO_TCP, TCP_KEEPINTVL, 5},
        {IPPROTO_TCP, TCP_KEEPCNT, 4},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(options); i++) {
        setsockopt(fd, options[i][0], options[i][1], &options[i][2], sizeof(int));
    }
}

void stream_init(struct stream *stream, int fd, struct tls *tls, int timeout_ms)
{
    memset(stream, 0, offsetof(struct stream, input));
    stream->fd = fd;
    stream->tls = tls;
    stream->timeout_ms = timeout_ms;
    stream->reads_ahead = true;
    stream->first = stream;
    tune_tcp(fd);
}

void stream_deinit(struct stream *stream)
{
    close_on_leaving(&stream->fd);
    tls_free(stream->tls);
    if (stream->rings) {
        munmap(stream->rings, 2 * sizeof(struct ring));
    }
    memset(stream, 0, offsetof(struct stream, input));
    stream->fd = -1;
}

struct stream *stream_new(int fd, int timeout_ms)
{
    struct stream *stream = malloc(sizeof(*stream));
    if (stream) {
        stream_init(stream, fd, NULL, timeout_ms);
    } else {
        close(fd);
    }
    return stream;
}

void stream_free(struct stream *stream)
{
    if (stream) {
        stream_deinit(stream);
        free(stream);
    }
}

struct stream *stream_give_to_carrier(struct stream *stream, struct stream_carrier *carrier)
{
    struct stream *socket = malloc(sizeof(*socket));
    if (socket) {
        stream_init(socket, stream->fd, stream->tls, WAIT_FOREVER);
        stream->fd = -1;
        stream->tls = NULL;
        stream->carrier = carrier;
        stream->timeout_ms = WAIT_FOREVER;
    }
    return socket;
}

void stream_shut_down(struct stream *stream)
{
    if (stream->carrier) {
        stream->carrier->shut_down(stream->carrier);
    } else {
        shutdown(stream->fd, SHUT_RDWR);
    }
}

void stream_join(struct stream *stream, struct stream *first)
{
    stream->first = first;
    stream->timeout_ms = first->timeout_ms;
}

bool stream_use_rings(struct stream *stream, int memory_fd, bool is_worker)
{
    void *rings =
        mmap(NULL, 2 * sizeof(struct ring), PROT_READ | PROT_WRITE, MAP_SHARED, memory_fd, 0);
    stream->rings = rings == MAP_FAILED ? NULL : rings;
    stream->is_worker = is_worker;
    stream->reads_ahead = true;
    return stream->rings != NULL;
}

static struct ring *ring_for(const struct stream *stream, bool writing)
{
    return &stream->rings[stream->is_worker == writing];
}

static bool socket_is_ready(const struct stream *stream, bool writing, int timeout_ms)
{
    struct pollfd request = {.fd = stream->fd, .events = writing ? POLLOUT : POLLIN};
    return poll(&request, 1, timeout_ms) > 0;
}

struct waiting {
    int64_t since;
    int64_t next_yield;
    int64_t waited;
};

/* The peer may need this very core. A yield is slow enough to miss a quick answer, though, so it
 * comes early only if the last one did let another thread run. */
static bool spin(struct stream *stream, struct waiting *waiting)
{
    int64_t now = now_ns();
    if (waiting->since == 0) {
        waiting->since = now;
        waiting->next_yield = now + (stream->shares_core ? 0 : TIME_BEFORE_YIELD);
    }
    if (now >= waiting->next_yield) {
        sched_yield();
        int64_t after = now_ns();
        stream->shares_core = after - now > LONE_YIELD_TIME;
        waiting->next_yield = after + LONE_YIELD_TIME;
    }
    return now < waiting->since + SPIN_TIME;
}

static bool wait_a_little(struct stream *stream, bool writing, bool on_socket,
                          struct waiting *waiting)
{
    if (spin(stream, waiting)) {
        return true;
    }
    int64_t start = now_ns();
    uint64_t moves = stream->first->moves[writing];
    if (stream->carrier) {
        stream->carrier->await_input(stream->carrier, SLEEP_MS);
    } else if (on_socket) {
        socket_is_ready(stream, writing, SLEEP_MS);
    } else if (!ring_wait(ring_for(stream, writing), writing, SLEEP_MS) &&
               socket_is_ready(stream, false, 0)) {
        errno = ECONNRESET;
        return false;
    }
    /* Time for which this process was stopped, by a debugger say, is not the peer's silence. */
    waiting->waited +=
        (int64_t)smaller((size_t)(now_ns() - start), (size_t)(2 * MILLISECOND * SLEEP_MS));
    waiting->waited = moves == stream->first->moves[writing] ? waiting->waited : 0;
    errno = ETIMEDOUT;
    return stream->timeout_ms == WAIT_FOREVER || waiting->waited < stream->timeout_ms * MILLISECOND;
}

static ssize_t without_blocking(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : result;
}

static ssize_t receive(struct stream *stream, void *data, size_t size)
{
    if (stream->rings) {
        return (ssize_t)ring_read(ring_for(stream, false), data, size);
    }
    if (stream->carrier) {
        return stream->carrier->read_some(stream->carrier, data, size);
    }
    ssize_t received = recv(stream->fd, data, size, MSG_DONTWAIT);
    if (received == 0) {
        errno = ECONNRESET;
        return -1;
    }
    if (received > 0) {
        stream->bytes_from_socket += (size_t)received;
        stream->first->moves[false]++;
    }
    return without_blocking(received);
}

static bool write_unencrypted(struct stream *stream, const char *data, size_t size)
{
    struct waiting waiting = {0};
    while (size > 0) {
        ssize_t moved =
            stream->rings
                ? (ssize_t)ring_write(ring_for(stream, true), data, size)
                : without_blocking(send(stream->fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL));
        if (moved < 0 || (moved == 0 && !wait_a_little(stream, true, !stream->rings, &waiting))) {
            return false;
        }
        if (moved > 0) {
            stream->first->moves[true]++;
            data += moved;
            size -= (size_t)moved;
            waiting = (struct waiting){0};
        }
    }
    return true;
}

static bool send_encrypted(struct stream *stream)
{
    const struct buffer *encrypted = tls_take(stream->tls);
    return write_unencrypted(stream, encrypted->data, encrypted->size);
}

bool stream_write(struct stream *stream, const void *data, size_t size)
{
    if (stream->carrier) {
        return stream->carrier->write(stream->carrier, data, size, false);
    }
    if (!stream->tls) {
        return write_unencrypted(stream, data, size);
    }
    for (size_t done = 0; done < size; done += STREAM_PIECE_BYTES) {
        errno = EPROTO;
        if (!tls_write(stream->tls, (const char *)data + done,
                       smaller(size - done, STREAM_PIECE_BYTES)) ||
            !send_encrypted(stream)) {
            return false;
        }
    }
    return true;
}

bool stream_write_lent(struct stream *stream, const void *data, size_t size)
{
    return stream->carrier ? stream->carrier->write(stream->carrier, data, size, true)
                           : stream_write(stream, data, size);
}

bool stream_write_buffer(struct stream *stream, struct buffer *buffer)
{
    return stream->carrier ? stream->carrier->write_buffer(stream->carrier, buffer)
                           : stream_write(stream, buffer->data, buffer->size);
}

static ssize_t read_encrypted(struct stream *stream, void *data, size_t size)
{
    for (;;) {
        bool shaking_hands = !tls_is_established(stream->tls);
        ssize_t decrypted = tls_read(stream->tls, data, size);
        /* Later, only the writing thread may send. */
        if (shaking_hands && !send_encrypted(stream)) {
            return -1;
        }
        if (decrypted != 0) {
            errno = EPROTO;
            return decrypted;
        }
        ssize_t received = receive(stream, tls_input_room(stream->tls), TLS_INPUT_BYTES);
        if (received <= 0) {
            return received;
        }
        tls_feed(stream->tls, (size_t)received);
        /* An unknown peer that keeps sending must not keep the server here. */
        if (stream->timeout_ms == 0) {
            decrypted = tls_read(stream->tls, data, size);
            return send_encrypted(stream) ? decrypted : -1;
        }
    }
}

bool stream_finish_handshake(struct stream *stream)
{
    struct waiting waiting = {0};
    char unexpected;
    while (read_encrypted(stream, &unexpected, 1) == 0) {
        if (tls_is_established(stream->tls)) {
            return true;
        }
        if (!wait_a_little(stream, false, true, &waiting)) {
            break;
        }
    }
    return false;
}

static ssize_t read_ahead(struct stream *stream)
{
    ssize_t received = receive(stream, stream->input, sizeof(stream->input));
    if (received > 0) {
        stream->input_start = 0;
        stream->input_end = (size_t)received;
    }
    return received;
}

ssize_t stream_read_some(struct stream *stream, void *data, size_t size)
{
    if (stream->tls) {
        return read_encrypted(stream, data, size);
    }
    if (stream->input_start == stream->input_end) {
        if (size >= sizeof(stream->input) || !stream->reads_ahead) {
            return receive(stream, data, size);
        }
        ssize_t received = read_ahead(stream);
        if (received <= 0) {
            return received;
        }
    }
    size = smaller(size, stream->input_end - stream->input_start);
    memcpy(data, stream->input + stream->input_start, size);
    stream->input_start += size;
    return (ssize_t)size;
}

bool stream_read(struct stream *stream, void *data, size_t size)
{
    if (size <= stream->input_end - stream->input_start) {
        memcpy(data, stream->input + stream->input_start, size);
        stream->input_start += size;
        return true;
    }
    struct waiting waiting = {0};
    for (size_t done = 0; done < size;) {
        ssize_t moved = stream_read_some(stream, (char *)data + done, size - done);
        if (moved < 0 || (moved == 0 && !wait_a_little(stream, false, !stream->rings, &waiting))) {
            return false;
        }
        if (moved > 0) {
            done += (size_t)moved;
            waiting = (struct waiting){0};
        }
    }
    return true;
}

bool stream_is_readable(struct stream *stream)
{
    /* The end of a carrier's socket is not the stream's, so only a read can tell. */
    if (stream->carrier) {
        return stream->input_start < stream->input_end || read_ahead(stream) != 0;
    }
    return stream->input_start < stream->input_end ||
           (stream->rings && ring_has_data(ring_for(stream, false))) ||
           (stream->tls && tls_has_input(stream->tls)) || socket_is_ready(stream, false, 0);
}

bool stream_await_socket(struct stream *stream)
{
    struct waiting waiting = {0};
    while (!socket_is_ready(stream, false, 0)) {
        if (!wait_a_little(stream, false, true, &waiting)) {
            return false;
        }
    }
    return true;
}
