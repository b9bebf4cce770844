#include "guard.h"

#include <errno.h>
#include <pthread.h>

static pthread_mutex_t client_lock = PTHREAD_MUTEX_INITIALIZER;
static struct guard held_for_fork;
static void (*child_handler)(void);

struct guard guard_enter(void)
{
    struct guard guard = {.saved_errno = errno};
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &guard.signals);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &guard.cancel_state);
    pthread_mutex_lock(&client_lock);
    return guard;
}

void guard_leave(const struct guard *guard)
{
    pthread_mutex_unlock(&client_lock);
    pthread_setcancelstate(guard->cancel_state, NULL);
    pthread_sigmask(SIG_SETMASK, &guard->signals, NULL);
    errno = guard->saved_errno;
}

static void before_fork(void)
{
    struct guard guard = guard_enter();
    held_for_fork = guard;
}

static void after_fork(void)
{
    struct guard guard = held_for_fork;
    guard.saved_errno = errno;
    guard_leave(&guard);
}

static void after_fork_in_child(void)
{
    child_handler();
    after_fork();
}

void guard_hold_across_fork(void (*in_child)(void))
{
    child_handler = in_child;
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}
