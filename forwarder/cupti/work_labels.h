/* Remembers which of the profile's calls CUPTI has given each correlation number (gpu_activity.h).
 *
 * Every launch adds one, while a thread of CUPTI's may be looking a thousand up. So this has a spin
 * lock of its own, which nobody holds for long: a launch that had to sleep on a mutex would lose
 * more time than all the rest of profiling takes. */
#ifndef CUPATCH_WORK_LABELS_H
#define CUPATCH_WORK_LABELS_H

#include <stdbool.h>
#include <stdint.h>

/* Which call of the profile some work belongs to. A thread of zero is no call. */
struct work_label {
    int64_t call_start;
    uint64_t stream;
    uint32_t thread;
    uint32_t reserved;
};

/* False if there is no memory. */
bool work_labels_init(void);

void work_labels_add(uint32_t correlation, struct work_label label);
/* That of no call if the number was never added, or too many have been since. */
struct work_label work_labels_find(uint32_t correlation);

#endif
