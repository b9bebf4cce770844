/* The part of a report that sees every launch, wait and span, of which there may be tens of
 * millions.
 *
 * profile/analysis.py decides what a call is, the first time that its function, kernel and context
 * come together, and makes a site of it. This adds later calls to their sites, and gives back those
 * that need their arguments decoded. __init__.py has the same structures, and owns the sites
 * and the cursors.
 *
 * Files may be damaged, so sizes are checked and sums may wrap. A function that returns a bool
 * returns false if memory has run out.
 */
#ifndef CUPATCH_TALLY_H
#define CUPATCH_TALLY_H

#include "forwarder/trace/profile/tally/span_list.h"

enum site_role { ROLE_WORK, ROLE_WAIT, ROLE_MEMORY, ROLE_CAPTURED };
enum { MIN_TINY_RUN = 8 };

struct total {
    uint64_t count;
    uint64_t nanoseconds;
};

/* A site's spans of one subject. A graph has many. */
struct work {
    struct site *site;
    uint64_t subject;
    struct total total;
    struct work *earlier;
};

struct site {
    uint32_t role;
    /* Sites have the same number if they have the same line. Zero is none. */
    uint32_t line;
    bool launches;
    bool may_use_host;
    /* Shared by the sites whose stacks differ only outside the user's line. */
    bool *has_run;
    struct work *last_work;
    uint64_t calls;
    uint64_t untimed_calls;
    uint64_t wait_ns;
    uint64_t startup_gpu_ns;
    struct total hidden_waits;
    struct total tiny_calls;
    struct total idle_gaps;
};

/* A thread's place among its records. */
struct cursor {
    const char *content;
    uint64_t size;
    uint64_t at;
    uint32_t thread;
    /* That of its last call, if that copied to or from the host. */
    uint32_t copying_line;
    /* After STOP_FOR_SITE. It is taken from here. */
    struct site *new_site;

    /* Of the record that tally_calls has stopped at. */
    int64_t start;
    struct site *site;
    uint64_t gpu_ns;
    /* How long the call lasted after the GPU's earlier work, if that is known. */
    int64_t own_ns;
    bool is_repeat;

    uint64_t next_span;
    /* The first of a run of tiny kernels, while they are too few to count. */
    uint64_t tiny_count;
    struct {
        struct site *site;
        uint64_t duration;
    } tiny_launches[MIN_TINY_RUN];
};

struct tally {
    struct span_lists spans;
    void *sites;
    void *works;
    int64_t busy_until;
};

/* In each case `at` is the record's place. */
enum tally_stop {
    /* Or at a record with an impossible size. */
    STOP_AT_END,
    STOP_AT_LIMIT,
    /* Put one in `new_site`, and call again. */
    STOP_FOR_SITE,
    /* An allocation, a free, or a copy that may use the host. Go on after it. */
    STOP_FOR_ARGUMENTS,
    STOP_AT_DAMAGE,
    STOP_FOR_MEMORY,
};

struct steady_state {
    uint64_t busy_ns;
    uint64_t idle_ns;
};

/* These are called in this order. */
EXPORT struct tally *cupatch_tally_new(void);
/* Takes a chunk of names. If a span is impossible, *damage becomes its offset. */
EXPORT bool cupatch_tally_spans(struct tally *tally, const char *content, size_t size,
                                size_t *damage);
/* Takes the successful records with a context that begin by `limit`. `launches` has a byte for each
 * function. */
EXPORT enum tally_stop cupatch_tally_calls(struct tally *tally, struct cursor *cursor,
                                           int64_t limit, const char *launches);
/* The steady state is the repeats' spans, each with the idle time just before it on its device. */
EXPORT bool cupatch_tally_timeline(struct tally *tally, struct steady_state *steady);
EXPORT void cupatch_tally_free(struct tally *tally);

#endif
