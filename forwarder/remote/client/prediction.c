#include "forwarder/remote/client/prediction.h"

#include "common/hash.h"
#include "forwarder/remote/client/client_side.h"
#include "forwarder/remote/client/model/following.h"
#include "forwarder/remote/client/model/forgetting.h"
#include "forwarder/remote/client/model/spares.h"

bool prediction_applies(const struct call *call)
{
    return call->session->shortcuts & (SHORTCUT_CALLS | SHORTCUT_HANDLES) &&
           !call->session->model.is_off && model_follows(call->function);
}

bool prediction_allows_memo_in_capture(const struct call *call)
{
    const struct session *session = call->session;
    if (!(session->shortcuts & SHORTCUT_CALLS) ||
        !(call->description->effects & EFFECT_REPEATABLE) || session->model.is_off ||
        session->model.doubts_capture) {
        return false;
    }
    bool asks_for_nodes = false;
    if (function_facts[call->function].check == CHECK_CAPTURE_INFO) {
        for (size_t i = 4; i < call->description->arguments_size / sizeof(void *); i++) {
            asks_for_nodes |= ((void *const *)call->arguments)[i] != NULL;
        }
    }
    return !asks_for_nodes;
}

static bool discard_one_spare(struct model *model, uint64_t *handle, bool *is_event)
{
    SCOPED_LOCK(&model->lock);
    return spares_discard(model, handle, is_event);
}

/* The context may live on, and the model is about to forget them. */
static void destroy_spares(struct session *session)
{
    uint64_t handle;
    bool is_event;
    while (discard_one_spare(&session->model, &handle, &is_event)) {
        SCOPED_BUFFER(request);
        struct call call;
        unsigned int function = is_event ? FUNCTION_cuEventDestroy_v2 : FUNCTION_cuStreamDestroy_v2;
        int status = call_init(&call, session, function, &handle, (struct call_options){0});
        call.extras = EXTRA_IGNORE_FAILURE;
        /* Nothing has been put in such a stream, so its end is not one that needs following. */
        message_begin(&request);
        codec_start_encoding(&call.codec, &request, CODEC_ENCODE);
        call.description->request(&call.codec, &handle);
        if (status == CUDA_SUCCESS) {
            call_queue(&call, &request);
        }
        call_deinit(&call);
    }
}

static bool has_pageable_source(const struct call *call)
{
    struct linear_copy copy;
    memcpy(&copy, call->arguments, sizeof(copy));
    return copy.operands[COPY_SOURCE] &&
           client_side.place_of((uintptr_t)copy.operands[COPY_SOURCE]) == PLACE_PAGEABLE;
}

/* A stream joins a capture by waiting for one of its events. */
static void advance_for_join(const struct prediction *prediction, struct driver_state *driver)
{
    if (prediction->modelled.is_during_capture &&
        prediction->modelled.facts->role == ROLE_WAITS_FOR_EVENT) {
        driver_state_advance(driver, EPOCH_EVENTS);
    }
}

enum judgement prediction_begin(struct prediction *prediction, struct call *call)
{
    struct session *session = call->session;
    const struct function_facts *facts = &function_facts[call->function];
    bool may_judge = !session->driver.launches_block && call->lane->callback_depth == 0 &&
                     !call->options.is_piece;
    prediction->modelled = (struct modelled_call){
        .model = &session->model,
        .thread = &call->lane->model,
        .function = call->function,
        .facts = facts,
        .arguments = call->arguments,
        .judges_calls = may_judge && session->shortcuts & SHORTCUT_CALLS,
        .judges_handles = may_judge && session->shortcuts & SHORTCUT_HANDLES,
        .is_during_capture = session->driver.captures != 0,
        .has_graph_memory = session->driver.has_graph_memory,
        .has_shared_events = session->shared_events.exist,
        .has_pageable_source = check_is_copy(facts->check) && has_pageable_source(call),
        .has_error_due = session->host_memory.has_conflict,
    };
    if (function_makes_model_forget_all(call->function)) {
        destroy_spares(session);
    }
    prediction->attributes_version = session->attributes.version;
    enum judgement judgement = model_begin_call(&prediction->modelled);
    if (judgement == JUDGED_ANSWERED) {
        if (facts->check == CHECK_AWAIT_EVENT) {
            host_memory_note_wait(&session->host_memory);
        }
        return judgement;
    }
    buffer_init(&prediction->facts);
    prediction->state_epoch = driver_state_stamp(&session->driver, EPOCH_STATE);
    prediction->modules_epoch = driver_state_stamp(&session->driver, EPOCH_MODULES);
    prediction->lane_epoch = call->lane->epoch;
    call->facts = &prediction->facts;
    call->extras = prediction->modelled.extras;
    call->extra_number = prediction->modelled.extra_number;
    advance_for_join(prediction, &session->driver);
    /* Nothing that the memo has depends on a graph's arguments, so an update advances no epoch. */
    if (judgement == JUDGED_VALID && facts->check == CHECK_DESTROY_EVENT) {
        driver_state_advance(&session->driver, call->description->advances);
    }
    return judgement;
}

/* The key begins as in dispatch.c. */
static void remember_answer(const struct prediction *prediction, const struct call *call,
                            const char *fact, size_t size)
{
    struct answer_fact head = {DESCRIBED_FUNCTION_COUNT, 0};
    memcpy(&head, fact, smaller(size, sizeof(head)));
    if (head.function >= DESCRIBED_FUNCTION_COUNT || size < sizeof(head) + head.key_size) {
        return;
    }
    unsigned int depends_on = call_table[head.function].depends_on;
    uint64_t start[] = {head.function, depends_on & EPOCH_THREAD ? call->lane->epoch : 0};
    uint64_t stamp = (depends_on & EPOCH_STATE ? prediction->state_epoch : 0) +
                     (depends_on & EPOCH_MODULES ? prediction->modules_epoch : 0);
    /* Another answer of the call's own series is about the same kernel. */
    const uint64_t *fingerprint = &prediction->modelled.fingerprint;
    bool has_attributes =
        depends_on & EPOCH_ATTRIBUTES && head.function == call->function && *fingerprint &&
        attributes_unchanged_since(&call->session->attributes, prediction->attributes_version);
    unsigned int followed =
        EPOCH_STATE | EPOCH_MODULES | EPOCH_THREAD | (has_attributes ? EPOCH_ATTRIBUTES : 0);
    SCOPED_BUFFER(key);
    if (!(depends_on & ~followed) && buffer_append(&key, start, sizeof(start)) &&
        buffer_append(&key, fingerprint, has_attributes ? sizeof(*fingerprint) : 0) &&
        buffer_append(&key, fact + sizeof(head), head.key_size)) {
        size_t skipped = sizeof(head) + head.key_size;
        memo_store(&call->session->memo, &key, stamp, fact + skipped, size - skipped);
    }
}

static void remember_answers(const struct prediction *prediction, const struct call *call)
{
    struct fact_reader reader = {prediction->facts.data, prediction->facts.size};
    for (struct fact_header header; fact_reader_next(&reader, &header);) {
        if (header.kind == FACT_ANSWER) {
            remember_answer(prediction, call, reader.next - header.size, header.size);
        }
    }
}

/* What the memo has for a thread in a context holds again whenever the thread comes back to it. */
static void follow_context(struct lane *lane)
{
    uint64_t context = thread_model_context(&lane->model);
    if (context) {
        lane->epoch = hash_add(lane->first_epoch, context);
    } else {
        lane_advance_epoch(lane);
    }
}

void prediction_end(struct prediction *prediction, struct call *call, int status)
{
    advance_for_join(prediction, &call->session->driver);
    model_end_call(&prediction->modelled,
                   (struct call_outcome){status, call->was_queued, call->codec.has_hidden_event,
                                         prediction->facts.data, prediction->facts.size});
    if (call->description->effects & EFFECT_SETS_THREAD_STATE) {
        follow_context(call->lane);
    } else if (status == CUDA_SUCCESS && call->lane->epoch == prediction->lane_epoch) {
        remember_answers(prediction, call);
    }
    buffer_deinit(&prediction->facts);
}
