/* The list of a mirror's regions, and the memory behind them. */
#include "forwarder/memory/mirror.h"
#include "common/util.h"
#include "forwarder/memory/differences.h"

#include <sys/mman.h>

enum { RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

bool memory_reserve(uintptr_t start, uintptr_t end)
{
    /* Before Linux 4.17 the flag is ignored, and the address is only a hint. */
    void *mapped =
        mmap((void *)start, end - start, PROT_NONE, RESERVED | MAP_FIXED_NOREPLACE, -1, 0);
    if (mapped != MAP_FAILED && mapped != (void *)start) {
        munmap(mapped, end - start);
    }
    if (mapped == (void *)start) {
        madvise(mapped, end - start, MADV_DONTDUMP);
    }
    return mapped == (void *)start;
}

void memory_close(uintptr_t start, uintptr_t end)
{
    uintptr_t first = page_ceiling(start);
    if (first < page_floor(end) && mmap((void *)first, page_floor(end) - first, PROT_NONE,
                                        RESERVED | MAP_FIXED, -1, 0) != MAP_FAILED) {
        madvise((void *)first, page_floor(end) - first, MADV_DONTDUMP);
    }
}

bool memory_open_zeroed(uintptr_t start, uintptr_t end)
{
    memory_close(start, end);
    uintptr_t first = page_floor(start);
    size_t size = page_ceiling(end) - first;
    if (mprotect((void *)first, size, PROT_READ | PROT_WRITE) != 0) {
        /* Under valgrind the zones are not reserved, so the edge pages may not exist yet. */
        memory_reserve(first, page_ceiling(start));
        memory_reserve(page_floor(end), page_ceiling(end));
        if (mprotect((void *)first, size, PROT_READ | PROT_WRITE) != 0) {
            return false;
        }
    }
    memset((void *)start, 0, smaller(page_ceiling(start), end) - start);
    uintptr_t last = larger(page_floor(end), start);
    memset((void *)last, 0, end - last);
    return true;
}

void memory_clear(void *start, size_t size)
{
    if (madvise(start, size, MADV_DONTNEED) != 0) {
        memset(start, 0, size);
    }
}

void memory_prefer_huge_pages(void *start, size_t size)
{
    enum { HUGE_PAGE_BYTES = 2 << 20 };
    if (size >= HUGE_PAGE_BYTES) {
        madvise(start, size, MADV_HUGEPAGE);
    }
}

bool memory_share(uintptr_t start, uintptr_t end, int fd)
{
    return mmap((void *)start, end - start, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
                (off_t)start) != MAP_FAILED;
}

static size_t twin_size(const struct region *region)
{
    return page_ceiling(region->end) - page_floor(region->start);
}

size_t mirror_position(const struct mirror *mirror, uintptr_t address)
{
    size_t low = 0;
    size_t high = mirror->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (mirror->regions[middle].end <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

struct region mirror_next_locked(const struct mirror *mirror, uintptr_t address)
{
    size_t position = mirror_position(mirror, address);
    return position < mirror->count ? mirror->regions[position] : (struct region){0};
}

struct region mirror_next(struct mirror *mirror, uintptr_t address)
{
    SCOPED_READING(&mirror->lock);
    return mirror_next_locked(mirror, address);
}

struct region mirror_find(struct mirror *mirror, uintptr_t address)
{
    struct region region = mirror_next(mirror, address);
    return region.start <= address ? region : (struct region){0};
}

/* How many awake regions start before an address. */
static size_t awake_before(const struct mirror *mirror, uintptr_t address)
{
    size_t low = 0;
    for (size_t high = mirror->awake_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (mirror->awake[middle] < address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

struct region mirror_next_awake(struct mirror *mirror, uintptr_t address)
{
    SCOPED_READING(&mirror->lock);
    size_t position = mirror_position(mirror, address);
    position = position < mirror->count ? awake_before(mirror, mirror->regions[position].start)
                                        : mirror->awake_count;
    return position < mirror->awake_count ? mirror_next_locked(mirror, mirror->awake[position])
                                          : (struct region){0};
}

pthread_mutex_t *mirror_lock_for(struct mirror *mirror, uintptr_t address)
{
    return &mirror->chunk_locks[address / CHUNK_BYTES % ARRAY_LENGTH(mirror->chunk_locks)];
}

struct block_share mirror_share_of(const struct region *region, uintptr_t address)
{
    uintptr_t block = block_of(address);
    char *twin = region->twin + (block - page_floor(region->start));
    bool is_arriving = units_state_at(region, block) == UNIT_ARRIVING;
    return (struct block_share){twin, larger(region->start, block) - block,
                                smaller(region->end - block, BLOCK_BYTES), region->serial,
                                is_arriving ? twin : (char *)(block + region->view_offset)};
}

const char *mirror_read_block(const struct mirror *mirror, const struct region *region,
                              uintptr_t block, char *room)
{
    uintptr_t view = block + region->view_offset;
    if (mirror->fragile_kinds & (1U << region->kind)) {
        return mirror->read_safely(room, view, BLOCK_BYTES) ? room : NULL;
    }
    return (const char *)view;
}

/* Counts a region that has a twin. The list of awake ones has room for every region. */
static void enlist(struct mirror *mirror, const struct region *region)
{
    if (region->upkeep == UPKEEP_DORMANT) {
        bool is_first = mirror->dormant_count == 0;
        mirror->dormant_start = smaller(region->start, is_first ? SIZE_MAX : mirror->dormant_start);
        mirror->dormant_end = larger(region->end, is_first ? 0 : mirror->dormant_end);
        mirror->dormant_count++;
        return;
    }
    size_t position = awake_before(mirror, region->start);
    uintptr_t *place = mirror->awake + position;
    memmove(place + 1, place, (mirror->awake_count++ - position) * sizeof(*place));
    *place = region->start;
    mirror->mirrored++;
}

static void delist(struct mirror *mirror, const struct region *region)
{
    if (region->upkeep == UPKEEP_DORMANT) {
        windows_drop(mirror, region);
        mirror->dormant_count--;
        return;
    }
    size_t position = awake_before(mirror, region->start);
    uintptr_t *place = mirror->awake + position;
    memmove(place, place + 1, (--mirror->awake_count - position) * sizeof(*place));
    mirror->mirrored--;
}

bool mirror_wake(struct mirror *mirror, uintptr_t start, uint32_t serial)
{
    SCOPED_WRITING(&mirror->lock);
    struct region found = mirror_next_locked(mirror, start);
    if (found.upkeep != UPKEEP_DORMANT || found.serial != serial) {
        return false;
    }
    struct region *region = &mirror->regions[mirror_position(mirror, start)];
    region->upkeep = UPKEEP_WHOLE;
    /* In this order, since `mirrored` is read without the lock. */
    enlist(mirror, region);
    delist(mirror, &found);
    return true;
}

/* `origin`, if there is one, is a larger region whose twin the new one inherits. */
static bool insert(struct mirror *mirror, struct region region, const struct region *origin)
{
    struct region *regions = realloc(mirror->regions, (mirror->count + 1) * sizeof(*regions));
    mirror->regions = regions ? regions : mirror->regions;
    uintptr_t *awake = realloc(mirror->awake, (mirror->count + 1) * sizeof(*awake));
    mirror->awake = awake ? awake : mirror->awake;
    region.units = region.upkeep == UPKEEP_BY_UNIT ? units_new(region.end - region.start) : NULL;
    if (!regions || !awake || (region.upkeep == UPKEEP_BY_UNIT && !region.units)) {
        free(region.units);
        return false;
    }
    region.twin = NULL;
    if (region.kind != REGION_SHARED && region.kind != REGION_ALIAS) {
        region.twin = mmap(NULL, twin_size(&region), PROT_READ | PROT_WRITE, RESERVED, -1, 0);
        if (region.twin == MAP_FAILED) {
            free(region.units);
            return false;
        }
        madvise(region.twin, twin_size(&region), MADV_DONTFORK);
        memory_prefer_huge_pages(region.twin, twin_size(&region));
        if (origin) {
            size_t skipped = page_floor(region.start) - page_floor(origin->start);
            memcpy(region.twin, origin->twin + skipped, twin_size(&region));
        }
        enlist(mirror, &region);
    }
    size_t position = mirror_position(mirror, region.start);
    memmove(regions + position + 1, regions + position,
            (mirror->count++ - position) * sizeof(region));
    regions[position] = region;
    return true;
}

static struct region take_out(struct mirror *mirror, size_t position)
{
    struct region *place = &mirror->regions[position];
    struct region region = *place;
    memmove(place, place + 1, (--mirror->count - position) * sizeof(region));
    if (region.twin) {
        delist(mirror, &region);
    }
    return region;
}

static void drop_twin(const struct region *region)
{
    if (region->twin) {
        munmap(region->twin, twin_size(region));
        free(region->units);
    }
}

static bool keep_part(struct mirror *mirror, const struct region *whole, uintptr_t start,
                      uintptr_t end)
{
    struct region part = {.start = start, .end = end, .kind = whole->kind, .serial = whole->serial};
    return start >= end || whole->kind != REGION_BORROWED || insert(mirror, part, whole);
}

static bool clear_locked(struct mirror *mirror, struct address_range range)
{
    bool kept = true;
    size_t position;
    while ((position = mirror_position(mirror, range.start)) < mirror->count &&
           mirror->regions[position].start < range.end) {
        struct region old = take_out(mirror, position);
        kept &= keep_part(mirror, &old, old.start, range.start);
        kept &= keep_part(mirror, &old, range.end, old.end);
        drop_twin(&old);
    }
    return kept;
}

bool mirror_clear(struct mirror *mirror, struct address_range range)
{
    SCOPED_WRITING(&mirror->lock);
    return clear_locked(mirror, range);
}

bool mirror_add(struct mirror *mirror, struct region region)
{
    SCOPED_WRITING(&mirror->lock);
    return clear_locked(mirror, (struct address_range){region.start, region.end}) &&
           insert(mirror, region, NULL);
}

void mirror_remove(struct mirror *mirror, uintptr_t start)
{
    SCOPED_WRITING(&mirror->lock);
    size_t position = mirror_position(mirror, start);
    if (position < mirror->count && mirror->regions[position].start == start) {
        struct region region = take_out(mirror, position);
        drop_twin(&region);
    }
}
