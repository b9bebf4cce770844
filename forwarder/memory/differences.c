#include "forwarder/memory/differences.h"

#include "common/thread_sanitizer.h"
#include "common/util.h"
#include "forwarder/memory/address_zones.h"
#include "forwarder/memory/wide_lines.h"

/* So many in one comparison are sparse data, and not flags. */
enum { MAX_LONE_WORDS = 4096 };

static bool is_whole_block(struct block_share share)
{
    return share.start == 0 && share.end == BLOCK_BYTES;
}

static uint64_t mask_within(struct block_share share, size_t line)
{
    if (line + LINE_BYTES <= share.start || line >= share.end) {
        return 0;
    }
    uint64_t mask = UINT64_MAX;
    if (line < share.start) {
        mask <<= share.start - line;
    }
    if (line + LINE_BYTES > share.end) {
        mask &= UINT64_MAX >> (line + LINE_BYTES - share.end);
    }
    return mask;
}

/* `flips` is the sum of the bits that flipped, over a block's even words and its odd ones. */
static uint32_t digest_of(word_pair flips)
{
    return (uint32_t)(((flips[0] * 0x9e3779b97f4a7c15U) + (flips[1] * 0xbf58476d1ce4e5b9U)) >> 32);
}

static bool put_off_word(uintptr_t region_start, uintptr_t line_address, struct line line,
                         uint64_t mask, struct buffer *lone_words)
{
    size_t i = (size_t)__builtin_ctzll(mask) / WORD_BYTES;
    struct lone_word word = {larger(line_address + (i * WORD_BYTES), region_start),
                             line.pairs[i / 2][i % 2]};
    return lone_words->size < MAX_LONE_WORDS * sizeof(word) &&
           buffer_append(lone_words, &word, sizeof(word));
}

bool difference_exists(const char *content, struct block_share share)
{
    _Alignas(LINE_BYTES) char room[UNDER_THREAD_SANITIZER ? BLOCK_BYTES : 1];
    content = racing_bytes(room, content, BLOCK_BYTES);
    return memcmp(content + share.start, share.twin + share.start, share.end - share.start) != 0;
}

bool difference_find(uintptr_t address, const char *content, struct block_share share,
                     struct buffer *differences, struct buffer *lone_words)
{
    /* The program or the GPU may be writing. The next comparison finds what this one misses. */
    if (!difference_exists(content, share)) {
        return true;
    }
    _Alignas(LINE_BYTES) char room[UNDER_THREAD_SANITIZER ? BLOCK_BYTES : 1];
    content = racing_bytes(room, content, BLOCK_BYTES);
    struct block_difference header = {.address = address, .region_serial = share.region_serial};
    size_t size = differences->size;
    char *start = buffer_extend(differences,
                                sizeof(header) + ((size_t)BLOCK_LINES * (WORD_BYTES + LINE_BYTES)));
    if (!start) {
        return false;
    }
    struct line_progress begun = {start + sizeof(header), {0}};
    size_t first = has_wide_lines && is_whole_block(share)
                       ? wide_lines_find(content, share.twin, &header, &begun)
                       : 0;
    char *next = begun.next;
    word_pair flips = begun.flips;
    for (size_t line = first; line < BLOCK_LINES; line++) {
        size_t offset = line * LINE_BYTES;
        line_fetch_ahead(content + offset, share.twin + offset);
        /* Read once: what is sent and what the twin keeps must be the same. */
        struct line before = line_read(share.twin + offset);
        struct line now = is_whole_block(share) ? line_read(content + offset)
                                                : line_read_over(before, content + offset,
                                                                 mask_within(share, offset));
        uint64_t mask = line_changes(before, now);
        if (mask == 0 ||
            (line_changes_one_word(mask) &&
             put_off_word(address + share.start, address + offset, now, mask, lone_words))) {
            continue;
        }
        bool is_partial = mask != UINT64_MAX;
        header.changed_lines |= (uint64_t)1 << line;
        header.partial_lines |= (uint64_t)is_partial << line;
        flips += line_flips(before, now);
        memcpy(next, &mask, sizeof(mask));
        next += is_partial * sizeof(mask);
        line_write(next, now);
        line_write(share.twin + offset, now);
        next += LINE_BYTES;
    }
    header.flips = digest_of(flips);
    memcpy(start, &header, sizeof(header));
    differences->size = size + (header.changed_lines ? (size_t)(next - start) : 0);
    return true;
}

uint64_t difference_word_mask(struct block_share share, size_t offset)
{
    size_t in_line = offset % LINE_BYTES;
    return word_mask(mask_within(share, offset - in_line), in_line / WORD_BYTES);
}

bool difference_take_word(struct lone_word word, struct block_share share,
                          struct buffer *differences)
{
    size_t offset = word.address % BLOCK_BYTES;
    size_t line = offset / LINE_BYTES;
    size_t i = offset % LINE_BYTES / WORD_BYTES;
    char *twin = share.twin + (line * LINE_BYTES);
    struct line before = line_read(twin);
    struct line now = before;
    now.pairs[i / 2][i % 2] = word.value;
    now = line_blend(before, now, mask_within(share, line * LINE_BYTES));
    line_write(twin, now);
    uint64_t mask = line_changes(before, now);
    uint64_t line_bit = (uint64_t)1 << line;
    struct block_difference header = {word.address - offset, line_bit, line_bit,
                                      share.region_serial, digest_of(line_flips(before, now))};
    return mask == 0 || (buffer_append(differences, &header, sizeof(header)) &&
                         buffer_append(differences, &mask, sizeof(mask)) &&
                         buffer_append(differences, &now, sizeof(now)));
}

size_t difference_size(const char *start, size_t available)
{
    const struct block_difference *header = (const struct block_difference *)start;
    if (available < sizeof(*header) || header->address % BLOCK_BYTES != 0 ||
        header->address >= ADDRESS_SPACE_END || header->partial_lines & ~header->changed_lines) {
        return 0;
    }
    size_t size = sizeof(*header) +
                  ((size_t)__builtin_popcountll(header->changed_lines) * LINE_BYTES) +
                  ((size_t)__builtin_popcountll(header->partial_lines) * WORD_BYTES);
    return size <= available ? size : 0;
}

static uintptr_t first_change_of(const struct block_difference *difference)
{
    size_t line = (size_t)__builtin_ctzll(difference->changed_lines);
    uint64_t mask = difference->partial_lines >> line & 1 ? *(const uint64_t *)(difference + 1) : 1;
    return difference->address + (line * LINE_BYTES) + (size_t)__builtin_ctzll(mask);
}

/* Compiled once for each way to store, since a call for each line would show. */
static inline __attribute__((always_inline)) bool
apply_with(line_store *store, const struct block_difference *difference, struct block_share share,
           enum difference_pass pass, uintptr_t *conflict)
{
    bool left_some = false;
    bool has_all = true;
    struct line_progress begun = {(char *)(difference + 1), {0}};
    uint64_t lines = has_wide_lines && is_whole_block(share) && pass == ALL_BUT_LONE_WORDS
                         ? wide_lines_apply(difference, share.memory, share.twin, &begun)
                         : difference->changed_lines;
    uintptr_t first_changed = lines != difference->changed_lines ? first_change_of(difference) : 0;
    word_pair flips = begun.flips;
    const uint64_t *next = (const uint64_t *)begun.next;
    for (; lines; lines &= lines - 1) {
        size_t line = (size_t)__builtin_ctzll(lines);
        size_t offset = line * LINE_BYTES;
        bool is_partial = difference->partial_lines >> line & 1;
        uint64_t mask = *next | ((uint64_t)is_partial - 1);
        const uint64_t *values = next + is_partial;
        next = values + LINE_WORDS;
        bool is_at_edge = !is_whole_block(share) && mask_within(share, offset) != UINT64_MAX;
        if (is_at_edge) {
            has_all &= (mask & ~mask_within(share, offset)) == 0;
            mask &= mask_within(share, offset);
        }
        if (mask == 0) {
            continue;
        }
        char *memory = share.memory + offset;
        char *twin = share.twin + offset;
        line_fetch_ahead(memory, twin);
        if (!first_changed) {
            first_changed = difference->address + offset + (size_t)__builtin_ctzll(mask);
        }
        uint64_t lost = 0;
        bool is_lone = line_changes_one_word(mask);
        if (is_lone == (pass == LONE_WORDS)) {
            lost = is_lone || is_at_edge ? line_store_words(memory, twin, values, mask, &flips)
                                         : store(memory, twin, values, mask, &flips);
        } else if (is_lone) {
            struct line before = line_read(twin);
            flips += line_flips(before, line_blend(before, line_read(values), mask));
            left_some = true;
        }
        if (lost) {
            *conflict = difference->address + offset + (size_t)__builtin_ctzll(lost);
        }
    }
    if (!*conflict && pass != LONE_WORDS && has_all && digest_of(flips) != difference->flips) {
        *conflict = first_changed;
    }
    return left_some;
}

void difference_adopt_twin(uintptr_t address, const uint64_t *peers_twin, struct block_share share,
                           uintptr_t *conflict)
{
    word_pair flips = {0};
    for (size_t offset = 0; offset < BLOCK_BYTES; offset += LINE_BYTES) {
        const uint64_t *values = peers_twin + (offset / WORD_BYTES);
        char *twin = share.twin + offset;
        uint64_t mask =
            line_changes(line_read(twin), line_read(values)) & mask_within(share, offset);
        uint64_t lost = line_store_words(share.memory + offset, twin, values, mask, &flips);
        if (lost) {
            *conflict = address + offset + (size_t)__builtin_ctzll(lost);
        }
    }
}

#ifdef __x86_64__

WITH_MASKED_STORES static bool apply_masked(const struct block_difference *difference,
                                            struct block_share share, enum difference_pass pass,
                                            uintptr_t *conflict)
{
    return apply_with(line_store_masked, difference, share, pass, conflict);
}

#endif

bool difference_apply(const struct block_difference *difference, struct block_share share,
                      enum difference_pass pass, uintptr_t *conflict)
{
#ifdef __x86_64__
    if (has_wide_lines) {
        return apply_masked(difference, share, pass, conflict);
    }
#endif
    return apply_with(line_store_plain, difference, share, pass, conflict);
}
