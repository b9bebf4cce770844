#include "forwarder/memory/wide_lines.h"

#include <string.h>

#ifdef __x86_64__

#include <cpuid.h>

/* These versions of clang take the widest registers for a feature of their own. */
#if defined(__clang__) && __clang_major__ >= 18 && __clang_major__ < 22
#define WIDE __attribute__((target("avx512vl,avx512bw,bmi,bmi2,evex512")))
#else
#define WIDE __attribute__((target("avx512vl,avx512bw,bmi,bmi2")))
#endif

bool has_wide_lines;

/* AVX-512 VL and BW, with the kernel saving their registers. */
__attribute__((constructor, target("xsave"))) static void look_at_processor(void)
{
    enum { SAVED_STATES = 0xe6, NEEDED = bit_BMI | bit_BMI2 | bit_AVX512BW };
    unsigned int a = 0;
    unsigned int b = 0;
    unsigned int c = 0;
    unsigned int d = 0;
    has_wide_lines = __get_cpuid(1, &a, &b, &c, &d) && c & bit_OSXSAVE &&
                     (_xgetbv(0) & SAVED_STATES) == SAVED_STATES &&
                     __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_AVX512VL &&
                     (b & NEEDED) == NEEDED;
}

WIDE static word_pair sum_of_pairs(__m512i line)
{
    __m256i half =
        _mm256_add_epi64(_mm512_castsi512_si256(line), _mm512_extracti64x4_epi64(line, 1));
    return (word_pair)_mm_add_epi64(_mm256_castsi256_si128(half),
                                    _mm256_extracti128_si256(half, 1));
}

WIDE size_t wide_lines_find(const char *content, char *twin, struct block_difference *header,
                            struct line_progress *progress)
{
    char *next = progress->next;
    __m512i flips = _mm512_setzero_si512();
    uint64_t changed_lines = 0;
    uint64_t partial_lines = 0;
    size_t line = 0;
    for (; line < BLOCK_LINES; line++, content += LINE_BYTES, twin += LINE_BYTES) {
        line_fetch_ahead(content, twin);
        /* Read once: what is sent and what the twin keeps must be the same. */
        __m512i now = *(const volatile __m512i *)content;
        __m512i before = _mm512_load_si512(twin);
        uint64_t mask = _mm512_cmpneq_epi8_mask(now, before);
        if (mask == 0) {
            continue;
        }
        if (line_changes_one_word(mask)) {
            break;
        }
        uint64_t is_partial = mask != UINT64_MAX;
        changed_lines |= (uint64_t)1 << line;
        partial_lines |= is_partial << line;
        flips = _mm512_add_epi64(flips, now ^ before);
        /* The memory for a message is seldom in the cache, since it is kept for resending. */
        __builtin_prefetch((const void *)((uintptr_t)next + BLOCK_BYTES), 0, 2);
        memcpy(next, &mask, sizeof(mask));
        next += is_partial * sizeof(mask);
        _mm512_storeu_si512(next, now);
        _mm512_store_si512(twin, now);
        next += LINE_BYTES;
    }
    header->changed_lines = changed_lines;
    header->partial_lines = partial_lines;
    *progress = (struct line_progress){next, sum_of_pairs(flips)};
    return line;
}

WIDE uint64_t wide_lines_apply(const struct block_difference *difference, char *memory, char *twin,
                               struct line_progress *progress)
{
    char *next = progress->next;
    __m512i flips = _mm512_setzero_si512();
    uint64_t partial_lines = difference->partial_lines;
    uint64_t lines = difference->changed_lines;
    for (; lines; lines &= lines - 1) {
        size_t line = (size_t)__builtin_ctzll(lines);
        size_t offset = line * LINE_BYTES;
        line_fetch_ahead(memory + offset, twin + offset);
        uint64_t is_partial = partial_lines >> line & 1;
        uint64_t mask = *(const uint64_t *)next | (is_partial - 1);
        __m512i before = _mm512_load_si512(twin + offset);
        if (mask == 0 || line_changes_one_word(mask) ||
            _mm512_mask_cmpneq_epi8_mask(mask, _mm512_load_si512(memory + offset), before)) {
            break;
        }
        next += is_partial * sizeof(mask);
        __m512i after = _mm512_mask_loadu_epi8(before, mask, next);
        next += LINE_BYTES;
        flips = _mm512_add_epi64(flips, before ^ after);
        _mm512_store_si512(twin + offset, after);
        _mm512_mask_storeu_epi8(memory + offset, mask, after);
    }
    *progress = (struct line_progress){next, sum_of_pairs(flips)};
    return lines;
}

WIDE bool wide_lines_may_hold(const char *data, size_t size, uintptr_t start, uintptr_t end)
{
    __m512i starts = _mm512_set1_epi64((long long)start);
    __m512i nearest = _mm512_set1_epi64(-1);
    for (; size >= LINE_BYTES; size -= LINE_BYTES, data += LINE_BYTES) {
        nearest = _mm512_min_epu64(nearest, _mm512_sub_epi64(_mm512_loadu_si512(data), starts));
    }
    return _mm512_reduce_min_epu64(nearest) <= end - start;
}

#endif
