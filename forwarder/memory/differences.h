/* How changes to mirrored memory are found, written down and carried out, a block at a time. */
#ifndef CUPATCH_DIFFERENCES_H
#define CUPATCH_DIFFERENCES_H

#include "common/buffer.h"

#include <stdint.h>

enum { LINE_BYTES = 64, BLOCK_BYTES = 64 * LINE_BYTES };

static inline uintptr_t block_of(uintptr_t address)
{
    return address & ~(uintptr_t)(BLOCK_BYTES - 1);
}

/* Each changed line follows, in order: its bytes, and before them, if it is partial, a uint64_t
 * with a bit for each byte that changed. */
struct block_difference {
    uint64_t address;
    uint64_t changed_lines;
    uint64_t partial_lines;
    uint32_t region_serial;
    /* A digest of the bits that flipped. The receiver gets another from its own twin if it has
     * meanwhile sent changes to the same bytes. */
    uint32_t flips;
};

/* The bytes of a block that belong to one region, as offsets; and that region's twin of it. */
struct block_share {
    char *twin;
    size_t start;
    size_t end;
    uint32_t region_serial;
    /* Where the peer's changes to the block are written. It may be the twin itself. */
    char *memory;
};

/* A word that has changed while the rest of its line has not. It may be a flag which says that
 * other data is ready, so it is sent and applied last (lone_words.h). */
struct lone_word {
    /* Of its first byte in the region, since two regions can share a word. */
    uintptr_t address;
    uint64_t value;
};

bool difference_exists(const char *content, struct block_share share);

/* Appends what differs between `content` and the twin, which it brings up to date. False if
 * memory ran out. Up to a limit, lone words are only listed, and the twin keeps their old value. */
bool difference_find(uintptr_t address, const char *content, struct block_share share,
                     struct buffer *differences, struct buffer *lone_words);

/* The bits of the word around this offset in its block that belong to the region. */
uint64_t difference_word_mask(struct block_share share, size_t offset);
/* Appends the change that makes a word of the twin `value`, and makes it. False likewise. */
bool difference_take_word(struct lone_word word, struct block_share share,
                          struct buffer *differences);

/* The size of the difference that starts here; zero if it is malformed. */
size_t difference_size(const char *start, size_t available);

enum difference_pass { ALL_BUT_LONE_WORDS, LONE_WORDS };

/* Writes the changed bytes and no others. True if it left some for the other pass. If this side has
 * changed one of them too, *conflict becomes its address, or failing that the first changed one. */
bool difference_apply(const struct block_difference *difference, struct block_share share,
                      enum difference_pass pass, uintptr_t *conflict);

/* Makes the twin equal to the peer's, and writes each byte in which they differ to memory as well.
 * If this side has changed one of those since, *conflict becomes its address. */
void difference_adopt_twin(uintptr_t address, const uint64_t *peers_twin, struct block_share share,
                           uintptr_t *conflict);

#endif
