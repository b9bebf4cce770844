#include "forwarder/cupti/gpu_activity.h"

#include "common/after_fork.h"
#include "common/caller_state.h"
#include "common/clock.h"
#include "common/util.h"
#include "forwarder/api/functions.h"
#include "forwarder/cupti/cupti_library.h"

#include <stdatomic.h>
#include <stdio.h>

/* The work may be waiting for something that the program will never do. */
#define MAX_FINISH_TIME SECOND

/* CUPTI delivers a buffer only when all of its work is over, so a large one would come late. */
enum { BUFFER_BYTES = 256 << 10, MAX_CALLBACK_ID = 4096 };

static const int KINDS[] = {KIND_KERNEL, KIND_COPY, KIND_FILL, KIND_PEER_COPY};

static struct {
    /* For flushing and stopping. CUPTI's callbacks never take it. */
    pthread_mutex_t lock;
    atomic_bool is_on;
    void *subscriber;
    atomic_uint buffers_out;
    void (*on_delivery)(void);
    /* From now_ns to CUPTI's clock, when it stopped. The next client may give it another. */
    int64_t last_clock_offset;
} activity = {.lock = PTHREAD_MUTEX_INITIALIZER};

static THREAD_LOCAL struct work_label threads_label;

static void reset_in_child(void)
{
    activity.is_on = false;
    activity.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    threads_label.thread = 0;
}
AFTER_FORK_IN_CHILD(reset_in_child);

static HOT void observe_call(void *user, int domain, uint32_t id, const struct api_callback *call)
{
    (void)user, (void)id;
    if (domain == DRIVER_DOMAIN && call->site == ON_ENTRY && threads_label.thread) {
        work_labels_add(call->correlation, threads_label);
    }
}

static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
    activity.buffers_out += *buffer != NULL;
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    (void)size;
    struct activity *record = NULL;
    while (used > 0 && cupti.ActivityGetNextRecord(buffer, used, &record) == 0) {
        work_records_add(record);
    }
    size_t dropped = 0;
    cupti.ActivityGetNumDroppedRecords(context, stream, &dropped);
    work_records_count_lost(dropped);
    activity.buffers_out -= buffer != NULL;
    free(buffer);
    if (activity.on_delivery) {
        activity.on_delivery();
    }
}

/* It only polls. A wait of the driver's could last for ever, or break a capture. */
static void flush_all(void)
{
    int64_t deadline = now_ns() + MAX_FINISH_TIME;
    while (cupti.ActivityFlushAll(0) == 0 && activity.buffers_out > 0 && now_ns() < deadline) {
        sleep_ns(MILLISECOND);
    }
    cupti.ActivityFlushAll(FORCED_FLUSH);
}

static int64_t read_clock(void)
{
    uint64_t time = 0;
    if (!activity.is_on) {
        return now_ns() + activity.last_clock_offset;
    }
    cupti.GetTimestamp(&time);
    return (int64_t)time;
}

static void unsubscribe(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(KINDS); i++) {
        cupti.ActivityDisable(KINDS[i]);
    }
    /* The next client must not be handed a buffer of ours. */
    flush_all();
    cupti.Unsubscribe(activity.subscriber);
}

static void make_way(void)
{
    SCOPED_CALLER_STATE;
    SCOPED_LOCK(&activity.lock);
    if (activity.is_on) {
        activity.last_clock_offset = read_clock() - now_ns();
        activity.is_on = false;
        flush_all();
        unsubscribe();
    }
}

static bool may_start_work(const char *name)
{
    uint32_t function = function_described(name);
    return function != FUNCTION_NONE && (function_table[function].category == CATEGORY_LAUNCH ||
                                         function_table[function].category == CATEGORY_COPY);
}

static int enable_records(void)
{
    int result = cupti.ActivityRegisterCallbacks(give_buffer, take_buffer);
    for (uint32_t id = 1; result == 0 && id < MAX_CALLBACK_ID; id++) {
        const char *name = NULL;
        if (cupti.GetCallbackName(DRIVER_DOMAIN, id, &name) == 0 && name && may_start_work(name)) {
            /* It may refuse an obsolete function. Any work of that one's is counted as lost. */
            cupti.EnableCallback(true, activity.subscriber, DRIVER_DOMAIN, id);
        }
    }
    for (size_t i = 0; result == 0 && i < ARRAY_LENGTH(KINDS); i++) {
        result = cupti.ActivityEnable(KINDS[i]);
    }
    return result;
}

static void subscribe(char *reason, size_t size)
{
    SCOPED_LOCK(&activity.lock);
    int result = cupti.Subscribe(&activity.subscriber, observe_call, NULL);
    bool has_subscribed = result == 0;
    result = has_subscribed ? enable_records() : result;
    if (has_subscribed && result != 0) {
        unsubscribe();
    }
    activity.is_on = result == 0;
    if (result == ALREADY_SUBSCRIBED) {
        snprintf(reason, size, "the program, or another tool, is using CUPTI");
    } else if (result != 0) {
        const char *text = "an unknown error";
        cupti.GetResultString(result, &text);
        snprintf(reason, size, "CUPTI did not start (%s)", text);
    }
}

void gpu_activity_watch_deliveries(void (*on_delivery)(void))
{
    activity.on_delivery = on_delivery;
}

CUresult gpu_activity_start(int driver_version, char *reason, size_t size)
{
    static atomic_flag has_been_asked = ATOMIC_FLAG_INIT;
    snprintf(reason, size, "%s", "");
    if (atomic_flag_test_and_set(&has_been_asked)) {
        snprintf(reason, size, "CUPTI cannot be started twice");
    } else if (cupti_library_load(driver_version, reason, size)) {
        work_records_init();
        if (!work_labels_init()) {
            snprintf(reason, size, "there is no memory for CUPTI's records");
        } else if (cupti_library_watch(make_way)) {
            subscribe(reason, size);
        } else {
            snprintf(reason, size, "the program could not have had CUPTI back");
        }
    }
    return CUDA_SUCCESS;
}

HOT CUresult gpu_activity_label(uint32_t thread, uint64_t call_start, uint64_t stream)
{
    threads_label = (struct work_label){(int64_t)call_start, stream, thread, 0};
    return CUDA_SUCCESS;
}

CUresult gpu_activity_take(int effort, char *bytes, size_t size, char *state, size_t state_size)
{
    SCOPED_LOCK(&activity.lock);
    struct activity_state found = {.began_at = read_clock(), .has_stopped = !activity.is_on};
    if (activity.is_on && effort == TAKE_FINISHED) {
        cupti.ActivityFlushAll(0);
    } else if (activity.is_on && effort == TAKE_ALL) {
        flush_all();
    }
    found.taken = work_records_take(bytes, size);
    found.ended_at = read_clock();
    memcpy(state, &found, smaller(state_size, sizeof(found)));
    return CUDA_SUCCESS;
}

HOT bool gpu_activity_has_stopped(void)
{
    return !activity.is_on;
}
