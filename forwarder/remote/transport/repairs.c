#include "forwarder/remote/transport/repairs.h"

#include "common/util.h"
#include "forwarder/memory/differences.h"

#include <errno.h>

/* A region's share of one block, as the client's twin has it. */
struct repair {
    uint64_t address;
    uint64_t bytes_applied;
    uint64_t region_serial;
    uint64_t twin[BLOCK_BYTES / sizeof(uint64_t)];
};

/* If memory runs out, the block's next change is a conflict, and it is noted then. */
void repairs_add(struct mirror *mirror, uint64_t block)
{
    struct pending_repairs *repairs = &mirror->repairs;
    SCOPED_LOCK(&repairs->lock);
    uint64_t *blocks = realloc(repairs->blocks, (repairs->count + 1) * sizeof(*blocks));
    if (blocks) {
        repairs->blocks = blocks;
        blocks[repairs->count++] = block;
    }
}

/* The caller frees the list. */
static uint64_t *take_blocks(struct pending_repairs *repairs, size_t *count)
{
    SCOPED_LOCK(&repairs->lock);
    uint64_t *blocks = repairs->blocks;
    repairs->blocks = NULL;
    *count = atomic_exchange(&repairs->count, 0);
    return blocks;
}

static int by_value(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static bool compose_repairs(struct mirror *mirror, uintptr_t block, struct buffer *payload)
{
    SCOPED_READING(&mirror->lock);
    SCOPED_LOCK(mirror_lock_for(mirror, block));
    for (size_t i = mirror_position(mirror, block);
         i < mirror->count && mirror->regions[i].start < block + BLOCK_BYTES; i++) {
        const struct region *region = &mirror->regions[i];
        if (!region->twin || units_state_at(region, block) != UNIT_HELD) {
            continue;
        }
        struct repair *repair = buffer_extend(payload, sizeof(*repair));
        if (!repair) {
            return false;
        }
        repair->address = larger(block, region->start);
        repair->bytes_applied = mirror->bytes_applied;
        repair->region_serial = region->serial;
        memcpy(repair->twin, mirror_share_of(region, block).twin, BLOCK_BYTES);
    }
    return true;
}

void repairs_send(struct mirror *mirror, struct exchange *exchange)
{
    if (mirror->repairs.count == 0) {
        return;
    }
    size_t count;
    uint64_t *blocks = take_blocks(&mirror->repairs, &count);
    qsort(blocks, count, sizeof(*blocks), by_value);
    SCOPED_BUFFER(payload);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && blocks[i] == blocks[i - 1]) {
            continue;
        }
        payload.size = 0;
        if (!(mirror->prevails ? compose_repairs(mirror, blocks[i], &payload)
                               : buffer_append(&payload, &blocks[i], sizeof(*blocks)))) {
            exchange_break(exchange, ENOMEM);
        }
        mirror->bytes_found += mirror->prevails ? payload.size : 0;
        exchange_send(exchange, (struct message_header){.type = MESSAGE_REPAIR}, payload.data,
                      payload.size);
    }
    free(blocks);
}

static void apply_repair(struct mirror *mirror, const struct repair *repair, uintptr_t *conflict)
{
    uintptr_t block = block_of(repair->address);
    SCOPED_READING(&mirror->lock);
    SCOPED_LOCK(mirror_lock_for(mirror, block));
    struct region region = mirror_next_locked(mirror, repair->address);
    if (!region.twin || region.serial != repair->region_serial || region.start > repair->address ||
        units_state_at(&region, block) != UNIT_HELD) {
        return;
    }
    if (repair->bytes_applied == mirror->bytes_found) {
        difference_adopt_twin(block, repair->twin, mirror_share_of(&region, block), conflict);
    } else {
        repairs_add(mirror, block);
    }
}

bool repairs_receive(struct mirror *mirror, const char *payload, size_t size)
{
    if (mirror->prevails) {
        const uint64_t *block = (const uint64_t *)payload;
        bool is_block = size == sizeof(*block) && *block % BLOCK_BYTES == 0;
        if (is_block) {
            repairs_add(mirror, *block);
        }
        return is_block;
    }
    uintptr_t conflict = 0;
    for (size_t i = 0; i < size / sizeof(struct repair); i++) {
        apply_repair(mirror, (const struct repair *)payload + i, &conflict);
    }
    mirror->bytes_applied += size;
    if (conflict) {
        mirror->on_conflict(mirror, conflict);
    }
    return size % sizeof(struct repair) == 0;
}
