/* The inner loops of differences.c for new data, in AVX-512, where a line is one register.
 *
 * Each takes the lines of a whole block in order, and stops at the first that has a lone word,
 * which needs more care. differences.c does the rest. */
#ifndef CUPATCH_WIDE_LINES_H
#define CUPATCH_WIDE_LINES_H

#include "forwarder/memory/lines.h"

/* Whether the processor can run them. */
#ifdef __x86_64__
extern bool has_wide_lines;
#else
enum { has_wide_lines = false };
#endif

/* How far a block's difference has been written, or read. */
struct line_progress {
    /* In the difference. */
    char *next;
    word_pair flips;
};

/* Returns how many lines it has compared, and sets their bits in the header. */
size_t wide_lines_find(const char *content, char *twin, struct block_difference *header,
                       struct line_progress *progress);

/* Returns the changed lines that it has left. It leaves one with a conflict too. */
uint64_t wide_lines_apply(const struct block_difference *difference, char *memory, char *twin,
                          struct line_progress *progress);

/* False if no word in the whole lines of the data lies between these two. */
bool wide_lines_may_hold(const char *data, size_t size, uintptr_t start, uintptr_t end);

#endif
