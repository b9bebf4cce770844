#include "forwarder/trace/trace.h"

#include "common/after_fork.h"
#include "common/quick_clock.h"
#include "forwarder/api/functions.h"
#include "forwarder/core/client_lock.h"
#include "forwarder/trace/kernel_names.h"
#include "forwarder/trace/trace_writer.h"

atomic_bool trace_enabled;

static struct {
    bool keeps_only_failures;
    bool is_for_this_process_only;
    /* CUPATCH_TRACE_ONLY's list, and whether it is of the functions to leave out. */
    bool is_listed[MAX_FUNCTIONS];
    bool wants_unlisted;
    /* For functions that the schema lacks: whether the trace has the name. */
    atomic_bool is_named[MAX_FUNCTIONS];
} tracer;

static void read_list(const char *only)
{
    memset(tracer.is_listed, 0, sizeof(tracer.is_listed));
    tracer.wants_unlisted = !only || *only == '!';
    for (const char *next = only ? only + tracer.wants_unlisted : ""; *next; next += *next == ',') {
        char name[128] = "";
        size_t length = strcspn(next, ",");
        memcpy(name, next, smaller(length, sizeof(name) - 1));
        next += length;
        uint32_t function = function_described(name);
        if (function == FUNCTION_NONE) {
            warn("CUPATCH_TRACE_ONLY names %s, which is no driver function. It takes exported "
                 "names.",
                 name);
        } else {
            tracer.is_listed[function] = true;
        }
    }
}

void trace_start(const char *pattern, const char *only, bool only_failures, bool is_exact)
{
    read_list(only);
    tracer.keeps_only_failures = only_failures;
    tracer.is_for_this_process_only = is_exact;
    memset((void *)tracer.is_named, 0, sizeof(tracer.is_named));
    trace_enabled = writer_init(pattern, is_exact);
}

void trace_stop(void)
{
    trace_enabled = false;
    writer_close();
}

static void reset_in_child(void)
{
    memset((void *)tracer.is_named, 0, sizeof(tracer.is_named));
    trace_enabled = trace_enabled && !tracer.is_for_this_process_only;
}
AFTER_FORK_IN_CHILD(reset_in_child);

bool trace_wants(uint32_t function)
{
    return trace_is_on() && tracer.is_listed[function] != tracer.wants_unlisted;
}

void trace_leave_out(uint32_t function)
{
    tracer.is_listed[function] = tracer.wants_unlisted;
}

bool trace_keeps_successes(void)
{
    return !tracer.keeps_only_failures;
}

static char *write_arguments(struct traced_call *call, const struct tap_description *description,
                             const struct trace_context *context)
{
    char *next = (char *)(call->record + 1);
    if (description->kernel_offset >= 0) {
        CUfunction kernel = tap_kernel_of(call->route->function, call->arguments);
        bool is_current;
        *(uint64_t *)next = kernel_name_before_launch(kernel, &is_current);
        call->unchecked_kernel = is_current ? NULL : kernel;
        next += sizeof(uint64_t);
    }
    if (context) {
        next = mempcpy(next, context, sizeof(*context));
    }
    memcpy(next, call->arguments, description->arguments_size);
    /* From here on the record's copy is used, since hooks may change the original. */
    call->arguments = next;
    next += description->arguments_size;
    return description->capture_inputs ? description->capture_inputs(next, call->arguments) : next;
}

static inline bool begin_record(struct traced_call *call, const struct route *route,
                                const void *arguments, const struct trace_context *context,
                                int64_t start)
{
    uint32_t function = route->function;
    if (!trace_wants(function)) {
        return false;
    }
    /* Two more words: one for a kernel's name, and one to round up. */
    size_t room = sizeof(struct trace_record) + ((size_t)2 * TRACE_WORD_BYTES);
    room += context ? sizeof(*context) : 0;
    size_t captures = arguments ? tap_table[function].captures : 0;
    room += (arguments ? tap_table[function].arguments_size : 0) + (captures * MAX_CAPTURE_BYTES);
    *call = (struct traced_call){route, arguments, writer_reserve(route, room), NULL, NULL};
    struct trace_record *record = call->record;
    if (!record) {
        return false;
    }
    if (function >= DESCRIBED_FUNCTION_COUNT && !tracer.is_named[function]) {
        writer_name(NAME_OF_FUNCTION, function, route->name);
        tracer.is_named[function] = true;
    }
    call->outputs =
        arguments ? write_arguments(call, &tap_table[function], context) : (char *)(record + 1);
    record->function = (uint16_t)(function | (context ? RECORD_HAS_CONTEXT : 0));
    record->start = start ? start : quick_clock_ns();
    /* The record takes all its room for now, so that a callback's calls are put after that. */
    __atomic_store_n(&record->words, (uint16_t)(room / TRACE_WORD_BYTES), __ATOMIC_RELEASE);
    writer_begin(record);
    return true;
}

bool trace_begin(struct traced_call *call, const struct route *route, const void *arguments)
{
    return begin_record(call, route, arguments, NULL, 0);
}

void trace_end(const struct traced_call *call, CUresult result)
{
    struct trace_record *record = call->record;
    int64_t end = quick_clock_ns();
    char *next = call->outputs;
    uint32_t function = record->function & ~(uint32_t)RECORD_HAS_CONTEXT;
    if (call->arguments && result == CUDA_SUCCESS && tap_table[function].capture_outputs) {
        next = tap_table[function].capture_outputs(next, call->arguments);
    }
    if (call->unchecked_kernel && result == CUDA_SUCCESS) {
        *(uint64_t *)(record + 1) = kernel_name_after_launch(call->route, call->unchecked_kernel);
    }
    record->result = (int32_t)result;
    writer_end(record, end, trace_words_until(record, next),
               tracer.keeps_only_failures && result == CUDA_SUCCESS);
}

static inline CUresult trace_around(next_tap *next, const struct route *route, void *arguments)
{
    struct traced_call traced;
    if (!trace_begin(&traced, route, arguments)) {
        return next(route, arguments);
    }
    CUresult result = next(route, arguments);
    trace_end(&traced, result);
    return result;
}

static __attribute__((noinline)) CUresult trace_from_handler(next_tap *next,
                                                             const struct route *route,
                                                             void *arguments)
{
    struct cursor interrupted = writer_push_cursor();
    CUresult result = trace_around(next, route, arguments);
    writer_pop_cursor(&interrupted);
    return result;
}

__attribute__((flatten)) CUresult trace_call(const struct route *route, void *arguments,
                                             next_tap *next)
{
    return writer_is_interrupted() ? trace_from_handler(next, route, arguments)
                                   : trace_around(next, route, arguments);
}

CUresult trace_call_in_context(const struct route *route, void *arguments, next_tap *next,
                               const struct trace_context *context, int64_t start)
{
    struct traced_call traced;
    bool is_traced = begin_record(&traced, route, arguments, context, start);
    CUresult result = next(route, arguments);
    if (is_traced) {
        trace_end(&traced, result);
    }
    return result;
}
