/* The CPU time that a thread has used. If it has not changed, the thread has not run. */
#ifndef CUPATCH_CPU_CLOCK_H
#define CUPATCH_CPU_CLOCK_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* Zero if the thread has ended. It leaves errno alone. */
int64_t cpu_clock_ns(clockid_t clock);

/* False where they only tick every few milliseconds, as in some sandboxes. */
bool cpu_clocks_are_exact(void);

#endif
