/* Keeps errno, and keeps a cancellation from ending a thread in the middle of our work. */
#ifndef CUPATCH_UNNOTICED_H
#define CUPATCH_UNNOTICED_H

#include <errno.h>
#include <pthread.h>

struct unnoticed {
    int saved_errno;
    int cancel_state;
};

static inline struct unnoticed unnoticed_enter(void)
{
    struct unnoticed unnoticed = {.saved_errno = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &unnoticed.cancel_state);
    return unnoticed;
}

static inline void unnoticed_leave(const struct unnoticed *unnoticed)
{
    pthread_setcancelstate(unnoticed->cancel_state, NULL);
    errno = unnoticed->saved_errno;
}

#define SCOPED_UNNOTICED                                                                           \
    const struct unnoticed unnoticed __attribute__((cleanup(unnoticed_leave), unused)) =           \
        unnoticed_enter()

#endif
