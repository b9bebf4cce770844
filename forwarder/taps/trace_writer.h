/* Where a trace's records go.
 *
 * A file is mapped, a chunk for each thread, so whatever kills the process loses nothing. A socket
 * is `cupatch trace`, which prints each call before the program goes on (trace_socket.c).
 */
#ifndef CUPATCH_TRACE_WRITER_H
#define CUPATCH_TRACE_WRITER_H

#include "route.h"
#include "trace_file.h"
#include "trace_format.h"
#include "util.h"

#include <stdatomic.h>

/* Where one thread's records go, or the names. */
struct place {
    unsigned int generation;
    unsigned int open_records;
    struct chunk chunk;
};

/* For the inline functions below, and answers.h. */
extern atomic_uint writer_current_generation;
extern THREAD_LOCAL struct place writer_own_place;
struct trace_record *writer_reserve_slowly(const struct route *route, size_t size);
void writer_send(const struct trace_record *record, bool has_ended);

/* These three need the client's lock. False if nothing will be written. */
bool writer_init(const char *pattern, bool is_exact);
bool writer_restart_in_child(void);
void writer_close(void);

/* Changes whenever names have to be written anew. Never zero. */
static inline unsigned int writer_generation(void)
{
    return atomic_load_explicit(&writer_current_generation, memory_order_relaxed);
}

void writer_name(enum trace_name_kind kind, uint32_t number, const char *text);

static inline bool writer_has_room(const struct place *place, size_t size)
{
    return place->generation == writer_generation() &&
           size <= (size_t)(place->chunk.end - place->chunk.next);
}

/* Zeros, or NULL if the trace has stopped. Each needs its begin and its end, and they nest. */
static inline struct trace_record *writer_reserve(const struct route *route, size_t size)
{
    return writer_has_room(&writer_own_place, size)
               ? (struct trace_record *)writer_own_place.chunk.next
               : writer_reserve_slowly(route, size);
}

static inline void writer_begin(struct trace_record *record)
{
    struct place *own = &writer_own_place;
    if ((char *)record == own->chunk.next) {
        own->chunk.next += (size_t)record->words * TRACE_WORD_BYTES;
        own->open_records++;
    } else {
        writer_send(record, false);
    }
}

static inline void writer_end(struct trace_record *record, uint16_t used_words, bool may_drop)
{
    enum { PREFETCH_BYTES = 256 };
    struct place *own = &writer_own_place;
    if (own->open_records == 0) {
        record->words = used_words;
        writer_send(record, true);
        free(record);
        return;
    }
    own->open_records--;
    /* Otherwise, calls from a callback have been put after it. */
    if ((char *)record + ((size_t)record->words * TRACE_WORD_BYTES) == own->chunk.next) {
        uint16_t kept_words = may_drop ? 0 : used_words;
        __atomic_store_n(&record->words, kept_words, __ATOMIC_RELEASE);
        own->chunk.next = (char *)record + ((size_t)kept_words * TRACE_WORD_BYTES);
        /* Calls are too far apart for the processor to see a stream, and the driver's next atomic
         * operation would wait for the miss. */
        __builtin_prefetch(own->chunk.next + PREFETCH_BYTES, 1);
        if (may_drop) {
            memset(record, 0, (size_t)used_words * TRACE_WORD_BYTES);
        }
    }
}

#endif
