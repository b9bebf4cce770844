/* Where a trace's records go.
 *
 * A file is mapped, a chunk for each thread, so whatever kills the process loses nothing. A socket
 * is `cupatch trace`, which prints each call before the program goes on (trace_socket.c).
 */
#ifndef CUPATCH_TRACE_WRITER_H
#define CUPATCH_TRACE_WRITER_H

#include "route.h"
#include "trace_format.h"

#include <stdbool.h>

/* These three need the client's lock. False if nothing will be written. */
bool writer_init(const char *pattern, bool is_exact);
bool writer_restart_in_child(void);
void writer_close(void);

/* Changes whenever names have to be written anew. Never zero. */
unsigned int writer_generation(void);
void writer_name(enum trace_name_kind kind, uint32_t number, const char *text);

/* Zeros, or NULL if the trace has stopped. Each needs its begin and its end, and they nest. */
struct trace_record *writer_reserve(const struct route *route, size_t size);
void writer_begin(struct trace_record *record);
void writer_end(struct trace_record *record, uint16_t used_words, bool may_drop);

#endif
