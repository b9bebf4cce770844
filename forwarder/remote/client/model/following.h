/* Keeps the model true as calls are made. Each function takes the model's lock. */
#ifndef CUPATCH_FOLLOWING_H
#define CUPATCH_FOLLOWING_H

#include "forwarder/remote/client/model/judge.h"

/* False for the many queries that the model neither answers nor learns from. */
bool model_follows(unsigned int function);

/* Unless it gives JUDGED_ANSWERED, `model_end_call` must follow. */
enum judgement model_begin_call(struct modelled_call *call);

struct call_outcome {
    int status;
    /* It has not been made yet, and the outputs that the model knows are still to be written. */
    bool was_queued;
    bool has_hidden_event;
    /* What came with its reply. */
    const char *facts;
    size_t facts_size;
};

void model_end_call(struct modelled_call *call, struct call_outcome outcome);

/* For every reply, whatever its call. */
void model_note_reply(struct model *model, int status, bool queued_call_failed);
void model_note_finished_events(struct model *model, const struct finished_event *events,
                                size_t count);

/* The start of the known memory (struct memory_fact) that holds an address; or else that address.
 */
uint64_t model_start_of_memory(struct model *model, uint64_t address);

#endif
