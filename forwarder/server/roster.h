/* The server's workers: starts them, watches their clients, and sees each one out. */
#ifndef CUPATCH_ROSTER_H
#define CUPATCH_ROSTER_H

#include "settings.h"
#include "worker.h"

#include <poll.h>

enum { PEER_NAME_BYTES = 64 };

struct worker {
    pid_t pid;
    int door;
    /* The client's first connection. The server never reads it, but sees it end, so that even a
     * worker that hangs does not outlive its client. */
    int socket;
    char ticket[TICKET_BYTES];
    char peer[PEER_NAME_BYTES];
    int64_t started;
    int64_t client_left; /* zero while it is there */
    bool was_killed;
    struct usage *usage;
};

struct roster {
    /* The first `count` of these are running. */
    struct worker workers[MAX_WORKERS];
    size_t count;
    uint64_t admitted;
    uint64_t died;
    /* Of the workers that have ended. */
    struct usage past_usage;
};

extern struct roster roster;

static inline struct worker *roster_end(void)
{
    return roster.workers + roster.count;
}

/* As fork: zero in the new worker, whose admission is then filled in, and negative on failure. */
pid_t roster_fork(int socket, const char *peer, struct admission *admission);

/* Hands a further connection to the worker whose ticket it has shown, if there is one. */
void roster_pass_on(const struct ticket *ticket, int socket);

/* Fills in one request for each worker. The roster must not change before roster_review. */
void roster_prepare_poll(struct pollfd *requests);
void roster_review(const struct pollfd *requests);

/* Whether a worker has lost its client, so that its place will soon be free. */
bool roster_has_leaver(void);

void roster_note_exit(pid_t pid, int status);
void roster_kill_all(void);

#endif
