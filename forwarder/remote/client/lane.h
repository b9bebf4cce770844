/* A lane pairs a thread of the client with a thread of the worker. Its number is in each of their
 * messages, so the two behave as one thread: the driver keeps a current context for it, and a
 * callback that one of its calls causes runs on it. A thread of the driver's own that calls back
 * gets a lane too, and the client starts a thread to stand for it.
 *
 * A lane holds all of the client's state for one thread, and only that thread uses it. */
#ifndef CUPATCH_LANE_H
#define CUPATCH_LANE_H

#include "forwarder/remote/client/model/model.h"
#include "forwarder/remote/client/pending_writes.h"
#include "forwarder/remote/client/send_queue.h"

struct drained_stream {
    CUstream stream;
    /* It had no work at this one of `driver_state.call_steps`. */
    uint64_t step;
};

/* A copy that has just been queued, and the event that was recorded straight after it. */
struct fresh_copy {
    CUstream stream;
    CUevent event;
    int64_t queued_at;
    /* That of the later of the two. */
    uint64_t step;
};

/* For recent_answers.h. One of zeros is none. */
struct recent_question {
    uint64_t function;
    uint64_t inputs[2];
    uint64_t stamp;
    uint64_t lane_epoch;
};

struct recent_answer {
    struct recent_question question;
    uint64_t outputs[2];
};

enum { RECENT_ANSWERS = 16, CHECKS_IN_A_ROW = 3 };

/* Those of the runtime's start-up check (wrappers/get_export_table.c). */
struct check_answers {
    unsigned int next_version;
    uint64_t seconds;
    char answers[CHECKS_IN_A_ROW][CHECK_ANSWER_BYTES];
};

struct lane {
    struct lane_table *table;
    unsigned int number;
    /* Changes with the thread's current context. No value stands for two lanes or two contexts. */
    uint64_t epoch;
    uint64_t first_epoch;
    /* Above zero while the thread runs a callback for the driver. */
    unsigned int callback_depth;
    /* How often the thread's destructors have run. */
    unsigned int exit_rounds;
    struct busy_streams busy_streams;
    struct drained_stream drained;
    struct fresh_copy fresh_copy;
    struct check_answers check_answers;
    struct thread_model model;
    /* The memo has given an answer that writes all of the outputs. */
    bool has_whole_answer;
    struct recent_answer recent_answers[RECENT_ANSWERS];
};

struct lane_table {
    struct exchange *exchange;
    struct send_queue *queue;
    _Atomic uint64_t last_epoch;
    /* When a thread of the driver's own last called back. */
    _Atomic int64_t last_callback;
    struct lane lanes[MAX_LANES];
};

/* The calling thread's, or NULL. */
extern THREAD_LOCAL struct lane *lane_of_thread;

/* False if the ends of threads cannot be seen. */
bool lane_table_init(struct lane_table *table, struct exchange *exchange, struct send_queue *queue);

/* Gives the calling thread a lane until it ends. If there is none, says so and returns NULL. */
struct lane *lane_join(struct lane_table *table);
/* Starts the thread for a lane that the worker has opened for callbacks. */
bool lane_start_for_callbacks(struct lane_table *table, unsigned int number);

void lane_advance_epoch(struct lane *lane);

/* Runs the callbacks that the lane's oldest unanswered call causes, and returns its reply for the
 * caller to free. NULL if the worker is lost. */
struct message *lane_await(struct lane *lane);

#endif
