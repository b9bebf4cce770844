/* Keeps a flag from overtaking the data that it announces.
 *
 * A kernel and a thread that poll each other, as NCCL's do, write data and then a flag. A
 * comparison that runs meanwhile can pass the data before it is written, and find the flag. So a
 * flag is only sent with a value that was read before a whole comparison began, and after all that
 * this found.
 *
 * Nothing marks a flag, so every lone word (differences.h) is taken for one. Those that changed
 * lately are read ahead of the first comparison, which then is usually the only one.
 *
 * A region's word is watched at most once. The peer checks all of a message against its twin before
 * it writes a lone word, so it would take a second change of one for a conflict.
 */
#ifndef CUPATCH_LONE_WORDS_H
#define CUPATCH_LONE_WORDS_H

#include "common/buffer.h"

#include <stdint.h>

struct mirror;

/* It starts as zeros. All of these need the exchange's send_lock. */
struct watched_words {
    struct watched_word *list; /* sorted by address */
    size_t count;
    uint64_t sendings;
};

/* Reads the watched words, ahead of a comparison. */
void lone_words_read(struct mirror *mirror);

/* Takes what a comparison has listed, and watches it. Sets *has_newer if any of it was written
 * after the reading. False if memory ran out. */
bool lone_words_note(struct mirror *mirror, const struct buffer *found, bool *has_newer);

/* Appends the changes that the last reading found, between two addresses. False likewise. */
bool lone_words_take(struct mirror *mirror, uintptr_t start, uintptr_t end,
                     struct buffer *differences);

#endif
