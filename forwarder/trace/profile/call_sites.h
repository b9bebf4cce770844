/* Where in the program a call comes from: its stack, and the NVTX ranges that are open.
 *
 * Frameworks launch from helper threads that have no Python frames, as PyTorch does in a backward
 * pass. Such work belongs to the line that waits for it. Nothing says which thread waits, so it is
 * taken to be the Python thread that last gave the GPU work, and a helper's stack begins with that
 * thread's present frames and ranges. */
#ifndef CUPATCH_CALL_SITES_H
#define CUPATCH_CALL_SITES_H

#include "common/route.h"
#include "forwarder/trace/profile_format.h"

#include <stdbool.h>

/* Unwinding costs more than a launch does. So native frames are taken only if they are wanted, or
 * if there are no Python ones. */
struct trace_context call_site_of_thread(const struct route *route, bool starts_work,
                                         bool wants_native_frames);

/* The same with no native frames, if the thread has been here before, and is the one that last gave
 * the GPU work or a helper of it. It takes no lock, needs little stack, and leaves errno alone. */
bool call_site_find_known(struct trace_context *context);

#endif
