/* What the API description says about each call that travels. */
#ifndef CUPATCH_CALLS_H
#define CUPATCH_CALLS_H

#include "forwarder/codec/codec.h"
#include "generated/function_table.h"

/* The epochs that are counters, which all threads share, come first. */
enum { SHARED_EPOCH_COUNT = 5 };
_Static_assert(EPOCH_ATTRIBUTES == 1 << SHARED_EPOCH_COUNT, "api/row.py");

enum { MAX_ARGUMENTS_BYTES = 256 };

struct call_description {
    size_t arguments_size;
    /* NULL for a function that does not travel. */
    void (*request)(struct codec *codec, void *arguments);
    /* For what a reply holds beyond the outputs; usually NULL. */
    void (*reply)(struct codec *codec, void *arguments);
    /* Bits of call_effect, and then of call_epoch. api/row.py explains them. */
    unsigned int effects;
    unsigned int depends_on;
    unsigned int advances;
};

extern const struct call_description call_table[DESCRIBED_FUNCTION_COUNT];

/* Whether a call with this result has ended a capture, or has failed to begin one. */
static inline bool call_leaves_no_capture(unsigned int effects, int status)
{
    if (effects & EFFECT_BEGINS_CAPTURE) {
        return status != CUDA_SUCCESS;
    }
    return effects & EFFECT_ENDS_CAPTURE &&
           (status == CUDA_SUCCESS || status == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
            status == CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

/* Calls a driver's function with a structure of arguments. NULL outside the driver API. */
extern CUresult (*const call_invokers[DESCRIBED_FUNCTION_COUNT])(void *code, const void *arguments);

/* For recordings: the outputs, and the handles of graphs that the driver points at. */
void call_encode_outputs(struct codec *codec, unsigned int function, void *arguments, int status,
                         struct buffer *outputs);

/* A reply uses the codec that visited its request. Each returns false if the codec failed. */
bool call_decode_request(struct codec *codec, unsigned int function, void *arguments, char *payload,
                         size_t size);
bool call_encode_reply(struct codec *codec, unsigned int function, void *arguments, int status,
                       struct buffer *reply);
bool call_decode_reply(struct codec *codec, unsigned int function, void *arguments, int status,
                       char *payload, size_t size);

#endif
