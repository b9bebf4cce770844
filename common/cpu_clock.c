#include "common/cpu_clock.h"

#include "common/clock.h"
#include "common/util.h"

#include <errno.h>

HOT int64_t cpu_clock_ns(clockid_t clock)
{
    int saved_errno = errno;
    struct timespec time = {0};
    clock_gettime(clock, &time);
    errno = saved_errno;
    return (time.tv_sec * SECOND) + time.tv_nsec;
}

bool cpu_clocks_are_exact(void)
{
    /* A coarse clock may tick between two readings, but not twice in a row. */
    int64_t first = cpu_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    int64_t second = cpu_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    return first < second && second < cpu_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}
