/* Learns from CUPTI's activity records when the GPU did each kernel, copy and fill. It runs in the
 * process that has the real driver: the program's, or its worker.
 *
 * CUPTI gives each driver call a correlation number, and gives that to the records of its work,
 * of which a graph has many. The profiler sits in front of the driver, or on another machine, and
 * never sees the number. So it labels the thread before it passes a call on, and CUPTI's callback
 * for that call joins the two. The CUDA runtime's calls need no callback, since they end in the
 * driver's. Work that has no label is counted as lost.
 *
 * The first three functions are also requests to a worker (api/api.h), and always succeed. */
#ifndef CUPATCH_GPU_ACTIVITY_H
#define CUPATCH_GPU_ACTIVITY_H

#include "forwarder/api/api.h"
#include "forwarder/cupti/work_records.h"

#include <stdbool.h>

enum taking_effort {
    TAKE_DELIVERED,
    /* Has CUPTI deliver what is over. */
    TAKE_FINISHED,
    /* Waits up to a second for work that is not. */
    TAKE_ALL,
};

struct activity_state {
    struct taken_records taken;
    /* CUPTI's clock, as the call began and as it ended. */
    int64_t began_at;
    int64_t ended_at;
    /* Not zero once the program has taken CUPTI for itself. */
    uint64_t has_stopped;
};

/* Only the first call starts it. `reason` is left empty, or says why there will be no records. */
CUresult gpu_activity_start(int driver_version, char *reason, size_t size);
/* For this thread's calls from now on. */
CUresult gpu_activity_label(uint32_t thread, uint64_t call_start, uint64_t stream);
/* Gives struct work_record in `bytes`, and a struct activity_state in `state`. */
CUresult gpu_activity_take(int effort, char *bytes, size_t size, char *state, size_t state_size);

/* In the same process, and before the start. The function runs when there are new records, mostly
 * on a thread of CUPTI's, and may use work_records_take. A flush may be waiting for it. */
void gpu_activity_watch_deliveries(void (*on_delivery)(void));

/* In the same process, this tells at no cost what `has_stopped` will be. */
bool gpu_activity_has_stopped(void);

#endif
