/* Vector operations on a line of 64 bytes, for differences.c. A mask has a bit for each byte. */
#ifndef CUPATCH_LINES_H
#define CUPATCH_LINES_H

#include "forwarder/memory/differences.h"

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

enum { WORD_BYTES = 8, LINE_WORDS = LINE_BYTES / WORD_BYTES, LINE_PAIRS = LINE_WORDS / 2 };
enum { BLOCK_LINES = BLOCK_BYTES / LINE_BYTES };

typedef uint64_t word_pair __attribute__((vector_size(16), aligned(WORD_BYTES), may_alias));

struct line {
    word_pair pairs[LINE_PAIRS];
};

static inline struct line line_read(const void *memory)
{
    const volatile word_pair *pairs = memory;
    return (struct line){{pairs[0], pairs[1], pairs[2], pairs[3]}};
}

/* No word is written in parts, since another thread or a kernel may be polling it. */
static inline void line_write(void *memory, struct line line)
{
    volatile word_pair *pairs = memory;
    for (size_t i = 0; i < LINE_PAIRS; i++) {
        pairs[i] = line.pairs[i];
    }
}

/* The processor's own prefetching stops at the end of each page. */
static inline void line_fetch_ahead(const char *content, const char *twin)
{
    __builtin_prefetch((const void *)((uintptr_t)content + BLOCK_BYTES), 0, 2);
    __builtin_prefetch((const void *)((uintptr_t)twin + BLOCK_BYTES), 0, 2);
}

static inline bool line_changes_one_word(uint64_t mask)
{
    return mask >> (__builtin_ctzll(mask) & ~(WORD_BYTES - 1)) <= UINT8_MAX;
}

/* The bits of a line's word that a mask covers. */
static inline uint64_t word_mask(uint64_t mask, size_t word)
{
    uint64_t spread =
        ((uint8_t)(mask >> (word * WORD_BYTES)) * 0x0101010101010101U) & 0x8040201008040201U;
    return (((spread + 0x7f7f7f7f7f7f7f7fU) >> 7) & 0x0101010101010101U) * 0xff;
}

/* The first line, with the bytes of the mask from the second. */
static inline struct line line_blend(struct line line, struct line other, uint64_t mask)
{
    for (size_t i = 0; i < LINE_PAIRS; i++) {
        word_pair bits = {word_mask(mask, 2 * i), word_mask(mask, (2 * i) + 1)};
        line.pairs[i] ^= (line.pairs[i] ^ other.pairs[i]) & bits;
    }
    return line;
}

/* The line, with the bytes of the mask from memory. It reads no word outside the mask, which
 * valgrind would report as the program's mistake. */
static inline struct line line_read_over(struct line line, const void *memory, uint64_t mask)
{
    if (mask == UINT64_MAX) {
        return line_read(memory);
    }
    const volatile uint64_t *words = memory;
    struct line other = line;
    for (size_t i = 0; i < LINE_WORDS; i++) {
        if (word_mask(mask, i)) {
            other.pairs[i / 2][i % 2] = words[i];
        }
    }
    return line_blend(line, other, mask);
}

/* The sum of the bits in which two lines differ. */
static inline word_pair line_flips(struct line a, struct line b)
{
    word_pair sum = {0};
    for (size_t i = 0; i < LINE_PAIRS; i++) {
        sum += a.pairs[i] ^ b.pairs[i];
    }
    return sum;
}

/* The mask of the bytes in which they differ. */
static inline uint64_t line_changes(struct line a, struct line b)
{
#ifdef __x86_64__
    uint64_t same = 0;
    for (size_t i = 0; i < LINE_PAIRS; i++) {
        __m128i equal = _mm_cmpeq_epi8((__m128i)a.pairs[i], (__m128i)b.pairs[i]);
        same |= (uint64_t)_mm_movemask_epi8(equal) << (i * sizeof(equal));
    }
    return ~same;
#else
    const uint8x16_t bits = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201U));
    uint8x16_t same[LINE_PAIRS];
    for (size_t i = 0; i < LINE_PAIRS; i++) {
        same[i] = vandq_u8(vceqq_u8((uint8x16_t)a.pairs[i], (uint8x16_t)b.pairs[i]), bits);
    }
    /* Adding neighbours three times gathers the bits of each word in one byte. */
    uint8x16_t sums = vpaddq_u8(vpaddq_u8(same[0], same[1]), vpaddq_u8(same[2], same[3]));
    return ~vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
#endif
}

/* Changes those bits all at once, after all that was written before. Returns the old word. */
static inline uint64_t word_blend(uint64_t *word, uint64_t value, uint64_t bits)
{
    uint64_t old = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(word, &old, (old & ~bits) | (value & bits), true,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
    }
    return old;
}

/* Writes the mask's bytes of `values` to the memory and its twin, and no others, which someone else
 * may be writing. Adds the twin's flips to *flips. Returns a mask that is empty unless the memory
 * differed from its twin in those bytes, and then begins at the first such byte. */
typedef uint64_t line_store(void *memory, void *twin, const uint64_t *values, uint64_t mask,
                            word_pair *flips);

/* For flags and counters. It misses no write that comes at the same moment, and touches no word
 * outside the mask. */
static inline uint64_t line_store_words(void *memory, void *twin, const uint64_t *values,
                                        uint64_t mask, word_pair *flips)
{
    uint64_t lost = 0;
    for (size_t i = 0; i < LINE_WORDS; i++) {
        uint64_t bits = word_mask(mask, i);
        if (bits == 0) {
            continue;
        }
        uint64_t before = ((uint64_t *)twin)[i];
        uint64_t own = (word_blend((uint64_t *)memory + i, values[i], bits) ^ before) & bits;
        lost |= own ? (uint64_t)1 << ((i * WORD_BYTES) + ((size_t)__builtin_ctzll(own) / 8)) : 0;
        (*flips)[i % 2] += (before ^ values[i]) & bits;
        ((uint64_t *)twin)[i] = before ^ ((before ^ values[i]) & bits);
    }
    return lost;
}

/* Only a word that keeps some of its bytes needs the slow, atomic way. */
static inline uint64_t line_store_plain(void *memory, void *twin, const uint64_t *values,
                                        uint64_t mask, word_pair *flips)
{
    struct line before = line_read(twin);
    struct line after = line_read(values);
    uint64_t lost = line_changes(line_read(memory), before) & mask;
    if (mask == UINT64_MAX) {
        line_write(memory, after);
    } else {
        after = line_blend(before, after, mask);
        for (size_t i = 0; i < LINE_WORDS; i++) {
            uint8_t bytes = (uint8_t)(mask >> (i * WORD_BYTES));
            uint64_t *word = (uint64_t *)memory + i;
            if (bytes == UINT8_MAX) {
                __atomic_store_n(word, values[i], __ATOMIC_RELAXED);
            } else if (bytes != 0) {
                word_blend(word, values[i], word_mask(mask, i));
            }
        }
    }
    line_write(twin, after);
    *flips += line_flips(before, after);
    return lost;
}

#ifdef __x86_64__

#define WITH_MASKED_STORES __attribute__((target("avx512vl,avx512bw")))

/* New floating-point data keeps some bytes of nearly every line, so that is the common case. */
WITH_MASKED_STORES static inline uint64_t
line_store_masked(void *memory, void *twin, const uint64_t *values, uint64_t mask, word_pair *flips)
{
    uint64_t lost = 0;
    __m256i sum = {0};
    for (size_t half = 0; half < 2; half++) {
        size_t shift = half * sizeof(sum);
        uint32_t bits = (uint32_t)(mask >> shift);
        __m256i before = ((__m256i *)twin)[half];
        __m256i after = _mm256_mask_loadu_epi8(before, bits, (const __m256i *)values + half);
        lost |= (uint64_t)_mm256_mask_cmpneq_epi8_mask(bits, ((__m256i *)memory)[half], before)
                << shift;
        sum = _mm256_add_epi64(sum, before ^ after);
        ((__m256i *)twin)[half] = after;
        _mm256_mask_storeu_epi8((__m256i *)memory + half, bits, after);
    }
    *flips +=
        (word_pair)_mm_add_epi64(_mm256_castsi256_si128(sum), _mm256_extracti128_si256(sum, 1));
    return lost;
}

#endif
#endif
