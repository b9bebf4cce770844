#include "forwarder/memory/lone_words.h"

#include "common/util.h"
#include "forwarder/memory/differences.h"
#include "forwarder/memory/mirror.h"

/* How many words stay watched once they have stopped changing. */
enum { IDLE_WORDS = 32 };

struct watched_word {
    struct lone_word word;
    /* What the twin held when it was read. If that changes, the reading is out of date. */
    uint64_t twin;
    uint64_t mask;
    uint32_t region_serial;
    bool is_read;
    uint64_t last_changed;
};

static int by_address(const void *a, const void *b)
{
    uintptr_t first = ((const struct lone_word *)a)->address;
    uintptr_t second = ((const struct lone_word *)b)->address;
    return (first > second) - (first < second);
}

static int most_needed_first(const void *a, const void *b)
{
    uint64_t first = ((const struct watched_word *)a)->last_changed;
    uint64_t second = ((const struct watched_word *)b)->last_changed;
    return (first < second) - (first > second);
}

static uintptr_t start_of(const struct watched_word *watched)
{
    return watched->word.address & ~(sizeof(uint64_t) - 1);
}

/* Its kind is REGION_NONE if the word is no longer mirrored. So it is if its address is where an
 * earlier region began, in the middle of the word: today's region has an entry of its own for it.
 */
static struct region region_of(const struct mirror *mirror, const struct watched_word *watched)
{
    struct region region = mirror_next_locked(mirror, watched->word.address);
    bool holds_it = region.twin &&
                    larger(region.start, start_of(watched)) == watched->word.address &&
                    units_state_at(&region, watched->word.address) == UNIT_HELD;
    return holds_it ? region : (struct region){0};
}

static uint64_t twin_of(const struct region *region, const struct watched_word *watched)
{
    return *(const uint64_t *)(region->twin + (start_of(watched) - page_floor(region->start)));
}

/* Needs the word's lock. */
static void read_word(const struct mirror *mirror, const struct region *region,
                      struct watched_word *watched)
{
    uintptr_t start = start_of(watched);
    uintptr_t view = start + region->view_offset;
    watched->is_read = region->kind != REGION_NONE;
    if (watched->is_read && mirror->fragile_kinds & (1U << region->kind)) {
        watched->is_read = mirror->read_safely(&watched->word.value, view, sizeof(uint64_t));
    } else if (watched->is_read) {
        watched->word.value = *(const volatile uint64_t *)view;
    }
    if (watched->is_read) {
        watched->twin = twin_of(region, watched);
        watched->mask = difference_word_mask(mirror_share_of(region, start), start % BLOCK_BYTES);
        watched->region_serial = region->serial;
    }
}

void lone_words_read(struct mirror *mirror)
{
    SCOPED_READING(&mirror->lock);
    for (size_t i = 0; i < mirror->watched.count; i++) {
        struct watched_word *watched = &mirror->watched.list[i];
        SCOPED_LOCK(mirror_lock_for(mirror, watched->word.address));
        struct region region = region_of(mirror, watched);
        read_word(mirror, &region, watched);
    }
}

/* A word that is watched twice could be sent twice, which the peer would take for a conflict. */
static void drop_repeats(struct watched_words *watched)
{
    size_t kept = 1;
    for (size_t i = 1; i < watched->count; i++) {
        if (watched->list[i].word.address != watched->list[kept - 1].word.address) {
            watched->list[kept++] = watched->list[i];
        }
    }
    watched->count = kept;
}

bool lone_words_note(struct mirror *mirror, const struct buffer *found, bool *has_newer)
{
    struct watched_words *watched = &mirror->watched;
    const struct lone_word *words = (const struct lone_word *)found->data;
    size_t found_count = found->size / sizeof(*words);
    *has_newer = false;
    if (found_count == 0) {
        return true;
    }
    struct watched_word *list =
        realloc(watched->list, (watched->count + found_count) * sizeof(*list));
    if (!list) {
        return false;
    }
    watched->list = list;
    size_t sorted_count = watched->count;
    for (size_t i = 0; i < found_count; i++) {
        struct watched_word *known =
            bsearch(&words[i], list, sorted_count, sizeof(*list), by_address);
        if (!known) {
            known = &list[watched->count++];
            *known = (struct watched_word){.word = words[i]};
        }
        known->last_changed = watched->sendings;
        *has_newer |= !known->is_read || (known->word.value ^ words[i].value) & known->mask;
    }
    if (watched->count > sorted_count) {
        qsort(list, watched->count, sizeof(*list), by_address);
        drop_repeats(watched);
    }
    return true;
}

static bool take_word(struct mirror *mirror, struct watched_word *watched,
                      struct buffer *differences)
{
    uintptr_t address = watched->word.address;
    SCOPED_READING(&mirror->lock);
    SCOPED_LOCK(mirror_lock_for(mirror, address));
    struct region region = region_of(mirror, watched);
    if (region.kind == REGION_NONE || region.serial != watched->region_serial) {
        return true;
    }
    /* Its whole line has been sent since, or the peer has changed some of its bytes. */
    if (twin_of(&region, watched) != watched->twin) {
        read_word(mirror, &region, watched);
    }
    watched->last_changed = mirror->watched.sendings;
    size_t size = differences->size;
    bool fits = !watched->is_read ||
                difference_take_word(watched->word, mirror_share_of(&region, address), differences);
    mirror->bytes_found += differences->size - size;
    return fits;
}

static void forget_idle(struct watched_words *watched)
{
    if (watched->count > IDLE_WORDS) {
        qsort(watched->list, watched->count, sizeof(*watched->list), most_needed_first);
        while (watched->count > IDLE_WORDS &&
               watched->list[watched->count - 1].last_changed != watched->sendings) {
            watched->count--;
        }
        qsort(watched->list, watched->count, sizeof(*watched->list), by_address);
    }
}

bool lone_words_take(struct mirror *mirror, uintptr_t start, uintptr_t end,
                     struct buffer *differences)
{
    struct watched_words *watched = &mirror->watched;
    bool fits = true;
    for (size_t i = 0; fits && i < watched->count; i++) {
        struct watched_word *word = &watched->list[i];
        if (word->is_read && word->word.address - start < end - start &&
            (word->word.value ^ word->twin) & word->mask) {
            fits = take_word(mirror, word, differences);
        }
    }
    forget_idle(watched);
    watched->sendings++;
    return fits;
}
