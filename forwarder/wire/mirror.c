/* Finds, sends and applies the changes to a mirror's regions. */
#include "mirror.h"

#include "clock.h"
#include "util.h"

#include <emmintrin.h>
#include <errno.h>

enum {
    WORD_BYTES = 8,
    LINE_WORDS = 8,
    LINE_BYTES = LINE_WORDS * WORD_BYTES,
    BLOCK_BYTES = 4096,
    /* Small enough to stay in the cache, and for the peer to apply one while the next is found. */
    MAX_CHANGES_BYTES = 1 << 18,
    /* After comparing this much, the lock is let go, and the peer hears that we are alive. */
    MAX_SCAN_BYTES = 64 << 20,
    IDLE_SHARE = 300,
};

/* A message is an array of these. */
struct changed_line {
    uint64_t address;
    uint64_t mask; /* a bit for each byte that changed */
    uint64_t words[LINE_WORDS];
};

static char *twin_at(const struct region *region, uintptr_t address)
{
    return region->twin + (address - page_floor(region->start));
}

static uint64_t mask_within(const struct region *region, uintptr_t line)
{
    if (line + LINE_BYTES <= region->start || line >= region->end) {
        return 0;
    }
    uint64_t mask = UINT64_MAX;
    if (line < region->start) {
        mask <<= region->start - line;
    }
    if (line + LINE_BYTES > region->end) {
        mask &= UINT64_MAX >> (line + LINE_BYTES - region->end);
    }
    return mask;
}

static uint64_t byte_for_each_bit(uint8_t bits)
{
    uint64_t spread = (bits * 0x0101010101010101U) & 0x8040201008040201U;
    return (((spread + 0x7f7f7f7f7f7f7f7fU) >> 7) & 0x0101010101010101U) * 0xff;
}

static bool compare_block(const struct region *region, uintptr_t address, const uint64_t *content,
                          struct buffer *changes)
{
    uint64_t *twin = (uint64_t *)twin_at(region, address);
    if (memcmp(content, twin, BLOCK_BYTES) == 0) {
        return true;
    }
    size_t size = changes->size;
    struct changed_line *lines = buffer_extend(changes, BLOCK_BYTES / LINE_BYTES * sizeof(*lines));
    if (!lines) {
        return false;
    }
    struct changed_line *line = lines;
    for (size_t first = 0; first < BLOCK_BYTES / WORD_BYTES; first += LINE_WORDS) {
        uint64_t same = 0;
        for (size_t i = 0; i < LINE_WORDS; i += 2) {
            /* Read once: what is sent and what the twin keeps must be the same. */
            __m128i now = *(const volatile __m128i *)&content[first + i];
            __m128i *before = (__m128i *)&twin[first + i];
            same |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(now, *before)) << (i * WORD_BYTES);
            *before = now;
            _mm_storeu_si128((__m128i *)&line->words[i], now);
        }
        line->address = address + (first * WORD_BYTES);
        line->mask = ~same & mask_within(region, line->address);
        line += line->mask != 0;
    }
    changes->size = size + ((size_t)(line - lines) * sizeof(*lines));
    return true;
}

static bool compare_range(const struct mirror *mirror, const struct region *region, uintptr_t start,
                          uintptr_t end, struct buffer *changes)
{
    bool fragile = mirror->fragile_kinds & (1U << region->kind);
    _Alignas(LINE_BYTES) uint64_t copy[BLOCK_BYTES / WORD_BYTES];
    for (uintptr_t block = start; block && block < end; block += BLOCK_BYTES) {
        if ((!fragile || mirror->read_safely(copy, block, BLOCK_BYTES)) &&
            !compare_block(region, block, fragile ? copy : (const uint64_t *)block, changes)) {
            return false;
        }
    }
    return true;
}

/* Moves *cursor on, to zero once all is done. False if memory ran out. */
static bool collect(struct mirror *mirror, uintptr_t *cursor, bool with_borrowed,
                    struct buffer *changes)
{
    SCOPED_LOCK(&mirror->lock);
    for (size_t scanned = 0; scanned < MAX_SCAN_BYTES && changes->size < MAX_CHANGES_BYTES;) {
        struct region region = mirror_next_locked(mirror, *cursor);
        if (region.kind == REGION_NONE) {
            *cursor = 0;
            break;
        }
        uintptr_t start = larger(*cursor, region.start) & ~(uintptr_t)(BLOCK_BYTES - 1);
        uintptr_t end =
            region.is_tracked ? region.end : smaller(region.end, start + MAX_CHANGES_BYTES);
        if (!region.twin || (region.kind == REGION_BORROWED && !with_borrowed) ||
            (region.is_tracked && !mirror->take_written(&start, &end))) {
            *cursor = region.end;
            continue;
        }
        if (!compare_range(mirror, &region, start, end, changes)) {
            return false;
        }
        *cursor = end;
        scanned += end - start;
    }
    return true;
}

bool mirror_is_due(const struct mirror *mirror)
{
    return mirror->mirrored > 0 && now_ns() > mirror->next_due;
}

void mirror_send_changes(struct mirror *mirror, struct exchange *exchange, bool with_borrowed)
{
    if (mirror->mirrored == 0) {
        return;
    }
    SCOPED_BUFFER(changes);
    int64_t start = now_ns();
    uint64_t sent_before = exchange->bytes_sent;
    for (uintptr_t cursor = 1; cursor != 0 && !exchange->broken;) {
        message_begin(&changes);
        if (!collect(mirror, &cursor, with_borrowed, &changes)) {
            exchange_break(exchange, ENOMEM);
        }
        bool found = changes.size > sizeof(struct message_header);
        if (found || cursor != 0) {
            message_end(&changes, (struct message_header){.type = MESSAGE_MEMORY});
            exchange_write(exchange, changes.data, changes.size);
        }
    }
    /* With changes to send, the time says more about the network than about looking. */
    int64_t end = now_ns();
    if (exchange->bytes_sent - sent_before < MAX_CHANGES_BYTES) {
        mirror->idle_interval = (end - start) * IDLE_SHARE;
    }
    mirror->next_due = end + mirror->idle_interval;
}

/* A word changes all at once, for a thread or a kernel that is polling it. */
static void blend(uint64_t *word, uint64_t value, uint64_t mask)
{
    uint64_t old = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(word, &old, (old & ~mask) | (value & mask), true,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
    }
}

static void apply_to_region(const struct region *region, const struct changed_line *line)
{
    uint64_t bits = region->twin ? line->mask & mask_within(region, line->address) : 0;
    if (bits == 0) {
        return;
    }
    uint64_t *words = (uint64_t *)line->address;
    uint64_t *twin = (uint64_t *)twin_at(region, line->address);
    for (size_t i = 0; i < LINE_WORDS; i++, bits >>= WORD_BYTES) {
        if ((uint8_t)bits == UINT8_MAX) {
            twin[i] = line->words[i];
            __atomic_store_n(&words[i], line->words[i], __ATOMIC_RELEASE);
        } else if ((uint8_t)bits != 0) {
            uint64_t mask = byte_for_each_bit((uint8_t)bits);
            twin[i] = (twin[i] & ~mask) | (line->words[i] & mask);
            blend(&words[i], line->words[i], mask);
        }
    }
}

static bool changes_one_word(const struct changed_line *line)
{
    return line->mask &&
           line->mask >> (__builtin_ctzll(line->mask) & ~(WORD_BYTES - 1)) <= UINT8_MAX;
}

/* `region` is the last one that was used. Bytes of a region that has just been freed are dropped.
 */
static void apply_line(const struct mirror *mirror, struct region *region,
                       const struct changed_line *line)
{
    for (uintptr_t next = line->address; next < line->address + LINE_BYTES; next = region->end) {
        if (next < region->start || next >= region->end) {
            *region = mirror_next_locked(mirror, next);
        }
        if (region->kind == REGION_NONE) {
            return;
        }
        apply_to_region(region, line);
    }
}

bool mirror_apply(struct mirror *mirror, const char *payload, size_t size)
{
    if (size % sizeof(struct changed_line) != 0) {
        return false;
    }
    const struct changed_line *lines = (const struct changed_line *)payload;
    const struct changed_line *end = lines + (size / sizeof(*lines));
    SCOPED_LOCK(&mirror->lock);
    struct region region = {0};
    bool has_lone_words = false;
    for (const struct changed_line *line = lines; line < end; line++) {
        if (line->address % LINE_BYTES != 0 || line->address >= ADDRESS_SPACE_END) {
            return false;
        }
        has_lone_words |= changes_one_word(line);
        if (!changes_one_word(line)) {
            apply_line(mirror, &region, line);
        }
    }
    /* A lone word may be a flag that says the rest is ready, so those go last. */
    for (const struct changed_line *line = lines; has_lone_words && line < end; line++) {
        if (changes_one_word(line)) {
            apply_line(mirror, &region, line);
        }
    }
    return true;
}
