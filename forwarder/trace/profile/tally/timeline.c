/* Goes through all threads' spans in the order of their starts. */
#include "forwarder/trace/profile/tally/tally.h"

enum { MIN_GAP_NS = 1000000, DEVICES = 1 << 16 };

struct device {
    bool has_begun;
    int64_t busy_until;
};

/* What is left of a thread's. */
struct remaining {
    const struct span *next;
    const struct span *end;
};

static void add_span(const struct span_lists *lists, struct span span, struct device *devices,
                     struct steady_state *steady)
{
    struct device *device = &devices[device_in(subject_of(lists, span)->word)];
    int64_t busy_until = device->has_begun ? device->busy_until : span.start;
    int64_t end = end_of(lists, span);
    if (end < busy_until) {
        return;
    }
    *device = (struct device){true, end};
    uint64_t gap = span.start > busy_until ? (uint64_t)span.start - (uint64_t)busy_until : 0;
    struct site *site = span.repeated_site;
    if (site) {
        steady->idle_ns += gap;
        steady->busy_ns += (uint64_t)end - (uint64_t)busy_until - gap;
        site->idle_gaps.count += gap >= MIN_GAP_NS;
        site->idle_gaps.nanoseconds += gap >= MIN_GAP_NS ? gap : 0;
    }
}

/* The threads form a heap, with the earliest span at its top. */
static void sift_down(struct remaining *heap, size_t count, size_t place)
{
    for (size_t child; (child = (2 * place) + 1) < count; place = child) {
        child += child + 1 < count && heap[child + 1].next->start < heap[child].next->start;
        struct remaining parent = heap[place];
        if (parent.next->start <= heap[child].next->start) {
            return;
        }
        heap[place] = heap[child];
        heap[child] = parent;
    }
}

static void add_all(const struct span_lists *lists, struct remaining *heap, size_t count,
                    struct device *devices, struct steady_state *steady)
{
    for (size_t place = count; place-- > 0;) {
        sift_down(heap, count, place);
    }
    while (count > 0) {
        struct span span = *heap->next++;
        if (span.has_call) {
            add_span(lists, span, devices, steady);
        }
        if (heap->next == heap->end) {
            *heap = heap[--count];
        }
        sift_down(heap, count, 0);
    }
}

bool cupatch_tally_timeline(struct tally *tally, struct steady_state *steady)
{
    SCOPED_BUFFER(threads);
    for (struct span_list *list = tally->spans.first; list; list = list->next) {
        span_list_sort_by_start(list);
        if (list->count > 0 &&
            !buffer_append(&threads, &(struct remaining){list->spans, list->spans + list->count},
                           sizeof(struct remaining))) {
            return false;
        }
    }
    struct device *devices = calloc(DEVICES, sizeof(*devices));
    if (!devices) {
        return false;
    }
    add_all(&tally->spans, (struct remaining *)threads.data,
            threads.size / sizeof(struct remaining), devices, steady);
    free(devices);
    return true;
}
