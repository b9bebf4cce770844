/* Times the GPU's work with CUPTI (cupti/gpu_activity.h), in this process or in its worker, and
 * writes the records as spans on this process's clock.
 *
 * Each request for records is made between two readings of this clock, and has two of CUPTI's. That
 * bounds the clocks' difference. The estimate moves only when a request contradicts it, so it
 * follows drift, but a slow reply opens no gap in the timeline. */
#ifndef CUPATCH_CUPTI_TIMING_H
#define CUPATCH_CUPTI_TIMING_H

#include "common/route.h"
#include "forwarder/api/api.h"

#include <stdbool.h>

/* The first call starts CUPTI. If it is of no use, or once the program has taken it, the profile
 * is told why. */
bool cupti_timing_is_on(const struct route *route);
/* The same, but it changes nothing, and so is false until that function has been called. */
bool cupti_timing_is_running(void);

/* Around a call that starts work. The first returns the start for the call's record; the second,
 * whether it is time to collect, though the program has not waited. */
int64_t cupti_timing_begin(CUstream stream);
bool cupti_timing_end(void);

/* After a wait, or when cupti_timing_end says so. It writes the spans that are over; after a wait,
 * only if neither it nor CUPTI has done so lately. */
void cupti_timing_collect(void);
/* Before a context or the process ends. Gives all work a moment to finish. */
void cupti_timing_finish(void);

#endif
