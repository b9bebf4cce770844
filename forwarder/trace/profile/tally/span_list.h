/* Each thread's spans, in 24 bytes each, since they are most of a report's memory. */
#ifndef CUPATCH_SPAN_LIST_H
#define CUPATCH_SPAN_LIST_H

#include "common/buffer.h"
#include "common/util.h"
#include "forwarder/trace/profile_format.h"

enum { DURATION_BITS = 40 };

struct span {
    /* The first until it is found to be a call's. Then the second, which is NULL for start-up. */
    union {
        int64_t call_start;
        struct site *repeated_site;
    };
    int64_t start;
    uint64_t low_duration : DURATION_BITS;
    uint64_t subject : 63 - DURATION_BITS;
    uint64_t has_call : 1;
};

/* What many spans have in common. */
struct subject {
    /* The kernel, device and source, as in struct gpu_span_entry. */
    uint64_t word;
    uint64_t high_duration;
    uint32_t number;
};

struct span_list {
    uint32_t thread;
    struct span *spans;
    size_t count;
    size_t capacity;
    bool is_in_order_of_calls;
    bool is_chained;
    struct span_list *next;
};

/* It starts as zeros, but for the buffer. */
struct span_lists {
    void *by_thread;
    struct span_list *first;
    void *subjects;
    /* Of struct subject, by their numbers. */
    struct buffer numbered_subjects;
};

/* NULL, or false, if memory has run out. */
struct span_list *span_list_of(struct span_lists *lists, uint32_t thread);
bool span_list_add(struct span_lists *lists, struct span_list *list,
                   const struct gpu_span_entry *entry);
void span_lists_deinit(struct span_lists *lists);

void span_list_sort_by_call(struct span_list *list);
void span_list_sort_by_start(struct span_list *list);

static inline const struct subject *subject_of(const struct span_lists *lists, struct span span)
{
    return (const struct subject *)lists->numbered_subjects.data + span.subject;
}

static inline uint64_t duration_of(const struct span_lists *lists, struct span span)
{
    return subject_of(lists, span)->high_duration << DURATION_BITS | span.low_duration;
}

static inline int64_t end_of(const struct span_lists *lists, struct span span)
{
    return (int64_t)((uint64_t)span.start + duration_of(lists, span));
}

static inline uint16_t device_in(uint64_t word)
{
    return (uint16_t)(word >> 32);
}

static inline bool is_from_events(uint64_t word)
{
    return word >> 48 == SPAN_FROM_EVENTS;
}

#endif
