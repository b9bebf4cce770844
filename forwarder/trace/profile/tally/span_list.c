#include "forwarder/trace/profile/tally/span_list.h"

#include <search.h>

enum { MAX_SUBJECTS = 1 << (63 - DURATION_BITS), SORTED_AT_ONCE = 1 << 16 };

static int by_thread(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint32_t));
}

struct span_list *span_list_of(struct span_lists *lists, uint32_t thread)
{
    struct span_list wanted = {.thread = thread};
    struct span_list *list =
        tree_find_or_add(&lists->by_thread, &wanted, sizeof(wanted), by_thread);
    if (list && !list->is_chained) {
        list->is_chained = true;
        list->next = lists->first;
        lists->first = list;
    }
    return list;
}

static int by_subject(const void *a, const void *b)
{
    return memcmp(a, b, offsetof(struct subject, number));
}

static const struct subject *subject_for(struct span_lists *lists, uint64_t word, uint64_t duration)
{
    size_t count = lists->numbered_subjects.size / sizeof(struct subject);
    struct subject wanted = {word, duration >> DURATION_BITS, (uint32_t)count};
    const struct subject *subject =
        tree_find_or_add(&lists->subjects, &wanted, sizeof(wanted), by_subject);
    bool is_numbered =
        subject && (subject->number < count ||
                    (count < MAX_SUBJECTS &&
                     buffer_append(&lists->numbered_subjects, subject, sizeof(*subject))));
    return is_numbered ? subject : NULL;
}

bool span_list_add(struct span_lists *lists, struct span_list *list,
                   const struct gpu_span_entry *entry)
{
    if (list->count == list->capacity) {
        size_t capacity = larger(2 * list->capacity, 16);
        struct span *spans = reallocarray(list->spans, capacity, sizeof(*spans));
        if (!spans) {
            return false;
        }
        list->spans = spans;
        list->capacity = capacity;
    }
    uint64_t word = entry->kernel | (uint64_t)entry->device << 32 | (uint64_t)entry->source << 48;
    uint64_t duration = (uint64_t)entry->end - (uint64_t)entry->start;
    const struct subject *subject = subject_for(lists, word, duration);
    if (subject) {
        list->spans[list->count++] =
            (struct span){.call_start = entry->call_start,
                          .start = entry->start,
                          .low_duration = duration & (((uint64_t)1 << DURATION_BITS) - 1),
                          .subject = subject->number & (MAX_SUBJECTS - 1)};
    }
    return subject != NULL;
}

void span_lists_deinit(struct span_lists *lists)
{
    for (const struct span_list *list = lists->first; list; list = list->next) {
        free(list->spans);
    }
    tdestroy(lists->by_thread, free);
    tdestroy(lists->subjects, free);
    buffer_deinit(&lists->numbered_subjects);
}

typedef int span_order(const void *a, const void *b);

/* How many of the sorted spans may stay before this one. */
static size_t place_of(const struct span *spans, size_t count, const struct span *span,
                       span_order *compare)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = (low + count) / 2;
        if (compare(&spans[middle], span) <= 0) {
            low = middle + 1;
        } else {
            count = middle;
        }
    }
    return low;
}

/* qsort takes as much memory again. A span is seldom far from its place, so it is given only the
 * stretches that are out of order. If those add up to too much, it gets all. */
static void sort(struct span_list *list, span_order *compare)
{
    struct span *spans = list->spans;
    size_t sorted_so_far = 0;
    for (size_t start = 0; start < list->count; start += SORTED_AT_ONCE) {
        size_t end = smaller(start + SORTED_AT_ONCE, list->count);
        const struct span *least = NULL;
        for (size_t i = larger(start, 1); i < end; i++) {
            if (compare(&spans[i], &spans[i - 1]) < 0 &&
                (!least || compare(&spans[i], least) < 0)) {
                least = &spans[i];
            }
        }
        size_t first = least ? place_of(spans, start, least, compare) : end;
        sorted_so_far += end - first;
        if (sorted_so_far > 8 * list->count) {
            qsort(spans, list->count, sizeof(*spans), compare);
            return;
        }
        qsort(spans + first, end - first, sizeof(*spans), compare);
    }
}

static int by_call(const void *a, const void *b)
{
    int64_t first = ((const struct span *)a)->call_start;
    int64_t second = ((const struct span *)b)->call_start;
    return (first > second) - (first < second);
}

static int by_start(const void *a, const void *b)
{
    int64_t first = ((const struct span *)a)->start;
    int64_t second = ((const struct span *)b)->start;
    return (first > second) - (first < second);
}

void span_list_sort_by_call(struct span_list *list)
{
    if (!list->is_in_order_of_calls) {
        sort(list, by_call);
        list->is_in_order_of_calls = true;
    }
}

void span_list_sort_by_start(struct span_list *list)
{
    sort(list, by_start);
}
