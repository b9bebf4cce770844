/* Makes a stretch of client code invisible to the program around it: errno is kept, and neither
 * a signal handler nor a cancellation can come back into the client while it holds its lock. */
#ifndef CUPATCH_GUARD_H
#define CUPATCH_GUARD_H

#include <signal.h>

struct guard {
    int saved_errno;
    int cancel_state;
    sigset_t signals;
};

struct guard guard_enter(void);
void guard_leave(const struct guard *guard);

#define SCOPED_GUARD                                                                               \
    const struct guard scoped_guard __attribute__((cleanup(guard_leave), unused)) = guard_enter()

/* Keeps a child from inheriting the lock while another thread holds it. */
void guard_hold_across_fork(void (*in_child)(void));

#endif
