#include "differences.h"

#include "protocol.h"
#include "util.h"

enum { WORD_BYTES = 8, VECTOR_BYTES = 16, BLOCK_LINES = BLOCK_BYTES / LINE_BYTES };

#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>

static bool has_masked_stores;

/* AVX-512 VL and BW, with the kernel saving their registers. */
__attribute__((constructor, target("xsave"))) static void look_at_processor(void)
{
    enum { SAVED_STATES = 0xe6 };
    unsigned int a = 0;
    unsigned int b = 0;
    unsigned int c = 0;
    unsigned int d = 0;
    has_masked_stores = __get_cpuid(1, &a, &b, &c, &d) && c & bit_OSXSAVE &&
                        (_xgetbv(0) & SAVED_STATES) == SAVED_STATES &&
                        __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_AVX512VL &&
                        b & bit_AVX512BW;
}

/* Brings a line's twin up to date, and returns a bit for each byte that changed. */
static uint64_t take_line(const char *content, char *twin)
{
    uint64_t same = 0;
    for (size_t i = 0; i < LINE_BYTES; i += VECTOR_BYTES) {
        /* Read once: what is sent and what the twin keeps must be the same. */
        __m128i now = *(const volatile __m128i *)(content + i);
        __m128i *before = (__m128i *)(twin + i);
        same |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(now, *before)) << i;
        *before = now;
    }
    return ~same;
}

/* New floating-point data keeps some bytes of nearly every line, so this is the common case. */
__attribute__((target("avx512vl,avx512bw"))) static void
store_masked(__m256i *line, __m256i *twin, const __m256i *values, uint64_t bits)
{
    for (size_t half = 0; half < 2; half++, bits >>= sizeof(*line)) {
        __m256i bytes = _mm256_loadu_si256(values + half);
        _mm256_mask_storeu_epi8(twin + half, (uint32_t)bits, bytes);
        _mm256_mask_storeu_epi8(line + half, (uint32_t)bits, bytes);
    }
}

#else

#include <arm_neon.h>

static uint64_t take_line(const char *content, char *twin)
{
    const uint8x16_t bits = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201U));
    uint8x16_t same[LINE_BYTES / VECTOR_BYTES];
    for (size_t i = 0; i < ARRAY_LENGTH(same); i++) {
        /* Read once: what is sent and what the twin keeps must be the same. */
        uint8x16_t now = ((const volatile uint8x16_t *)content)[i];
        uint8x16_t *before = (uint8x16_t *)twin + i;
        same[i] = vandq_u8(vceqq_u8(now, *before), bits);
        *before = now;
    }
    /* Adding neighbours three times gathers the bits of each word in one byte. */
    uint8x16_t sums = vpaddq_u8(vpaddq_u8(same[0], same[1]), vpaddq_u8(same[2], same[3]));
    return ~vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
}

#endif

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

/* The processor's own prefetching stops at the end of each page. */
static void fetch_ahead(const char *content, const char *twin)
{
    __builtin_prefetch((const void *)((uintptr_t)content + BLOCK_BYTES), 0, 2);
    __builtin_prefetch((const void *)((uintptr_t)twin + BLOCK_BYTES), 0, 2);
}

bool difference_find(uintptr_t address, const char *content, struct block_share share,
                     struct buffer *differences)
{
    if (memcmp(content, share.twin, BLOCK_BYTES) == 0) {
        return true;
    }
    struct block_difference header = {.address = address};
    size_t size = differences->size;
    char *start = buffer_extend(differences,
                                sizeof(header) + ((size_t)BLOCK_LINES * (WORD_BYTES + LINE_BYTES)));
    if (!start) {
        return false;
    }
    char *next = start + sizeof(header);
    for (size_t line = 0; line < BLOCK_LINES; line++) {
        size_t offset = line * LINE_BYTES;
        fetch_ahead(content + offset, share.twin + offset);
        uint64_t mask =
            take_line(content + offset, share.twin + offset) & mask_within(share, offset);
        if (mask != 0) {
            bool is_partial = mask != UINT64_MAX;
            header.changed_lines |= (uint64_t)1 << line;
            header.partial_lines |= (uint64_t)is_partial << line;
            memcpy(next, &mask, sizeof(mask));
            next += is_partial * sizeof(mask);
            memcpy(next, share.twin + offset, LINE_BYTES);
            next += LINE_BYTES;
        }
    }
    memcpy(start, &header, sizeof(header));
    differences->size = size + (header.changed_lines ? (size_t)(next - start) : 0);
    return true;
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

static uint64_t byte_for_each_bit(uint8_t bits)
{
    uint64_t spread = (bits * 0x0101010101010101U) & 0x8040201008040201U;
    return (((spread + 0x7f7f7f7f7f7f7f7fU) >> 7) & 0x0101010101010101U) * 0xff;
}

/* A word changes all at once, for a thread or a kernel that is polling it. */
static void blend(uint64_t *word, uint64_t value, uint64_t mask)
{
    uint64_t old = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(word, &old, (old & ~mask) | (value & mask), true,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
    }
}

static void store_by_words(uint64_t *words, uint64_t *twin, const uint64_t *values, uint64_t bits)
{
    for (size_t i = 0; i < LINE_BYTES / WORD_BYTES; i++, bits >>= WORD_BYTES) {
        if ((uint8_t)bits == UINT8_MAX) {
            twin[i] = values[i];
            __atomic_store_n(&words[i], values[i], __ATOMIC_RELEASE);
        } else if ((uint8_t)bits != 0) {
            uint64_t mask = byte_for_each_bit((uint8_t)bits);
            twin[i] = (twin[i] & ~mask) | (values[i] & mask);
            blend(&words[i], values[i], mask);
        }
    }
}

static bool changes_one_word(uint64_t mask)
{
    return mask >> (__builtin_ctzll(mask) & ~(WORD_BYTES - 1)) <= UINT8_MAX;
}

bool difference_apply(const struct block_difference *difference, struct block_share share,
                      enum difference_pass pass)
{
    bool left_some = false;
    const uint64_t *next = (const uint64_t *)(difference + 1);
    for (uint64_t lines = difference->changed_lines; lines; lines &= lines - 1) {
        size_t line = (size_t)__builtin_ctzll(lines);
        size_t offset = line * LINE_BYTES;
        bool is_partial = difference->partial_lines >> line & 1;
        uint64_t mask = (*next | ((uint64_t)is_partial - 1)) & mask_within(share, offset);
        const uint64_t *values = next + is_partial;
        next = values + (LINE_BYTES / WORD_BYTES);
        void *memory = (void *)(difference->address + offset);
        void *twin = share.twin + offset;
        fetch_ahead(memory, twin);
        if (mask == 0 || changes_one_word(mask) != (pass == LONE_WORDS)) {
            left_some |= mask != 0;
#ifdef __x86_64__
        } else if (has_masked_stores && pass != LONE_WORDS) {
            store_masked(memory, twin, (const void *)values, mask);
#endif
        } else {
            store_by_words(memory, twin, values, mask);
        }
    }
    return left_some;
}
