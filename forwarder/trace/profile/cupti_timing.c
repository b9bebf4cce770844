#include "forwarder/trace/profile/cupti_timing.h"

#include "common/after_fork.h"
#include "common/buffer.h"
#include "common/clock.h"
#include "common/quick_clock.h"
#include "forwarder/core/backend.h"
#include "forwarder/cupti/gpu_activity.h"
#include "forwarder/trace/profile/unseen_calls.h"
#include "forwarder/trace/profile_format.h"
#include "forwarder/trace/trace_writer.h"

#include <sys/syscall.h>

/* The GPU is idle while spans are collected after a wait. So between these limits, the next time is
 * put off until this one has cost a quarter of a percent. */
#define MIN_PAUSE (100 * MILLISECOND)
#define MAX_PAUSE (2 * SECOND)

enum {
    PAUSE_FACTOR = 400,
    /* For a program that never waits, and for a quiet thread's buffer beside a busy one's. */
    MAX_UNCOLLECTED_CALLS = 1 << 15,
    MIN_REQUEST_BYTES = 16 << 10,
    MAX_REQUEST_BYTES = 4 << 20,
    CLOCK_SAMPLES = 3,
    MAX_REASON_BYTES = 512,
};

enum stage { UNTRIED, STARTING, ON, OFF };

static struct {
    _Atomic enum stage stage;
    /* NULL with the local driver. */
    __typeof__(cupatchLabelWork) *label_in_worker;
    __typeof__(cupatchTakeTimes) *take;
    atomic_uint uncollected_calls;
    atomic_bool has_unfinished_work;
    _Atomic int64_t next_collection;
    /* Whether CUPTI has handed a full buffer over since a collection was last due. */
    atomic_bool has_had_delivery;
    /* For the rest. */
    pthread_mutex_t lock;
    /* Add it to a time of CUPTI's. */
    int64_t clock_offset;
    size_t request_size;
    /* The start of a record whose end has not come yet. */
    struct buffer received;
} timing = {.lock = PTHREAD_MUTEX_INITIALIZER};

static THREAD_LOCAL uint32_t thread_id;

/* CUPTI's threads are gone, and so is the worker. */
static void reset_in_child(void)
{
    timing.stage = timing.stage == UNTRIED ? UNTRIED : OFF;
    thread_id = 0;
}
AFTER_FORK_IN_CHILD(reset_in_child);

static int64_t within(int64_t value, int64_t low, int64_t high)
{
    value = value > high ? high : value;
    return value < low ? low : value;
}

static void give_up(const char *reason)
{
    writer_entry(ENTRY_WHY_EVENTS, 0, reason, strlen(reason) + 1);
    timing.stage = OFF;
}

struct offset_bounds {
    int64_t low;
    int64_t high;
};

static bool request(enum taking_effort effort, size_t size, struct activity_state *state,
                    struct offset_bounds *bounds)
{
    char *room = buffer_extend(&timing.received, size);
    if (!room) {
        return false;
    }
    /* The room travels to a worker too. */
    memset(room, 0, size);
    *state = (struct activity_state){0};
    int64_t sent_at = now_ns();
    bool is_answered =
        timing.take((int)effort, room, size, (char *)state, sizeof(*state)) == CUDA_SUCCESS;
    *bounds = (struct offset_bounds){sent_at - state->began_at, now_ns() - state->ended_at};
    timing.received.size -= size - (is_answered ? smaller(state->taken.size, size) : 0);
    return is_answered;
}

static void add_span(struct buffer *spans, const struct work_record *record)
{
    static const uint16_t sources[] = {
        [WORK_KERNEL] = SPAN_OF_KERNEL, [WORK_COPY] = SPAN_OF_COPY, [WORK_FILL] = SPAN_OF_FILL};
    struct {
        struct trace_name header;
        struct gpu_span_entry span;
    } entry = {{sizeof(entry) / TRACE_WORD_BYTES, ENTRY_GPU_SPAN, record->label.thread},
               {.call_start = record->label.call_start,
                .start = record->start + timing.clock_offset,
                .end = record->end + timing.clock_offset,
                .stream = record->label.stream,
                .kernel = record->name ? FIRST_SPAN_NAME + record->name : 0,
                .device = (uint16_t)record->device,
                .source = sources[record->kind]}};
    buffer_append(spans, &entry, sizeof(entry));
}

static void write_received(uint64_t lost)
{
    SCOPED_BUFFER(spans);
    char *next = timing.received.data;
    size_t left = timing.received.size;
    struct work_record record;
    while (left >= sizeof(record)) {
        memcpy(&record, next, sizeof(record));
        size_t size = sizeof(record) + record.text_size;
        if (size > left) {
            break;
        }
        if (record.kind == WORK_NAME && record.text_size > 0) {
            next[size - 1] = '\0';
            writer_name(NAME_OF_KERNEL, FIRST_SPAN_NAME + record.name, next + sizeof(record));
        } else if (record.kind < WORK_NAME) {
            add_span(&spans, &record);
        }
        next += size;
        left -= size;
    }
    writer_entries(spans.data, spans.size);
    memmove(timing.received.data, next, left);
    timing.received.size = left;
    if (lost > 0) {
        writer_entry(ENTRY_LOST_RECORDS, 0, &lost, sizeof(lost));
    }
}

/* A busy program fills CUPTI's buffers, and CUPTI's own thread then hands them over. To write their
 * spans there costs the program no time, and leaves its caches alone. */
static void write_delivered(void)
{
    /* Whoever has the lock may be waiting for this thread. The records keep until the next time. */
    if (timing.stage != ON || pthread_mutex_trylock(&timing.lock) != 0) {
        return;
    }
    for (uint64_t size = MIN_REQUEST_BYTES; size > 0;) {
        char *room = buffer_extend(&timing.received, size);
        if (!room) {
            break;
        }
        struct taken_records taken = work_records_take(room, size);
        timing.received.size -= size - taken.size;
        write_received(taken.lost);
        size = smaller(taken.size_left, MAX_REQUEST_BYTES);
    }
    timing.has_had_delivery = true;
    pthread_mutex_unlock(&timing.lock);
}

static void collect(enum taking_effort effort)
{
    SCOPED_LOCK(&timing.lock);
    int64_t began_at = now_ns();
    timing.uncollected_calls = 0;
    struct activity_state state = {0};
    struct offset_bounds bounds;
    size_t total = 0;
    for (size_t size = timing.request_size;
         timing.stage == ON && size > 0 && request(effort, size, &state, &bounds);
         size = smaller(state.taken.size_left, MAX_REQUEST_BYTES)) {
        timing.clock_offset = within(timing.clock_offset, bounds.low, bounds.high);
        write_received(state.taken.lost);
        total += state.taken.size;
        effort = TAKE_DELIVERED;
    }
    if (state.has_stopped) {
        give_up("the program took CUPTI for a profiler of its own");
    }
    timing.request_size = smaller(MIN_REQUEST_BYTES + total + (total / 2), MAX_REQUEST_BYTES);
    int64_t now = now_ns();
    timing.next_collection = now + within(PAUSE_FACTOR * (now - began_at), MIN_PAUSE, MAX_PAUSE);
}

/* Takes the middle of the narrowest bounds. */
static bool compare_clocks(void)
{
    int64_t narrowest = INT64_MAX;
    for (int i = 0; i < CLOCK_SAMPLES; i++) {
        struct activity_state state;
        struct offset_bounds bounds;
        if (request(TAKE_DELIVERED, 1, &state, &bounds) && bounds.high - bounds.low < narrowest) {
            narrowest = bounds.high - bounds.low;
            timing.clock_offset = bounds.low + (narrowest / 2);
        }
    }
    return narrowest < INT64_MAX;
}

static void start(const struct route *route)
{
    writer_open(route);
    const char *choice = setting("CUPATCH_CUPTI");
    if (choice && same_text(choice, "0")) {
        give_up("CUPTI was switched off");
        return;
    }
    const struct backend *worker = backend_of(route);
    __typeof__(cupatchStartTiming) *start_activity =
        worker ? worker->entries[FUNCTION_cupatchStartTiming] : (void *)gpu_activity_start;
    timing.label_in_worker = worker ? worker->entries[FUNCTION_cupatchLabelWork] : NULL;
    timing.take = worker ? worker->entries[FUNCTION_cupatchTakeTimes] : (void *)gpu_activity_take;
    timing.request_size = MIN_REQUEST_BYTES;
    buffer_init(&timing.received);
    gpu_activity_watch_deliveries(write_delivered);

    int version = 0;
    DRIVER_CALL(cuDriverGetVersion, &version);
    char text[MAX_REASON_BYTES] = "";
    char *reason = stpcpy(text, worker ? "on the server, " : "");
    size_t room = sizeof(text) - (size_t)(reason - text) - 1;
    if (start_activity(version, reason, room) == CUDA_SUCCESS && *reason) {
        give_up(text);
    } else if (!compare_clocks()) {
        give_up("the server could not be asked for CUPTI's records");
    } else {
        timing.stage = ON;
    }
}

HOT bool cupti_timing_is_running(void)
{
    return timing.stage == ON && (UNLIKELY(timing.label_in_worker) || !gpu_activity_has_stopped());
}

bool cupti_timing_is_on(const struct route *route)
{
    /* Other threads use events meanwhile. One that waited might be holding the loader's lock. */
    if (timing.stage == UNTRIED &&
        atomic_compare_exchange_strong(&timing.stage, &(enum stage){UNTRIED}, STARTING)) {
        start(route);
    }
    if (timing.stage == ON && !cupti_timing_is_running()) {
        collect(TAKE_DELIVERED);
    }
    return timing.stage == ON;
}

HOT int64_t cupti_timing_begin(CUstream stream)
{
    if (UNLIKELY(!thread_id)) {
        thread_id = (uint32_t)syscall(SYS_gettid);
    }
    int64_t call_start = quick_clock_ns();
    if (UNLIKELY(timing.label_in_worker)) {
        timing.label_in_worker(thread_id, (uint64_t)call_start, (uintptr_t)stream);
    } else {
        gpu_activity_label(thread_id, (uint64_t)call_start, (uintptr_t)stream);
    }
    return call_start;
}

HOT bool cupti_timing_end(void)
{
    /* It would cost another message in a worker, where the next work has a label of its own. */
    if (!timing.label_in_worker) {
        gpu_activity_label(0, 0, 0);
    }
    if (UNLIKELY(!timing.has_unfinished_work)) {
        timing.has_unfinished_work = true;
    }
    /* Threads may lose each other's counts, which only puts the collection off. */
    unsigned int calls = timing.uncollected_calls + 1;
    atomic_store_explicit(&timing.uncollected_calls, calls, memory_order_relaxed);
    return calls >= MAX_UNCOLLECTED_CALLS;
}

/* A program that fills buffers will soon fill the next, even if it has just had a rest. */
static bool is_time_to_collect(void)
{
    int64_t now = now_ns();
    if (now >= timing.next_collection && atomic_exchange(&timing.has_had_delivery, false)) {
        timing.next_collection = now + MIN_PAUSE;
    }
    return now >= timing.next_collection;
}

void cupti_timing_collect(void)
{
    if (timing.stage == ON && timing.has_unfinished_work &&
        (timing.uncollected_calls >= MAX_UNCOLLECTED_CALLS || is_time_to_collect())) {
        collect(TAKE_FINISHED);
    }
}

void cupti_timing_finish(void)
{
    if (timing.stage == ON && atomic_exchange(&timing.has_unfinished_work, false)) {
        collect(TAKE_ALL);
    }
}
