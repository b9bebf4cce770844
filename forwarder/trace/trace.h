/* The tracing tap: it writes down each call, with its arguments, result and times.
 *
 * A trace is most wanted when a program crashes or hangs, and a program may make millions of calls
 * a second. So nothing is buffered or formatted here. A call's record is begun before the call, in
 * the thread's own chunk of a mapped file (trace_writer.h), and holds the arguments as a C
 * structure, with copies of what they point at (capture.h). The file carries the schema that
 * decodes those (trace_format.h), and the Python in this folder does the rest afterwards.
 *
 * The usual call takes no lock and makes no system call. The file is readable after each store, so
 * whatever ends the process loses nothing. A wild pointer is the driver's to refuse, and never
 * faults here. If the trace cannot be written, the program runs on.
 */
#ifndef CUPATCH_TRACE_H
#define CUPATCH_TRACE_H

#include "forwarder/core/tap.h"
#include "forwarder/trace/profile_format.h"
#include "forwarder/trace/trace_format.h"

#include <stdatomic.h>

struct traced_call {
    const struct route *route;
    const void *arguments;
    struct trace_record *record;
    char *outputs;
    /* The kernel of a launch, if its name may be out of date. */
    CUfunction unchecked_kernel;
};

extern atomic_bool trace_enabled;

static inline bool trace_is_on(void)
{
    return atomic_load_explicit(&trace_enabled, memory_order_relaxed);
}

/* These need the client's lock. `only` is as CUPATCH_TRACE_ONLY, or NULL. With `is_exact`, the
 * pattern is a path that is this process's to take. */
void trace_start(const char *pattern, const char *only, bool only_failures, bool is_exact);
void trace_stop(void);

bool trace_wants(uint32_t function);
/* Before its first call. */
void trace_leave_out(uint32_t function);
bool trace_keeps_successes(void);

CUresult trace_call(const struct route *route, void *arguments, next_tap *next);
/* For a profile, which has read the clock for the record's start. `context` may be NULL. The writer
 * must not be interrupted. */
CUresult trace_call_in_context(const struct route *route, void *arguments, next_tap *next,
                               const struct trace_context *context, int64_t start);

/* `arguments` is NULL for a function of unknown signature. False if the call is not traced. If the
 * writer is interrupted, the caller must have pushed a cursor. */
bool trace_begin(struct traced_call *call, const struct route *route, const void *arguments);
void trace_end(const struct traced_call *call, CUresult result);

#endif
