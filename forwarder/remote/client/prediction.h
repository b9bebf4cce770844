/* Joins the model of the device (model/model.h) to a call's way through the client. */
#ifndef CUPATCH_PREDICTION_H
#define CUPATCH_PREDICTION_H

#include "forwarder/remote/client/call.h"
#include "forwarder/remote/client/model/judge.h"

struct prediction {
    struct modelled_call modelled;
    struct buffer facts;
    /* As they were before the call, for the answers that come ahead of their questions. */
    uint64_t state_epoch;
    uint64_t modules_epoch;
    uint64_t attributes_version;
    uint64_t lane_epoch;
};

/* Whether the call must go through the next two. */
bool prediction_applies(const struct call *call);

/* Unless it gives JUDGED_ANSWERED, `prediction_end` must follow. */
enum judgement prediction_begin(struct prediction *prediction, struct call *call);
void prediction_end(struct prediction *prediction, struct call *call, int status);

/* Whether a query's answer may be remembered although a capture is under way. If it takes a
 * stream, it then holds only until EPOCH_EVENTS advances. */
bool prediction_allows_memo_in_capture(const struct call *call);

#endif
