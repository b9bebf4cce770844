/* What the client knows of the state of its worker's driver. */
#ifndef CUPATCH_DRIVER_STATE_H
#define CUPATCH_DRIVER_STATE_H

#include "forwarder/codec/calls.h"

#include <stdatomic.h>

struct driver_state {
    /* By the bits of enum call_epoch. */
    _Atomic uint64_t epochs[SHARED_EPOCH_COUNT];
    /* Goes up as any call is queued or sent, and as a reply is taken. */
    _Atomic uint64_t call_steps;
    /* During a capture, what succeeded before may fail, so nothing is assumed. */
    atomic_int captures;
    /* A graph that allocates or frees may be refused the second time that it is launched. */
    atomic_bool has_graph_memory;
    /* Once cuInit has succeeded, a forked child cannot use CUDA, as is so natively. */
    atomic_bool has_run_init;
    bool was_forked_after_init;
    /* CUDA_LAUNCH_BLOCKING, as cuInit found it. */
    bool launches_block;
};

static inline void driver_state_advance(struct driver_state *driver, unsigned int epochs)
{
    for (size_t i = 0; i < SHARED_EPOCH_COUNT; i++) {
        if (epochs & (1U << i)) {
            driver->epochs[i]++;
        }
    }
}

/* Changes whenever one of these epochs advances: they only grow, and this is their sum. */
static inline uint64_t driver_state_stamp(const struct driver_state *driver, unsigned int epochs)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < SHARED_EPOCH_COUNT; i++) {
        sum += epochs & (1U << i) ? driver->epochs[i] : 0;
    }
    return sum;
}

#endif
