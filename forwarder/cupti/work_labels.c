#include "forwarder/cupti/work_labels.h"

#include "common/util.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { MAX_CALLS = 1 << 17, PREFETCHED_CALLS = 4 };

struct labelled_call {
    uint32_t correlation;
    struct work_label label;
};

static struct {
    atomic_bool is_locked;
    /* A ring of the latest calls, in the order of their numbers. */
    struct labelled_call *ring;
    size_t count;
    size_t last_found;
} calls;

static void lock(void)
{
    while (UNLIKELY(atomic_exchange_explicit(&calls.is_locked, true, memory_order_acquire))) {
        sched_yield();
    }
}

static void unlock(void)
{
    atomic_store_explicit(&calls.is_locked, false, memory_order_release);
}

bool work_labels_init(void)
{
    void *ring = mmap(NULL, MAX_CALLS * sizeof(*calls.ring), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    calls.ring = ring == MAP_FAILED ? NULL : ring;
    return calls.ring != NULL;
}

static struct labelled_call *call_at(size_t index)
{
    return &calls.ring[index % MAX_CALLS];
}

static size_t oldest_call(void)
{
    return calls.count - smaller(calls.count, MAX_CALLS);
}

/* The numbers wrap round. */
static bool is_after(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) > 0;
}

HOT void work_labels_add(uint32_t correlation, struct work_label label)
{
    lock();
    /* Another thread's later call may have got here first. */
    size_t place = calls.count++;
    for (;
         UNLIKELY(place > oldest_call() && is_after(call_at(place - 1)->correlation, correlation));
         place--) {
        *call_at(place) = *call_at(place - 1);
    }
    *call_at(place) = (struct labelled_call){correlation, label};
    __builtin_prefetch(call_at(calls.count + PREFETCHED_CALLS), 1);
    unlock();
}

static bool is_at(size_t index, uint32_t correlation)
{
    return index >= oldest_call() && index < calls.count &&
           call_at(index)->correlation == correlation;
}

static size_t search(uint32_t correlation)
{
    size_t low = oldest_call();
    for (size_t high = calls.count; low < high;) {
        size_t middle = low + ((high - low) / 2);
        if (is_after(correlation, call_at(middle)->correlation)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

struct work_label work_labels_find(uint32_t correlation)
{
    lock();
    /* Records mostly come in the order of their calls, and a graph has many. */
    size_t index = calls.last_found + !is_at(calls.last_found, correlation);
    index = is_at(index, correlation) ? index : search(correlation);
    calls.last_found = index;
    struct work_label label =
        is_at(index, correlation) ? call_at(index)->label : (struct work_label){0};
    unlock();
    return label;
}
