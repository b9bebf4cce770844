#include "forwarder/memory/windows.h"

#include "common/util.h"
#include "forwarder/memory/differences.h"
#include "forwarder/memory/mirror.h"
#include "forwarder/memory/wide_lines.h"

struct window {
    struct address_range range;
    size_t copies;
};

/* Where a range is, or belongs. */
static size_t position_of(const struct windows *windows, struct address_range range)
{
    size_t low = 0;
    for (size_t high = windows->count; low < high;) {
        size_t middle = (low + high) / 2;
        struct address_range other = windows->list[middle].range;
        if (other.start < range.start || (other.start == range.start && other.end < range.end)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static bool is_at(const struct windows *windows, size_t position, struct address_range range)
{
    return position < windows->count && windows->list[position].range.start == range.start &&
           windows->list[position].range.end == range.end;
}

static void remove_some(struct mirror *mirror, size_t first, size_t end)
{
    struct windows *windows = &mirror->windows;
    if (first < end) {
        memmove(windows->list + first, windows->list + end,
                (windows->count - end) * sizeof(*windows->list));
        windows->count -= end - first;
        mirror->mirrored -= end - first;
    }
}

bool windows_open(struct mirror *mirror, struct address_range range)
{
    struct windows *windows = &mirror->windows;
    SCOPED_READING(&mirror->lock);
    struct region region = mirror_next_locked(mirror, range.start);
    if (region.upkeep != UPKEEP_DORMANT || range.start < region.start || range.end > region.end ||
        range.end <= range.start) {
        return false;
    }
    SCOPED_LOCK(&windows->lock);
    size_t position = position_of(windows, range);
    if (!is_at(windows, position, range)) {
        struct window *list = realloc(windows->list, (windows->count + 1) * sizeof(*list));
        if (!list) {
            return false;
        }
        memmove(list + position + 1, list + position,
                (windows->count++ - position) * sizeof(*list));
        list[position] = (struct window){range, 0};
        windows->list = list;
        mirror->mirrored++;
    }
    windows->list[position].copies++;
    return true;
}

void windows_close(struct mirror *mirror, struct address_range range, uint32_t region_serial,
                   bool was_written)
{
    struct windows *windows = &mirror->windows;
    SCOPED_READING(&mirror->lock);
    SCOPED_LOCK(&windows->lock);
    size_t position = position_of(windows, range);
    if (!is_at(windows, position, range) || windows->list[position].copies == 0 ||
        mirror_next_locked(mirror, range.start).serial != region_serial) {
        return;
    }
    windows->list[position].copies--;
    if (windows->list[position].copies == 0 && !was_written) {
        remove_some(mirror, position, position + 1);
    }
}

bool windows_list(struct mirror *mirror, struct buffer *ranges)
{
    struct windows *windows = &mirror->windows;
    SCOPED_LOCK(&windows->lock);
    bool fits = true;
    size_t kept = 0;
    uintptr_t listed_up_to = 0;
    for (size_t i = 0; i < windows->count; i++) {
        struct window window = windows->list[i];
        struct address_range pages = {larger(page_floor(window.range.start), listed_up_to),
                                      page_ceiling(window.range.end)};
        if (pages.start < pages.end) {
            fits &= buffer_append(ranges, &pages, sizeof(pages));
            listed_up_to = pages.end;
        }
        if (window.copies > 0) {
            windows->list[kept++] = window;
        }
    }
    remove_some(mirror, kept, windows->count);
    return fits;
}

void windows_drop(struct mirror *mirror, const struct region *region)
{
    struct windows *windows = &mirror->windows;
    SCOPED_LOCK(&windows->lock);
    remove_some(mirror, position_of(windows, (struct address_range){region->start, 0}),
                position_of(windows, (struct address_range){region->end, 0}));
}

/* Nearly all data has no such word, which this shows sooner than a test of each. It goes
 * by the words' upper halves, and leaves out those after the last whole line. */
static bool may_hold_address(const char *data, size_t size, uintptr_t start, uintptr_t end)
{
    /* Not for each call's arguments, since older processors slow down after such instructions. */
    if (has_wide_lines && size >= BLOCK_BYTES) {
        return wide_lines_may_hold(data, size, start, end);
    }
    typedef uint32_t halves __attribute__((vector_size(16), aligned(1), may_alias));
    const halves *next = (const halves *)data;
    uint32_t lowest = (uint32_t)(start >> 32);
    uint32_t span = (uint32_t)(end >> 32) - lowest;
    halves found = {0};
    for (; size >= LINE_BYTES; size -= LINE_BYTES, next += 4) {
        found |= (halves)(__builtin_shufflevector(next[0], next[1], 1, 3, 5, 7) - lowest <= span) |
                 (halves)(__builtin_shufflevector(next[2], next[3], 1, 3, 5, 7) - lowest <= span);
    }
    return found[0] | found[1] | found[2] | found[3];
}

bool windows_find_addresses(const struct mirror *mirror, const void *data, size_t size,
                            struct buffer *addresses)
{
    if (mirror->dormant_count == 0) {
        return true;
    }
    uintptr_t start = mirror->dormant_start;
    uintptr_t span = mirror->dormant_end - start;
    size_t first =
        may_hold_address(data, size, start, start + span) ? 0 : size - (size % LINE_BYTES);
    for (size_t offset = first; offset + sizeof(uintptr_t) <= size; offset += sizeof(uintptr_t)) {
        uintptr_t word;
        memcpy(&word, (const char *)data + offset, sizeof(word));
        if (__builtin_expect(word - start <= span, false)) {
            uintptr_t address = word;
            if (!buffer_append(addresses, &address, sizeof(address))) {
                return false;
            }
        }
    }
    return true;
}
