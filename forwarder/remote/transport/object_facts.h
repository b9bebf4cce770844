/* What a worker tells its client about the driver's objects, for the client's model of the device
 * (remote/client/model/model.h). The client asks for it with a call that it has to await anyway,
 * and gets it with the reply if the call succeeds. */
#ifndef CUPATCH_OBJECT_FACTS_H
#define CUPATCH_OBJECT_FACTS_H

#include "forwarder/api/api.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* What a call asks of the worker beyond being made. */
enum call_extra {
    /* The context that is current after it. */
    EXTRA_CONTEXT = 1 << 0,
    EXTRA_STREAM = 1 << 1,
    /* The memory that it has allocated, copied or filled. */
    EXTRA_MEMORY = 1 << 2,
    /* The kernel that it takes or finds, or the only one of the module that it loads. */
    EXTRA_KERNELS = 1 << 3,
    /* The answers to the queries that libraries make along with this one: about each attribute of
     * the device, or each width of a cluster. */
    EXTRA_SERIES = 1 << 4,
    /* Make the call `extra_number` times more, for handles to give out later. */
    EXTRA_SPARES = 1 << 5,
    EXTRA_FACTS = (1 << 6) - 1,
    /* Say when this record of an event, whose serial is `extra_number`, has finished. */
    EXTRA_WATCH_EVENT = 1 << 6,
    /* The program has not made this call, and must not hear of its failure. */
    EXTRA_IGNORE_FAILURE = 1 << 7,
};

enum { MAX_SPARES = 128 };

enum fact_kind { FACT_CONTEXT, FACT_STREAM, FACT_MEMORY, FACT_KERNEL, FACT_SPARE, FACT_ANSWER };

/* So many bytes follow it. They are a whole number of words. */
struct fact_header {
    uint32_t kind;
    uint32_t size;
};

struct fact_reader {
    const char *next;
    size_t size;
};

/* Moves past a fact, which then ends at `next`. False at the end. */
static inline bool fact_reader_next(struct fact_reader *reader, struct fact_header *header)
{
    if (reader->size < sizeof(*header)) {
        return false;
    }
    memcpy(header, reader->next, sizeof(*header));
    size_t size = sizeof(*header) + header->size;
    if (size > reader->size) {
        return false;
    }
    *reader = (struct fact_reader){reader->next + size, reader->size - size};
    return true;
}

/* A context that is alive. All zeros say that the thread has none. */
struct context_fact {
    uint64_t context;
    uint64_t stack_size;
    int32_t device;
    int32_t max_shared_bytes;
    int32_t max_grid[3];
    int32_t max_block[3];
};

struct stream_fact {
    uint64_t stream;
    uint64_t context;
};

/* A range that lies in one allocation and one mapping, and that the GPU may read and write. */
struct memory_fact {
    uint64_t start;
    uint64_t size;
    int32_t device;
    uint32_t is_pinned;
};

struct kernel_fact {
    /* As the program has it. If it is a library's kernel, it differs from `function`. */
    uint64_t handle;
    uint64_t context;
    uint64_t function;
    uint64_t module;
    /* Zero if it is not known to be from one. */
    uint64_t library;
    int32_t attributes[CU_FUNC_ATTRIBUTE_MAX];
    /* A bit for each attribute that the driver has. */
    uint32_t known_attributes;
    uint32_t argument_count;
    /* No attribute tells of a kernel that requires one size of block, so the worker has tried. */
    bool takes_any_block;
    bool takes_longest_block;
};

/* A query's answer before the program has asked. Its arguments follow as CODEC_KEY encodes them,
 * and then its reply with CALL_IS_REMEMBERED. */
struct answer_fact {
    uint32_t function;
    uint32_t key_size;
};

struct finished_event {
    uint64_t event;
    uint64_t serial;
};

#endif
