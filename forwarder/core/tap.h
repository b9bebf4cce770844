/* What the features that see calls have in common. With backend.h, it is all that they know of each
 * other.
 *
 * A function that is traced, hooked or recorded gets a generated entry, which puts its arguments in
 * a structure. Each tap is given the route and that structure, and passes them on, so it sees every
 * call once, whatever the way in and the backend. The order is fixed:
 *
 *     trace -> hooks -> recorder -> backend
 *
 * A hook's own calls begin at the recorder.
 */
#ifndef CUPATCH_TAP_H
#define CUPATCH_TAP_H

#include "common/route.h"
#include "common/util.h"
#include "forwarder/api/api.h"
#include "generated/function_table.h"

struct tap_description {
    /* Has the function's own signature. NULL if that is not known. */
    void *entry;
    /* Each appends to a trace's record, and returns the new end. May be NULL. */
    char *(*capture_inputs)(char *next, const void *arguments);
    char *(*capture_outputs)(char *next, const void *arguments);
    uint16_t arguments_size;
    uint16_t captures;
    int16_t kernel_offset;   /* in the arguments; -1 unless it launches a kernel */
    uint16_t plain_function; /* without the per-thread-stream suffix */
    /* NULL unless the function is a frequent query (library/queries.h) or launches a kernel
     * (library/launches.h). */
    void *short_entry;
};

extern const struct tap_description tap_table[DESCRIBED_FUNCTION_COUNT];

/* The handle in a launch's arguments; NULL for a function that launches no kernel. */
static inline CUfunction tap_kernel_of(uint32_t function, const void *arguments)
{
    int16_t offset = tap_table[function].kernel_offset;
    return offset >= 0 ? *(const CUfunction *)((const char *)arguments + offset) : NULL;
}

/* Set by the assembly on the way to an entry, which has no register for it. */
extern THREAD_LOCAL const struct route *tap_route;
/* The route that was last bound for each function. */
extern const struct route *_Atomic tap_bound_routes[];

/* For an entry. A signal handler's call may have changed tap_route since the assembly set it. */
static inline const struct route *tap_route_of(uint32_t function)
{
    const struct route *route = __atomic_load_n(&tap_route, __ATOMIC_RELAXED);
    return __builtin_expect(route->function == function, true) ? route : tap_bound_routes[function];
}

/* Above zero while this thread's calls are a hook's own. */
extern THREAD_LOCAL unsigned int tap_own_calls;

/* Carries a call on through the rest of the chain. */
typedef CUresult next_tap(const struct route *route, void *arguments);

/* library/tap_chain.c has the rest, since it alone knows the taps. */

/* Where a route's calls go if something wants to see them, or NULL. Needs the client's lock. */
void *tap_entry_for(const struct route *route);

CUresult tap_call(const struct route *route, void *arguments);
CUresult tap_call_backend(const struct route *route, void *arguments);

#endif
