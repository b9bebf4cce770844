/* Where a trace's records go.
 *
 * A file is mapped, a chunk for each thread, so whatever kills the process loses nothing. A socket
 * is `cupatch trace`, which prints each call before the program goes on (trace_socket.c).
 */
#ifndef CUPATCH_TRACE_WRITER_H
#define CUPATCH_TRACE_WRITER_H

#include "common/route.h"
#include "common/util.h"
#include "forwarder/core/signal_handlers.h"
#include "forwarder/trace/trace_file.h"
#include "forwarder/trace/trace_format.h"

#include <stdatomic.h>

/* Where a thread's next record goes, or the next name. */
struct cursor {
    unsigned int generation;
    unsigned int open_records;
    /* While a record is being begun or ended (core/signal_handlers.h). */
    bool is_changing;
    struct chunk chunk;
};

/* For the inline functions below, and the fast paths in library/. */
extern atomic_uint writer_current_generation;
extern THREAD_LOCAL struct cursor writer_cursor;
struct trace_record *writer_reserve_slowly(const struct route *route, size_t size);
void writer_send(struct trace_record *record, bool has_ended);

/* These two need the client's lock. False if nothing will be written. */
bool writer_init(const char *pattern, bool is_exact);
void writer_close(void);

/* Changes whenever names have to be written anew. Never zero. */
static inline unsigned int writer_generation(void)
{
    return atomic_load_explicit(&writer_current_generation, memory_order_relaxed);
}

void writer_name(enum trace_name_kind kind, uint32_t number, const char *text);

/* For a profile (profile_format.h). The first comes before writer_init. */
void writer_make_profile(void);
/* Otherwise the first record does this, and an entry before it would be lost. */
void writer_open(const struct route *route);
void writer_entry(uint16_t kind, uint32_t number, const void *body, size_t size);
/* The same for many at once, each of which begins with its struct trace_name. */
void writer_entries(const char *entries, size_t size);

static inline bool writer_is_interrupted(void)
{
    return __builtin_expect(writer_cursor.is_changing, false);
}

/* Gives the thread another cursor, for a signal handler's call. Returns the interrupted one. */
struct cursor writer_push_cursor(void);
void writer_pop_cursor(const struct cursor *interrupted);

static inline bool writer_has_room(const struct cursor *cursor, size_t size)
{
    return cursor->generation == writer_generation() &&
           size <= (size_t)(cursor->chunk.end - cursor->chunk.next);
}

/* For a fast path: reserves the start of the chunk's room, if it has enough. The cursor stays
 * marked until writer_begin or writer_end_reserved, so any call that comes meanwhile gets another.
 */
static inline bool writer_try_to_reserve(size_t size)
{
    if (writer_is_interrupted()) {
        return false;
    }
    mark_for_handlers(&writer_cursor.is_changing, true);
    if (writer_has_room(&writer_cursor, size)) {
        return true;
    }
    mark_for_handlers(&writer_cursor.is_changing, false);
    return false;
}

static inline void writer_shorten(struct trace_record *record, uint16_t words)
{
    enum { PREFETCH_BYTES = 256, LINE_BYTES = 64 };
    char *next = (char *)record + ((size_t)words * TRACE_WORD_BYTES);
    __atomic_store_n(&record->words, words, __ATOMIC_RELEASE);
    writer_cursor.chunk.next = next;
    /* Calls are too far apart for the processor to see a stream, and the driver's next atomic
     * operation would wait for the miss. */
    __builtin_prefetch(next + PREFETCH_BYTES, 1);
    /* A launch takes up to two lines. */
    __builtin_prefetch(next + PREFETCH_BYTES - LINE_BYTES, 1);
}

static inline void writer_end_reserved(struct trace_record *record, int64_t end,
                                       uint16_t used_words)
{
    __atomic_store_n(&record->end, end, __ATOMIC_RELEASE);
    writer_shorten(record, used_words);
    mark_for_handlers(&writer_cursor.is_changing, false);
}

/* Zeros, or NULL if the trace has stopped. Each needs its begin and its end, and they nest. */
static inline struct trace_record *writer_reserve(const struct route *route, size_t size)
{
    mark_for_handlers(&writer_cursor.is_changing, true);
    return writer_has_room(&writer_cursor, size) ? (struct trace_record *)writer_cursor.chunk.next
                                                 : writer_reserve_slowly(route, size);
}

static inline void writer_begin(struct trace_record *record)
{
    struct cursor *own = &writer_cursor;
    if ((char *)record == own->chunk.next) {
        own->chunk.next += (size_t)record->words * TRACE_WORD_BYTES;
        own->open_records++;
    } else {
        writer_send(record, false);
    }
    mark_for_handlers(&own->is_changing, false);
}

static inline void writer_end(struct trace_record *record, int64_t end, uint16_t used_words,
                              bool may_drop)
{
    struct cursor *own = &writer_cursor;
    if (own->open_records == 0) {
        record->end = end;
        record->words = used_words;
        writer_send(record, true);
        return;
    }
    mark_for_handlers(&own->is_changing, true);
    __atomic_store_n(&record->end, end, __ATOMIC_RELEASE);
    own->open_records--;
    /* Otherwise, calls from a callback have been put after it. */
    if ((char *)record + ((size_t)record->words * TRACE_WORD_BYTES) == own->chunk.next) {
        if (may_drop) {
            trace_record_drop(record, (size_t)used_words * TRACE_WORD_BYTES);
        }
        writer_shorten(record, may_drop ? 0 : used_words);
    }
    mark_for_handlers(&own->is_changing, false);
}

#endif
