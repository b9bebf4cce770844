/* One call's way to the worker and back, and what its result says about the driver's state. */
#ifndef CUPATCH_CALL_H
#define CUPATCH_CALL_H

#include "forwarder/remote/client/session.h"

struct call_options {
    /* Without it, the mirror is left as it is. */
    bool with_pinned_memory;
    /* A copy to or from the worker's staging memory. */
    bool is_staged;
    /* A copy whose destination is known not to be mirrored. */
    bool spares_mirror;
    /* A piece of a large copy, which is always awaited. */
    bool is_piece;
    /* The call is being made again, with the data that was not in the server's cache. */
    bool follows_cache_miss;
    /* May be NULL. Its `late_function` and `late_context` are not the caller's to set. */
    const struct copy_terms *terms;
};

struct call {
    struct session *session;
    unsigned int function;
    void *arguments;
    const struct call_description *description;
    struct lane *lane;
    struct codec codec;
    struct call_options options;
    /* Holds the destinations that a batch writes after it has returned. */
    struct codec *late_results;
    bool has_terms;
    bool compares_mirror;
    bool source_changed;
    /* The worker has not made the call. Make it again, with `follows_cache_miss`. */
    bool missed_cache;
    bool was_queued;
    /* What it asks of the worker besides (transport/object_facts.h), and where the facts go. */
    uint16_t extras;
    uint32_t extra_number;
    struct buffer *facts;
    enum await_reason reason;
    int64_t sent_at;
    uint64_t sent_at_step;
};

/* A round trip in two halves, so that a thread can have several under way. The first returns zero,
 * or the result of a call that was not sent. Each that was sent must be finished, in the same
 * order. */
int call_start(struct call *call, struct session *session, unsigned int function, void *arguments,
               struct call_options options);
int call_finish(struct call *call);

/* The steps of which those are made. Each `int` is zero, or else the call's result. A call needs
 * its deinit even if its init has failed. */
int call_init(struct call *call, struct session *session, unsigned int function, void *arguments,
              struct call_options options);
static inline void call_deinit(struct call *call)
{
    codec_deinit(&call->codec);
}
/* The codec must be unused. */
int call_encode(struct call *call, struct buffer *request);
/* For a call that is encoded. True if it waits for a stream that the thread's last call, a copy to
 * pageable memory, has waited for, and no thread has called the worker since. It has succeeded. */
bool call_settle_needless_wait(struct call *call);
/* True if it is the first poll of an event that was recorded just now, straight after a copy. The
 * program cannot know that the copy is over, so it need not ask the worker to learn that it is not.
 */
bool call_polls_too_soon(struct call *call);
/* False if the call has to be awaited after all. */
bool call_queue(struct call *call, struct buffer *request);
void call_send(struct call *call, struct buffer *request, bool wants_to_remember);
/* Takes what lane_await has returned. `request` is NULL if its sources need no second look. */
int call_take_reply(struct call *call, struct message *reply, const struct buffer *request);

/* The result of a call whose codec has failed. Says why. */
int call_refuse(const struct call *call);

/* The sizes of the two parts of a payload with CALL_IS_REMEMBERED. */
struct answer_sizes {
    size_t reply;
    size_t mask;
};

static inline struct answer_sizes call_split_answer(const char *payload, size_t size)
{
    uint64_t mask_size = 0;
    if (size >= sizeof(mask_size)) {
        size -= sizeof(mask_size);
        memcpy(&mask_size, payload + size, sizeof(mask_size));
    }
    mask_size = smaller(mask_size, size / 2);
    return (struct answer_sizes){size - mask_size, mask_size};
}

#endif
