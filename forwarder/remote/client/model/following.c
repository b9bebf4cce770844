#include "forwarder/remote/client/model/following.h"

#include "forwarder/codec/calls.h"
#include "forwarder/remote/client/model/forgetting.h"
#include "forwarder/remote/client/model/learning.h"
#include "forwarder/remote/client/model/spares.h"

bool model_follows(unsigned int function)
{
    const struct function_facts *facts = &function_facts[function];
    const struct call_description *description = &call_table[function];
    return facts->check != CHECK_NONE || description->advances != 0 ||
           description->effects & EFFECT_SETS_THREAD_STATE || facts->takes.event.size > 0 ||
           description->depends_on & EPOCH_ATTRIBUTES || facts->finds_kernel.handle.size > 0 ||
           facts->allocates.kind != MEMORY_NONE ||
           function_table[function].category == CATEGORY_LAUNCH;
}

/* If two threads record one event at once, it is not known whose record is the last. */
static void begin_record(struct modelled_call *call, struct known_event *event)
{
    if (event->is_being_recorded) {
        table_forget(model_table(call, TABLE_EVENTS), event);
        return;
    }
    event->is_being_recorded = true;
    event->has_finished = false;
    event->serial = call->event_serial = ++call->model->last_serial;
    if (call->judges_handles && call->model->has_awaited_event) {
        call->extras |= EXTRA_WATCH_EVENT;
        call->extra_number = event->serial;
    }
}

static void note_doubts(const struct modelled_call *call)
{
    unsigned int effects = call_table[call->function].effects;
    if (effects & EFFECT_BEGINS_CAPTURE && !call->is_during_capture) {
        call->model->doubts_capture = false;
    }
    /* The body of a conditional node, for one, takes only some kinds of work. */
    if (effects & EFFECT_ENDS_STREAM || call->facts->role == ROLE_CAPTURES_INTO_GRAPH) {
        call->model->doubts_capture = true;
    }
}

enum judgement model_begin_call(struct modelled_call *call)
{
    struct model *model = call->model;
    enum function_check check = call->facts->check;
    if (check == CHECK_CAPTURE_MODE && slot_get(call->arguments)) {
        call->new_capture_mode = *(CUstreamCaptureMode *)slot_get(call->arguments);
    }
    SCOPED_LOCK(&model->lock);
    model_catch_up(call);
    enum judgement judgement = judge_call(call);
    if (judgement == JUDGED_ANSWERED) {
        return judgement;
    }
    forget_what_call_changes(call);
    note_doubts(call);
    model->has_awaited_event |= check == CHECK_AWAIT_EVENT;
    struct known_event *event = call->facts->takes.event.size > 0 ? model_taken_event(call) : NULL;
    if (event && check_records_event(check)) {
        begin_record(call, event);
    } else if (event && !event->is_being_recorded && call->judges_handles) {
        call->event_serial = event->serial;
    }
    for (enum model_table table = 0; table < TABLE_COUNT; table++) {
        call->versions[table] = model->tables[table].version;
    }
    return judgement;
}

static void push_context(struct thread_model *thread, uint64_t context)
{
    if (thread->depth == KNOWN_CONTEXT_DEPTH) {
        memmove(thread->contexts, thread->contexts + 1, --thread->depth * sizeof(context));
    }
    thread->contexts[thread->depth++] = context;
}

static void follow_context_change(const struct modelled_call *call, struct call_outcome outcome)
{
    struct thread_model *thread = call->thread;
    enum function_role role = outcome.status == CUDA_SUCCESS ? call->facts->role : ROLE_NONE;
    void *argument = slot_get(call->arguments);
    if (role == ROLE_SETS_CONTEXT || role == ROLE_POPS_CONTEXT) {
        thread->depth -= thread_model_context(thread) != 0;
    } else if (role != ROLE_PUSHES_CONTEXT) {
        thread->depth = 0;
        return;
    }
    if (role != ROLE_POPS_CONTEXT && argument) {
        push_context(thread, (uintptr_t)argument);
    }
}

/* Before the thread's state can be forgotten, since the call has been judged by it. */
static void write_outputs(const struct modelled_call *call)
{
    void *output = slot_get(call->arguments);
    if (call->facts->role == ROLE_POPS_CONTEXT && output) {
        slot_set(output, (void *)thread_model_context(call->thread));
    } else if (call->facts->check == CHECK_CAPTURE_MODE && output) {
        *(CUstreamCaptureMode *)output = call->thread->capture_mode;
    }
}

static void end_event_call(const struct modelled_call *call, int status)
{
    struct known_event *event = model_taken_event(call);
    if (!event || event->serial != call->event_serial) {
        return;
    }
    if (check_records_event(call->facts->check)) {
        event->is_being_recorded = false;
    } else if (call->facts->check == CHECK_AWAIT_EVENT && status == CUDA_SUCCESS) {
        event->has_finished = true;
    }
}

void model_end_call(struct modelled_call *call, struct call_outcome outcome)
{
    SCOPED_LOCK(&call->model->lock);
    if (outcome.was_queued) {
        write_outputs(call);
    }
    unsigned int unchanged_tables = 0;
    for (enum model_table table = 0; table < TABLE_COUNT; table++) {
        unchanged_tables |=
            (unsigned int)(model_table(call, table)->version == call->versions[table]) << table;
    }
    /* Nothing overtakes a queued call, and its handle may be another object's by now. */
    if (!outcome.was_queued) {
        forget_what_call_changes(call);
    }
    if (outcome.has_hidden_event) {
        table_forget_all(model_table(call, TABLE_EVENTS));
    }
    if (call_table[call->function].effects & EFFECT_SETS_THREAD_STATE) {
        follow_context_change(call, outcome);
    }
    if (call->facts->check == CHECK_CAPTURE_MODE && outcome.status == CUDA_SUCCESS) {
        call->thread->knows_capture_mode = true;
        call->thread->capture_mode = call->new_capture_mode;
    }
    model_catch_up(call);
    if (call->facts->takes.event.size > 0) {
        end_event_call(call, outcome.status);
    }
    if (outcome.status == CUDA_SUCCESS) {
        learn_from_success(call, (struct lesson){outcome.facts, outcome.facts_size,
                                                 unchanged_tables, outcome.was_queued});
    }
    if (call->extras & EXTRA_SPARES) {
        spares_end_order(call);
    }
}

/* These refuse the call, and leave the context as it was. */
static bool is_harmless(int status)
{
    switch (status) {
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_OUT_OF_MEMORY:
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_CONTEXT:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_LIMIT:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_FILE_NOT_FOUND:
    case CUDA_ERROR_INVALID_HANDLE:
    case CUDA_ERROR_ILLEGAL_STATE:
    case CUDA_ERROR_NOT_FOUND:
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
    case CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED:
    case CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE:
    case CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED:
    case CUDA_ERROR_NOT_PERMITTED:
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_INVALID_CLUSTER_SIZE:
    case CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE:
        return true;
    default:
        return status >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
               status <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    }
}

void model_note_reply(struct model *model, int status, bool queued_call_failed)
{
    bool has_failed = status != CUDA_SUCCESS && status != CUDA_ERROR_NOT_READY;
    if (has_failed) {
        model->doubts_capture = true;
    }
    if (queued_call_failed || (has_failed && !is_harmless(status))) {
        model->is_off = true;
    }
}

uint64_t model_start_of_memory(struct model *model, uint64_t address)
{
    if (model->is_off) {
        return address;
    }
    SCOPED_LOCK(&model->lock);
    const struct memory_fact *memory =
        model_memory(&(struct modelled_call){.model = model}, address, 1);
    return memory ? memory->start : address;
}

void model_note_finished_events(struct model *model, const struct finished_event *events,
                                size_t count)
{
    SCOPED_LOCK(&model->lock);
    for (size_t i = 0; i < count; i++) {
        struct known_event *event = table_find(&model->tables[TABLE_EVENTS], events[i].event, 0);
        if (event && event->serial == events[i].serial) {
            event->has_finished = true;
        }
    }
}
