#include "forwarder/memory/polled_blocks.h"

#include "common/clock.h"
#include "common/util.h"
#include "forwarder/memory/differences.h"
#include "forwarder/memory/mirror.h"

static size_t length_of(const struct polled_blocks *polled)
{
    return smaller(polled->added, ARRAY_LENGTH(polled->list));
}

/* Each look at managed memory would pull it off the GPU. The other two are not in every comparison,
 * so a change there could go on asking for one. */
static bool can_be_polled(const struct region *region, uintptr_t address)
{
    return region->twin && region->start <= address && region->kind != REGION_MANAGED &&
           region->kind != REGION_BORROWED && region->upkeep == UPKEEP_WHOLE;
}

static void add(struct polled_blocks *polled, uintptr_t address)
{
    for (size_t i = 0; i < length_of(polled); i++) {
        if (polled->list[i] / BLOCK_BYTES == address / BLOCK_BYTES) {
            polled->list[i] = address;
            return;
        }
    }
    polled->list[polled->added++ % ARRAY_LENGTH(polled->list)] = address;
}

void polled_blocks_note(struct mirror *mirror, const struct buffer *lone_words)
{
    /* More than this are sparse data. */
    enum { MAX_FLAGS = 512 };
    const struct lone_word *words = (const struct lone_word *)lone_words->data;
    size_t count = lone_words->size / sizeof(*words);
    for (size_t i = 0; count <= MAX_FLAGS && i < count; i++) {
        struct region region = mirror_find(mirror, words[i].address);
        if (can_be_polled(&region, words[i].address)) {
            add(&mirror->polled, words[i].address);
            mirror->polled.last_found = now_ns();
        }
    }
}

static bool has_changed(struct mirror *mirror, uintptr_t address)
{
    SCOPED_READING(&mirror->lock);
    struct region region = mirror_next_locked(mirror, address);
    if (!can_be_polled(&region, address)) {
        return false;
    }
    SCOPED_LOCK(mirror_lock_for(mirror, address));
    _Alignas(LINE_BYTES) char room[BLOCK_BYTES];
    const char *content = mirror_read_block(mirror, &region, block_of(address), room);
    return content && difference_exists(content, mirror_share_of(&region, address));
}

bool polled_blocks_have_changed(struct mirror *mirror)
{
    const struct polled_blocks *polled = &mirror->polled;
    for (size_t i = 0; i < length_of(polled); i++) {
        if (has_changed(mirror, polled->list[i])) {
            return true;
        }
    }
    return false;
}
