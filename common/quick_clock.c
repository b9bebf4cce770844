#include "common/quick_clock.h"

#include "common/clock.h"
#include "common/util.h"

#ifdef __x86_64__

#include <x86intrin.h>

/* The processor's counter only bridges this long from a reading of the real clock, so a counter
 * that jumps or changes its rate does little harm. */
#define MAX_BRIDGE (200 * MICROSECOND)
enum { RATE_SHIFT = 24, MAX_READING_TICKS = 1000 };

struct reading {
    uint64_t ticks;
    int64_t ns;
};

static THREAD_LOCAL struct {
    struct reading baseline;
    struct reading latest;
    uint64_t rate;
    uint64_t max_ticks;
    int64_t last;
} state;

static __attribute__((noinline, cold)) int64_t read_real_clock(void)
{
    uint64_t before = __rdtsc();
    int64_t ns = now_ns();
    uint64_t after = __rdtsc();
    /* The thread was interrupted, so the two do not belong together. */
    if (after - before > MAX_READING_TICKS) {
        return ns;
    }
    state.latest = (struct reading){before + ((after - before) / 2), ns};
    int64_t span = ns - state.baseline.ns;
    if (span >= 5 * MAX_BRIDGE) {
        uint64_t ticks = state.latest.ticks - state.baseline.ticks;
        bool is_usable = span < SECOND && ticks > 0;
        state.rate = is_usable ? ((uint64_t)span << RATE_SHIFT) / ticks : 0;
        state.max_ticks = state.rate ? ((uint64_t)MAX_BRIDGE << RATE_SHIFT) / state.rate : 0;
        state.baseline = state.latest;
    }
    return ns;
}

HOT int64_t quick_clock_ns(void)
{
    uint64_t ticks = __rdtsc() - state.latest.ticks;
    int64_t ns = ticks < state.max_ticks
                     ? state.latest.ns + (int64_t)(ticks * state.rate >> RATE_SHIFT)
                     : read_real_clock();
    state.last = ns > state.last ? ns : state.last + 1;
    return state.last;
}

#else

/* Arm's counter is read out of order unless a barrier comes first, which is what the real clock
 * does already. */
HOT int64_t quick_clock_ns(void)
{
    static THREAD_LOCAL int64_t last;
    int64_t ns = now_ns();
    last = ns > last ? ns : last + 1;
    return last;
}

#endif
