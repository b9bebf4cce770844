#include "forwarder/remote/client/model/judge.h"

#include "forwarder/codec/calls.h"
#include "forwarder/remote/client/model/launch_checks.h"
#include "forwarder/remote/client/model/spares.h"
#include "forwarder/remote/transport/protocol.h"
#include "generated/call_arguments.h"

static enum judgement valid_if(bool is_valid)
{
    return is_valid ? JUDGED_VALID : JUDGED_UNKNOWN;
}

enum side { SIDE_UNKNOWN, SIDE_PAGEABLE, SIDE_PINNED, SIDE_DEVICE };

/* A graph's own allocations come and go as it runs, with no call that names them. */
static enum side side_of(const struct modelled_call *call, const struct context_fact *context,
                         uint64_t start, size_t size)
{
    const struct memory_fact *memory = model_memory(call, start, size);
    if (!memory || size == 0 || call->has_graph_memory) {
        return SIDE_UNKNOWN;
    }
    if (memory->is_pinned) {
        return SIDE_PINNED;
    }
    return memory->device == context->device ? SIDE_DEVICE : SIDE_UNKNOWN;
}

/* A copy within the host waits for its stream, and a captured one keeps its pageable source. */
static bool copy_is_valid(const struct modelled_call *call, const struct context_fact *context)
{
    struct linear_copy copy;
    memcpy(&copy, call->arguments, sizeof(copy));
    enum side to = side_of(call, context, (uintptr_t)copy.operands[COPY_DESTINATION], copy.size);
    enum side from = call->has_pageable_source && !call->is_during_capture
                         ? SIDE_PAGEABLE
                         : side_of(call, context, (uintptr_t)copy.operands[COPY_SOURCE], copy.size);
    enum function_check direction = CHECK_NONE;
    if (to == SIDE_DEVICE && from != SIDE_UNKNOWN) {
        direction = from == SIDE_DEVICE ? CHECK_COPY_ON_DEVICE : CHECK_COPY_TO_DEVICE;
    } else if (to == SIDE_PINNED && from == SIDE_DEVICE) {
        direction = CHECK_COPY_FROM_DEVICE;
    }
    return direction != CHECK_NONE &&
           (call->facts->check == CHECK_COPY || call->facts->check == direction);
}

/* The three sizes differ only in the type of their value. */
static bool fill_is_valid(const struct modelled_call *call, const struct context_fact *context)
{
    const struct arguments_cuMemsetD32Async *a = call->arguments;
    size_t element = check_fill_bytes(call->facts->check);
    return a->dstDevice % element == 0 &&
           side_of(call, context, a->dstDevice, saturated_product(a->N, element)) != SIDE_UNKNOWN;
}

static bool graph_launch_is_valid(const struct modelled_call *call)
{
    const struct known_value *last =
        model_find(call, TABLE_GRAPHS, (uintptr_t)slot_get(call->arguments), 0);
    return last && last->value == thread_model_context(call->thread) && !call->is_during_capture &&
           !call->has_graph_memory && !call->has_shared_events;
}

static bool work_is_valid(struct modelled_call *call, const struct context_fact *context)
{
    enum function_check check = call->facts->check;
    if (check == CHECK_LAUNCH || check == CHECK_LAUNCH_WITH_CONFIG) {
        return launch_is_valid(call, context);
    }
    if (check == CHECK_HOST_FUNCTION) {
        const struct arguments_cuLaunchHostFunc *a = call->arguments;
        return model_find(call, TABLE_CALLBACKS, (uintptr_t)a->fn, 0) != NULL;
    }
    if (check == CHECK_GRAPH_LAUNCH) {
        return graph_launch_is_valid(call);
    }
    return check_is_copy(check) ? copy_is_valid(call, context)
                                : check_fill_bytes(check) && fill_is_valid(call, context);
}

static enum judgement answer_attribute(const struct modelled_call *call)
{
    struct kernel_attribute asked = kernel_attribute_of(call);
    if (!asked.kernel || !asked.output) {
        return JUDGED_UNKNOWN;
    }
    *asked.output = asked.kernel->fact.attributes[asked.attribute];
    return JUDGED_ANSWERED;
}

static enum judgement answer_limit(const struct modelled_call *call)
{
    const struct arguments_cuCtxGetLimit *a = call->arguments;
    const struct known_value *limit =
        model_find(call, TABLE_LIMITS, thread_model_context(call->thread), a->limit);
    if (!limit || !a->pvalue) {
        return JUDGED_UNKNOWN;
    }
    *a->pvalue = limit->value;
    return JUDGED_ANSWERED;
}

static enum judgement judge_in_context(struct modelled_call *call,
                                       const struct context_fact *context)
{
    switch (call->facts->check) {
    case CHECK_GET_FUNCTION_ATTRIBUTE:
    case CHECK_GET_KERNEL_ATTRIBUTE:
        return answer_attribute(call);
    case CHECK_SET_FUNCTION_ATTRIBUTE:
    case CHECK_SET_KERNEL_ATTRIBUTE:
        return valid_if(kernel_attribute_can_be_set(kernel_attribute_of(call), context));
    case CHECK_GET_LIMIT:
        return answer_limit(call);
    case CHECK_CAPTURE_MODE:
        return valid_if(call->thread->knows_capture_mode && slot_get(call->arguments) &&
                        (unsigned int)call->new_capture_mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    case CHECK_KERNEL_NODE_UPDATE:
        return valid_if(node_update_is_valid(call) && !call->is_during_capture);
    default:
        return valid_if(work_is_valid(call, context) && model_stream_takes_work(call));
    }
}

static enum judgement judge_context_change(const struct modelled_call *call)
{
    uint64_t current = thread_model_context(call->thread);
    if (call->facts->role == ROLE_POPS_CONTEXT) {
        return valid_if(current != 0 && call->judges_calls);
    }
    uint64_t wanted = (uintptr_t)slot_get(call->arguments);
    if (!model_find(call, TABLE_CONTEXTS, wanted, 0)) {
        return JUDGED_UNKNOWN;
    }
    return call->facts->role == ROLE_SETS_CONTEXT && wanted == current
               ? JUDGED_ANSWERED
               : valid_if(call->judges_calls);
}

/* In a capture, an event joins streams, and the driver has many rules for that. */
static enum judgement judge_event(const struct modelled_call *call,
                                  const struct context_fact *context)
{
    const struct known_event *event = model_taken_event(call);
    if (!event || call->is_during_capture) {
        return JUDGED_UNKNOWN;
    }
    bool suits_stream = event->context == context->context && model_stream_takes_work(call);
    switch (call->facts->check) {
    case CHECK_RECORD_EVENT:
        return valid_if(suits_stream);
    case CHECK_RECORD_EVENT_WITH_FLAGS:
        return valid_if(suits_stream &&
                        ((const struct arguments_cuEventRecordWithFlags *)call->arguments)->flags ==
                            0);
    case CHECK_STREAM_WAITS_FOR_EVENT:
        return valid_if(suits_stream &&
                        ((const struct arguments_cuStreamWaitEvent *)call->arguments)->Flags == 0);
    case CHECK_AWAIT_EVENT:
        return event->has_finished && !call->has_error_due ? JUDGED_ANSWERED : JUDGED_UNKNOWN;
    default:
        return valid_if(call->facts->check == CHECK_DESTROY_EVENT);
    }
}

static enum judgement judge(struct modelled_call *call, const struct context_fact *context)
{
    enum function_role role = call->facts->role;
    if (role == ROLE_SETS_CONTEXT || role == ROLE_PUSHES_CONTEXT || role == ROLE_POPS_CONTEXT) {
        return judge_context_change(call);
    }
    if (!context || call->facts->check == CHECK_NONE) {
        return JUDGED_UNKNOWN;
    }
    if (check_creates_handle(call->facts->check)) {
        return call->judges_handles && spares_take(call) ? JUDGED_ANSWERED : JUDGED_UNKNOWN;
    }
    if (call->facts->takes.event.size > 0) {
        return call->judges_handles ? judge_event(call, context) : JUDGED_UNKNOWN;
    }
    return call->judges_calls ? judge_in_context(call, context) : JUDGED_UNKNOWN;
}

static unsigned int missing_facts(const struct modelled_call *call, bool knows_context)
{
    const struct function_facts *facts = call->facts;
    enum function_check check = facts->check;
    bool changes_context = call_table[call->function].effects & EFFECT_SETS_THREAD_STATE;
    unsigned int extras = knows_context && !changes_context ? 0 : EXTRA_CONTEXT;
    if (check != CHECK_NONE && model_taken_stream(call) > CU_STREAM_PER_THREAD &&
        !model_stream_takes_work(call)) {
        extras |= EXTRA_STREAM;
    }
    if (!call->judges_calls) {
        return extras;
    }
    if (facts->allocates.kind != MEMORY_NONE || check_is_copy(check) || check_fill_bytes(check) ||
        check == CHECK_SET_ACCESS) {
        extras |= EXTRA_MEMORY;
    }
    if (facts->finds_kernel.handle.size > 0 || check == CHECK_LOAD_MODULE ||
        check == CHECK_LOAD_LIBRARY || check_sets_attribute(check) ||
        (check != CHECK_NONE && facts->takes.kernel.size > 0 && !model_taken_kernel(call))) {
        extras |= EXTRA_KERNELS;
    }
    bool is_of_series = check == CHECK_DEVICE_ATTRIBUTE ||
                        (check == CHECK_CLUSTER_OCCUPANCY && model_taken_kernel(call));
    return extras | (is_of_series ? EXTRA_SERIES : 0);
}

enum judgement judge_call(struct modelled_call *call)
{
    const struct context_fact *context = model_current_context(call);
    enum judgement judgement = judge(call, context);
    if (judgement != JUDGED_UNKNOWN || !(call->judges_calls || call->judges_handles)) {
        return judgement;
    }
    call->extras |= (uint16_t)missing_facts(call, context != NULL);
    if (call->judges_calls && check_sets_attribute(call->facts->check)) {
        return JUDGED_TO_AWAIT;
    }
    const struct known_kernel *kernel = model_taken_kernel(call);
    call->fingerprint = kernel ? kernel_fingerprint(kernel) : 0;
    return JUDGED_UNKNOWN;
}
