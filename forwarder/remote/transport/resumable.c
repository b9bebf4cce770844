#include "forwarder/remote/transport/resumable.h"

#include "common/clock.h"
#include "common/thread_pool.h"
#include "common/util.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum {
    /* What is sent at a time is still in the cache when it is copied. */
    PIECE_BYTES = 1 << 17,
    /* Each report wakes a thread at both ends, and acknowledges all of a link's streams. */
    ACKNOWLEDGE_AFTER_BYTES = RESEND_BYTES / 4,
    SLEEP_MS = 100,
};

void link_signals_wake(struct link_signals *signals)
{
    eventfd_write(signals->attention, 1);
}

void link_signals_fail(struct link_signals *signals, int error)
{
    atomic_compare_exchange_strong(&signals->error, &(int){0}, error);
    link_signals_wake(signals);
}

static void announce_change(struct resumable *stream)
{
    stream->changes++;
    if (stream->sleepers > 0) {
        syscall(SYS_futex, &stream->changes, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
    }
}

static void await_change(struct resumable *stream, uint32_t seen, int timeout_ms)
{
    struct timespec timeout = as_timespec(timeout_ms * MILLISECOND);
    stream->sleepers++;
    syscall(SYS_futex, &stream->changes, FUTEX_WAIT_PRIVATE, seen, &timeout, NULL, 0);
    stream->sleepers--;
}

/* Needs one of the locks, so that it is not a later socket that gets the blame. */
static void note_failure(struct resumable *stream)
{
    if (atomic_exchange(&stream->fd, -1) >= 0) {
        link_signals_wake(stream->signals);
    }
}

/* Sets errno if so. */
static bool has_ended(const struct resumable *stream)
{
    int error = stream->signals->error;
    if (error != 0) {
        errno = error;
    }
    return error != 0;
}

bool resumable_owes_acknowledgement(const struct resumable *stream)
{
    return stream->has_asked_for_report;
}

uint64_t resumable_report(struct resumable *stream)
{
    stream->has_asked_for_report = false;
    return stream->received_when_reported = stream->received;
}

static ssize_t read_some(struct stream_carrier *carrier, void *data, size_t size)
{
    struct resumable *stream = (struct resumable *)carrier;
    SCOPED_LOCK(&stream->read_lock);
    ssize_t moved = stream->socket ? stream_read_some(stream->socket, data, size) : 0;
    if (moved > 0) {
        uint64_t before = stream->received;
        atomic_store_explicit(&stream->received, before + (size_t)moved, memory_order_release);
        if (stream->received - stream->received_when_reported >= ACKNOWLEDGE_AFTER_BYTES &&
            !atomic_exchange(&stream->has_asked_for_report, true)) {
            link_signals_wake(stream->signals);
        }
        return moved;
    }
    if (moved < 0) {
        note_failure(stream);
    }
    return has_ended(stream) ? -1 : 0;
}

static void await_input(struct stream_carrier *carrier, int timeout_ms)
{
    struct resumable *stream = (struct resumable *)carrier;
    uint32_t seen = stream->changes;
    struct pollfd request = {.fd = stream->fd, .events = POLLIN};
    if (request.fd >= 0) {
        poll(&request, 1, timeout_ms);
    } else if (!has_ended(stream)) {
        await_change(stream, seen, timeout_ms);
    }
}

static size_t contiguous_bytes(uint64_t start, size_t size)
{
    return smaller(size, RESEND_BYTES - (start % RESEND_BYTES));
}

/* Returns how many of the unwritten bytes lie together, and where. */
static size_t next_unwritten(const struct resumable *stream, const char **bytes)
{
    uint64_t start = stream->written;
    size_t size = stream->kept - start;
    for (const struct lent_range *range = stream->lent; range < stream->lent + MAX_LENT_RANGES;
         range++) {
        if (range->start <= start && start < range->end) {
            *bytes = range->bytes + (start - range->start);
            return smaller(size, range->end - start);
        }
        size = range->start > start ? smaller(size, range->start - start) : size;
    }
    *bytes = stream->unacknowledged + (start % RESEND_BYTES);
    return contiguous_bytes(start, size);
}

/* Needs the write lock. With no socket it does nothing: the next one gets those bytes. */
static void send_next(struct resumable *stream, const char *bytes, size_t size)
{
    if (stream->fd >= 0) {
        if (!stream_write(stream->socket, bytes, size)) {
            note_failure(stream);
        }
        stream->written += size;
    }
}

/* Likewise. */
static void send_unwritten(struct resumable *stream)
{
    while (stream->fd >= 0 && stream->written < stream->kept) {
        const char *bytes;
        size_t size = next_unwritten(stream, &bytes);
        send_next(stream, bytes, size);
    }
}

static void *flush(void *argument)
{
    struct resumable *stream = argument;
    SCOPED_LOCK(&stream->write_lock);
    send_unwritten(stream);
    return NULL;
}

/* NULL if it has to be copied after all. */
static struct lent_range *note_lent(struct resumable *stream, const void *data, size_t size)
{
    SCOPED_LOCK(&stream->write_lock);
    for (struct lent_range *range = stream->lent; range < stream->lent + MAX_LENT_RANGES; range++) {
        if (range->end <= stream->acknowledged) {
            range->start = stream->kept;
            range->end = range->start + size;
            range->bytes = data;
            return range;
        }
    }
    return NULL;
}

/* The copy is made after the sending, while the peer is at work. Under the lock, no new socket can
 * ask for it sooner. */
static void write_piece(struct resumable *stream, const char *bytes, size_t size, bool is_lent)
{
    SCOPED_LOCK(&stream->write_lock);
    send_unwritten(stream);
    uint64_t start = stream->kept;
    atomic_store_explicit(&stream->kept, start + size, memory_order_release);
    send_next(stream, bytes, size);
    if (!is_lent) {
        memcpy(stream->unacknowledged + (start % RESEND_BYTES), bytes, size);
    }
}

static bool write_pieces(struct resumable *stream, const char *bytes, size_t size, bool is_lent)
{
    for (size_t done = 0; done < size && !has_ended(stream);) {
        uint32_t seen = stream->changes;
        uint64_t kept = stream->kept;
        size_t piece = smaller(size - done, RESEND_BYTES - (kept - stream->acknowledged));
        if (piece == 0) {
            await_change(stream, seen, SLEEP_MS);
            continue;
        }
        piece = is_lent ? piece : contiguous_bytes(kept, smaller(piece, PIECE_BYTES));
        write_piece(stream, bytes + done, piece, is_lent);
        done += piece;
    }
    return !has_ended(stream);
}

static bool write_all(struct stream_carrier *carrier, const void *data, size_t size, bool is_lent)
{
    struct resumable *stream = (struct resumable *)carrier;
    return write_pieces(stream, data, size, is_lent && size > 0 && note_lent(stream, data, size));
}

static bool write_buffer(struct stream_carrier *carrier, struct buffer *buffer)
{
    struct resumable *stream = (struct resumable *)carrier;
    const char *bytes = buffer->data;
    size_t size = buffer->size;
    struct lent_range *range = size >= PIECE_BYTES ? note_lent(stream, bytes, size) : NULL;
    if (range) {
        char *spare = range->memory;
        size_t capacity = range->capacity;
        range->memory = buffer->data;
        range->capacity = buffer->capacity;
        buffer_init(buffer);
        if (spare) {
            buffer->data = spare;
            buffer->capacity = capacity;
        }
    }
    return write_pieces(stream, bytes, size, range != NULL);
}

static void shut_down(struct stream_carrier *carrier)
{
    link_signals_fail(((struct resumable *)carrier)->signals, ECANCELED);
}

static void take_socket(struct resumable *stream, struct stream *socket)
{
    /* The stream above reads ahead, and what it has is counted. */
    socket->reads_ahead = false;
    socket->timeout_ms = WAIT_FOREVER;
    stream->socket = socket;
    stream->fd = socket->fd;
}

struct resumable *resumable_new(struct stream *stream, struct link_signals *signals)
{
    struct resumable *made = calloc(1, sizeof(*made));
    if (!made) {
        return NULL;
    }
    made->carrier =
        (struct stream_carrier){read_some, write_all, write_buffer, await_input, shut_down};
    made->signals = signals;
    made->received = stream->input_end - stream->input_start;
    made->unacknowledged =
        mmap(NULL, RESEND_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct stream *socket =
        made->unacknowledged != MAP_FAILED ? stream_give_to_carrier(stream, &made->carrier) : NULL;
    if (!socket) {
        resumable_free(made);
        return NULL;
    }
    madvise(made->unacknowledged, RESEND_BYTES, MADV_DONTFORK);
    take_socket(made, socket);
    return made;
}

void resumable_free(struct resumable *stream)
{
    if (stream->unacknowledged != MAP_FAILED) {
        munmap(stream->unacknowledged, RESEND_BYTES);
    }
    for (size_t i = 0; i < MAX_LENT_RANGES; i++) {
        free(stream->lent[i].memory);
    }
    stream_free(stream->socket);
    free(stream);
}

bool resumable_acknowledge(struct resumable *stream, uint64_t received_by_peer)
{
    if (received_by_peer > stream->kept) {
        return false;
    }
    /* A report may have been overtaken by a new socket's count. */
    uint64_t known = stream->acknowledged;
    while (known < received_by_peer &&
           !atomic_compare_exchange_weak(&stream->acknowledged, &known, received_by_peer)) {
    }
    if (known < received_by_peer) {
        announce_change(stream);
    }
    return true;
}

void resumable_interrupt(struct resumable *stream)
{
    stream->fd = -1;
    if (stream->socket) {
        shutdown(stream->socket->fd, SHUT_RDWR);
    }
    announce_change(stream);
}

uint64_t resumable_detach(struct resumable *stream)
{
    resumable_interrupt(stream);
    SCOPED_LOCK(&stream->write_lock);
    SCOPED_LOCK(&stream->read_lock);
    stream_free(stream->socket);
    stream->socket = NULL;
    return stream->received;
}

bool resumable_attach(struct resumable *stream, struct stream *socket, uint64_t received_by_peer)
{
    if (received_by_peer < stream->acknowledged ||
        !resumable_acknowledge(stream, received_by_peer)) {
        return false;
    }
    {
        SCOPED_LOCK(&stream->write_lock);
        SCOPED_LOCK(&stream->read_lock);
        stream->written = received_by_peer;
        take_socket(stream, socket);
    }
    announce_change(stream);
    /* It may block until the peer next reads this stream, and no writer may come by before that. */
    if (received_by_peer < stream->kept && !start_thread(flush, stream)) {
        link_signals_fail(stream->signals, EAGAIN);
    }
    return true;
}
