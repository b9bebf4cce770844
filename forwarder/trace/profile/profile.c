#include "forwarder/trace/profile/profile.h"

#include "common/caller_state.h"
#include "common/quick_clock.h"
#include "forwarder/api/facts.h"
#include "forwarder/codec/calls.h"
#include "forwarder/core/backend.h"
#include "forwarder/core/signal_handlers.h"
#include "forwarder/core/thread_stack.h"
#include "forwarder/trace/kernel_names.h"
#include "forwarder/trace/profile/call_sites.h"
#include "forwarder/trace/profile/cupti_timing.h"
#include "forwarder/trace/profile/event_timing.h"
#include "forwarder/trace/profile/unseen_calls.h"
#include "forwarder/trace/trace.h"
#include "forwarder/trace/trace_writer.h"

#include <sys/syscall.h>

struct profiled_call {
    const void *arguments;
    struct trace_context context;
    CUstream stream;
    /* With CUPTI, and without. */
    bool is_labelled;
    struct timed_work work;
    int64_t start;
    uint32_t round_trips;
    CUresult result;
};

bool profile_is_on;

/* What the tables say of each function, in one byte, since every call of a profile reads it. */
enum trait { STARTS_WORK = 1, HAS_CONTEXT = 2, ENDS_CONTEXT = 4, FINISHES_WORK = 8 };
static uint8_t traits[DESCRIBED_FUNCTION_COUNT];

static bool wants_native_frames;
/* Until it is set, the driver need not be asked whether a launch is being captured. */
static atomic_bool may_have_captured;
/* A call that comes meanwhile is a signal handler's (core/signal_handlers.h), and is only traced.
 */
static THREAD_LOCAL bool is_in_profiler;

static uint8_t traits_of(uint32_t function)
{
    const struct function_facts *facts = &function_facts[function];
    enum function_category category = function_table[function].category;
    unsigned int effects = call_table[function].effects;
    bool starts_work = category == CATEGORY_COPY || tap_table[function].kernel_offset >= 0 ||
                       effects & EFFECT_RUNS_GRAPH;
    bool is_wait = category == CATEGORY_SYNC && !(effects & EFFECT_POLLS);
    bool has_context =
        starts_work || is_wait || facts->frees.kind != MEMORY_NONE ||
        (facts->allocates.kind != MEMORY_NONE && facts->allocates.kind != MEMORY_GLOBAL);
    return (starts_work ? STARTS_WORK : 0) | (has_context ? HAS_CONTEXT : 0) |
           (effects & EFFECT_ENDS_CONTEXT ? ENDS_CONTEXT : 0) |
           (effects & EFFECT_SHOWS_DEVICE_WRITES ? FINISHES_WORK : 0);
}

void profile_init(bool has_native_frames)
{
    for (uint32_t function = 0; function < DESCRIBED_FUNCTION_COUNT; function++) {
        traits[function] = traits_of(function);
    }
    wants_native_frames = has_native_frames;
    writer_make_profile();
    profile_is_on = true;
}

void profile_note_first_call(uint32_t function)
{
    if (function >= DESCRIBED_FUNCTION_COUNT ||
        call_table[function].effects & EFFECT_BEGINS_CAPTURE) {
        may_have_captured = true;
    }
}

void profile_leave_out_context_queries(void)
{
    for (uint32_t function = 0; function < DESCRIBED_FUNCTION_COUNT; function++) {
        if (function_table[function].category == CATEGORY_CONTEXT &&
            call_table[function].effects & (EFFECT_FREQUENT_QUERY | EFFECT_POLLS)) {
            trace_leave_out(function);
        }
    }
}

static bool is_interrupted(void)
{
    return is_in_profiler || backend_is_in_call || writer_is_interrupted();
}

static __attribute__((noinline)) void run_guarded(stack_work *work, const struct route *route,
                                                  struct profiled_call *call)
{
    SCOPED_CALLER_STATE;
    mark_for_handlers(&is_in_profiler, true);
    backend_is_in_own_call = true;
    with_stack_room(work, route, call);
    backend_is_in_own_call = false;
    mark_for_handlers(&is_in_profiler, false);
}

static int finish_timing(const void *route, void *call)
{
    (void)route, (void)call;
    cupti_timing_finish();
    event_timing_finish();
    return 0;
}

static void finish_at_exit(void)
{
    if (!is_interrupted()) {
        run_guarded(finish_timing, NULL, NULL);
    }
}

/* True if CUPTI is to time it. Otherwise this begins its events, unless it is being captured. */
static bool ask_how_to_time(const struct route *route, struct profiled_call *call)
{
    static atomic_flag watches_exit = ATOMIC_FLAG_INIT;
    CUstreamCaptureStatus status;
    unseen_calls_follow(route);
    bool can_be_timed = DRIVER_CALL(cuStreamIsCapturing, call->stream, &status) == CUDA_SUCCESS;
    /* Before any graph is made, so that CUPTI knows them all. */
    bool has_cupti = can_be_timed && cupti_timing_is_on(route);
    if (can_be_timed && status != CU_STREAM_CAPTURE_STATUS_NONE) {
        return false;
    }
    call->context.flags |= CONTEXT_STARTS_WORK;
    if (can_be_timed && !has_cupti) {
        event_timing_begin(&call->work, call->stream);
    }
    /* Only now, so that it runs before the handlers with which CUPTI and the driver shut down. */
    if (can_be_timed && !atomic_flag_test_and_set(&watches_exit)) {
        atexit(finish_at_exit);
    }
    return has_cupti;
}

static bool all_work_is_labelled(void)
{
    return !may_have_captured && cupti_timing_is_running();
}

static int before_call(const void *subject, void *argument)
{
    const struct route *route = subject;
    struct profiled_call *call = argument;
    bool is_work = traits[route->function] & STARTS_WORK;
    call->context = call_site_of_thread(route, is_work, wants_native_frames);
    call->stream = is_work ? profile_stream_of(route->function, call->arguments) : NULL;
    call->is_labelled = is_work && (all_work_is_labelled() || ask_how_to_time(route, call));
    call->context.flags |= call->is_labelled ? CONTEXT_STARTS_WORK : 0;
    call->start = call->is_labelled ? cupti_timing_begin(call->stream) : quick_clock_ns();
    return 0;
}

static int after_call(const void *subject, void *argument)
{
    const struct route *route = subject;
    struct profiled_call *call = argument;
    CUfunction kernel = tap_kernel_of(route->function, call->arguments);
    event_timing_end(&call->work, call->result == CUDA_SUCCESS, call->start, kernel);
    cupti_timing_collect();
    if (traits[route->function] & FINISHES_WORK) {
        event_timing_collect();
    }
    return 0;
}

/* Any call may cost some, so most get their stack only now. */
static int note_round_trips(const void *subject, void *argument)
{
    const struct route *route = subject;
    const struct profiled_call *call = argument;
    struct round_trips_entry entry = {call->start, quick_clock_ns() - call->start,
                                      call->context.stack, (uint16_t)route->function,
                                      (uint16_t)smaller(call->round_trips, UINT16_MAX)};
    if (!(traits[route->function] & HAS_CONTEXT)) {
        entry.stack = call_site_of_thread(route, false, wants_native_frames).stack;
    }
    writer_entry(ENTRY_ROUND_TRIPS, (uint32_t)syscall(SYS_gettid), &entry, sizeof(entry));
    return 0;
}

CUresult profile_call(const struct route *route, void *arguments, next_tap *next)
{
    if (is_interrupted()) {
        return trace_call(route, arguments, next);
    }
    if (traits[route->function] & ENDS_CONTEXT) {
        run_guarded(finish_timing, route, NULL);
    }
    bool is_in_context = traits[route->function] & HAS_CONTEXT;
    if (!(is_in_context || backend_of(route)) || !trace_wants(route->function)) {
        return trace_call(route, arguments, next);
    }
    struct profiled_call call = {.arguments = arguments};
    if (is_in_context) {
        run_guarded(before_call, route, &call);
    } else {
        call.start = quick_clock_ns();
    }
    uint32_t earlier_round_trips = backend_round_trips;
    call.result = trace_call_in_context(route, arguments, next,
                                        is_in_context ? &call.context : NULL, call.start);
    call.round_trips = backend_round_trips - earlier_round_trips;
    if (call.round_trips > 0) {
        /* So that those of a callback's calls are not counted again for the call around them. */
        backend_round_trips = earlier_round_trips;
        run_guarded(note_round_trips, route, &call);
    }
    bool has_many_uncollected = call.is_labelled && cupti_timing_end();
    if (has_many_uncollected || call.work.context ||
        (is_in_context && traits[route->function] & FINISHES_WORK)) {
        run_guarded(after_call, route, &call);
    }
    return call.result;
}

HOT bool profile_find_launch(CUfunction kernel, struct known_launch *known)
{
    known->kernel_name = kernel_name_if_written(kernel);
    if (UNLIKELY(!known->kernel_name || wants_native_frames || is_interrupted() ||
                 !all_work_is_labelled() || !call_site_find_known(&known->context))) {
        return false;
    }
    known->context.flags |= CONTEXT_STARTS_WORK;
    return true;
}

HOT int64_t profile_begin_launch(CUstream stream)
{
    return cupti_timing_begin(stream);
}

static int collect_times(const void *route, void *call)
{
    (void)route, (void)call;
    cupti_timing_collect();
    return 0;
}

HOT void profile_end_launch(void)
{
    if (UNLIKELY(cupti_timing_end())) {
        run_guarded(collect_times, NULL, NULL);
    }
}
