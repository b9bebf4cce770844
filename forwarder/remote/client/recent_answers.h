/* Each thread's copy of the memo's answers to its latest small queries.
 *
 * A framework asks for its current device a dozen times for each launch, and the driver answers in
 * a few nanoseconds. To encode a key and take the memo's lock is far slower. So the generated entry
 * of such a query looks here first. An answer is kept only after the memo has given it, and holds
 * for as long as it does there. */
#ifndef CUPATCH_RECENT_ANSWERS_H
#define CUPATCH_RECENT_ANSWERS_H

#include "forwarder/remote/client/session.h"

static inline __attribute__((always_inline)) struct recent_question
recent_question_of(unsigned int function, unsigned int depends_on, uint64_t first, uint64_t second)
{
    const struct lane *lane = lane_of_thread;
    const struct session *session = &process_session;
    if (!lane || lane->callback_depth > 0 || session->driver.captures != 0 ||
        session->exchange.broken || session->driver.was_forked_after_init || stats_enabled) {
        return (struct recent_question){0};
    }
    return (struct recent_question){
        function, {first, second}, driver_state_stamp(&session->driver, depends_on), lane->epoch};
}

static inline struct recent_answer *recent_place_of(const struct recent_question *question)
{
    uint64_t sum = question->function + question->inputs[0] + (question->inputs[1] << 16);
    return &lane_of_thread->recent_answers[hash_of_pointer((void *)sum) % RECENT_ANSWERS];
}

/* The outputs, or NULL. */
static inline __attribute__((always_inline)) const uint64_t *
recent_answer_to(const struct recent_question *question)
{
    if (question->lane_epoch == 0) {
        return NULL;
    }
    const struct recent_answer *answer = recent_place_of(question);
    if (memcmp(&answer->question, question, sizeof(*question)) == 0) {
        return answer->outputs;
    }
    lane_of_thread->has_whole_answer = false;
    return NULL;
}

/* After the query has gone the usual way: room for its outputs, or NULL if it is not to be kept. */
static inline uint64_t *recent_answer_room(const struct recent_question *question)
{
    if (question->lane_epoch == 0 || !lane_of_thread->has_whole_answer) {
        return NULL;
    }
    struct recent_answer *answer = recent_place_of(question);
    answer->question = *question;
    return answer->outputs;
}

#endif
