/* Gives each stack frame, library and range a number in the profile, and writes it there once.
 *
 * A node is known by a 64-bit hash of its parent and of what it stands for. So a stack that has
 * been seen before costs a lookup for each frame at most, and no text is touched. The functions
 * that add need the lock of call_sites.c. */
#ifndef CUPATCH_NODES_H
#define CUPATCH_NODES_H

#include "common/route.h"
#include "forwarder/trace/profile_format.h"

#include <stdbool.h>
#include <stddef.h>

/* It does half the work of common/hash.h, since each launch takes many. */
static inline uint64_t node_hash_add(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93U;
    return hash ^ hash >> 32;
}

/* Two words for one multiplication, whose halves are folded together. */
static inline uint64_t node_hash_add_pair(uint64_t hash, uint64_t first, uint64_t second)
{
    __uint128_t product =
        (__uint128_t)(hash ^ first ^ 0x9e3779b97f4a7c15U) * (second ^ 0xd6e8feb86659fd93U);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t node_key(enum profile_entry_kind kind, uint32_t parent, uint64_t identity)
{
    return node_hash_add(node_hash_add(0, (uint64_t)kind << 32 | parent), identity);
}

/* Zero if it is new. */
uint32_t node_find(uint64_t key);
/* Has a node found by a new key too, if there is memory for that. */
void node_add_key(uint64_t key, uint32_t number);

/* An entry's structure, and the one or two texts after it. */
struct node_content {
    enum profile_entry_kind kind;
    const void *fields;
    size_t size;
    const char *texts[2];
};

/* Where new nodes go. That is the trace, unless the recorder has put its own function here. */
typedef void node_writer(const struct route *route, uint16_t kind, uint32_t number,
                         const void *body, size_t size);
extern node_writer *nodes_writer;
node_writer nodes_write_to_trace;

/* Returns its number; or zero, if memory has run out. */
uint32_t node_add(const struct route *route, uint64_t key, struct node_content content);

#endif
