#include "forwarder/remote/transport/mirror_sync.h"

#include "common/clock.h"
#include "common/util.h"
#include "forwarder/memory/differences.h"
#include "forwarder/remote/transport/bulk.h"
#include "forwarder/remote/transport/call_log.h"
#include "forwarder/remote/transport/memory_notices.h"
#include "forwarder/remote/transport/repairs.h"

#include <errno.h>

enum {
    /* Less than this is not worth waking a thread for. */
    MIN_BYTES_PER_THREAD = 1 << 20,
    /* After a thread has compared this much, the peer hears that we are alive. */
    MAX_SILENT_BYTES = 256 << 20,
    MIN_ANNOUNCED_RUN_BYTES = 1 << 15,
    /* Between unasked comparisons lies so many times their cost; after a flag, at least the second.
     */
    IDLE_SHARE = 300,
    BUSY_SHARE = 8,
    /* Lone words that still change after so many comparisons go as they were before the last. */
    MAX_COMPARISONS = 4,
};

enum cause { FOR_A_CALL, FOR_THE_TIME, FOR_A_FLAG };

struct scope {
    bool with_borrowed;
    enum cause cause;
    /* If its end is not zero, nothing else is compared. */
    struct address_range only;
};

struct scan {
    struct mirror *mirror;
    struct bulk_batch batch;
    pthread_mutex_t lock;
    struct address_range *next;
    struct address_range *end;
    /* What the threads had left over, which is sent last, as one message. */
    struct buffer *rest;
    struct buffer *lone_words;
    /* Words of the changed blocks that may point to dormant regions. */
    struct buffer *addresses;
};

static bool plan_part(const struct mirror *mirror, const struct region *region,
                      struct address_range part, struct buffer *ranges)
{
    for (uintptr_t next = part.start; next < part.end;) {
        struct address_range range = {next, part.end};
        next = region->is_tracked ? mirror->take_written(&range.start, &range.end) : range.end;
        if (range.start < range.end && !buffer_append(ranges, &range, sizeof(range))) {
            return false;
        }
    }
    return true;
}

static bool plan_region(const struct mirror *mirror, const struct region *region,
                        struct buffer *ranges)
{
    if (!region->units) {
        return plan_part(mirror, region, (struct address_range){region->start, region->end},
                         ranges);
    }
    bool fits = true;
    for (size_t i = 0, left = region->units->held; fits && left > 0; i++) {
        if (region->units->list[i].state == UNIT_HELD) {
            fits = plan_part(mirror, region, units_range(region, i), ranges);
            left--;
        }
    }
    return fits;
}

/* Lists what needs comparing. False if memory ran out. */
static bool plan(struct mirror *mirror, struct scope scope, struct buffer *ranges)
{
    if (scope.only.end) {
        return buffer_append(ranges, &scope.only, sizeof(scope.only));
    }
    SCOPED_READING(&mirror->lock);
    SCOPED_BUFFER(listed);
    bool fits = windows_list(mirror, &listed);
    const struct address_range *windows = (const struct address_range *)listed.data;
    for (size_t i = 0; fits && i < listed.size / sizeof(*windows); i++) {
        fits = plan_part(mirror, &mirror->regions[mirror_position(mirror, windows[i].start)],
                         windows[i], ranges);
    }
    for (size_t i = 0; fits && i < mirror->awake_count; i++) {
        const struct region *region = &mirror->regions[mirror_position(mirror, mirror->awake[i])];
        fits = (region->kind == REGION_BORROWED && !scope.with_borrowed) ||
               plan_region(mirror, region, ranges);
    }
    return fits;
}

static size_t size_of_all(const struct buffer *ranges)
{
    const struct address_range *list = (const struct address_range *)ranges->data;
    size_t total = 0;
    for (size_t i = 0; i < ranges->size / sizeof(*list); i++) {
        total += list[i].end - list[i].start;
    }
    return total;
}

static bool take_chunk(struct scan *scan, struct address_range *chunk)
{
    SCOPED_LOCK(&scan->lock);
    if (scan->next == scan->end) {
        return false;
    }
    uintptr_t start = scan->next->start;
    *chunk =
        (struct address_range){start, smaller(scan->next->end, (start | (CHUNK_BYTES - 1)) + 1)};
    scan->next->start = chunk->end;
    scan->next += scan->next->start == scan->next->end;
    return true;
}

/* What one thread has found. */
struct findings {
    struct buffer *changes;
    struct buffer *lone_words;
    struct buffer *addresses;
};

static bool find_lone_addresses(const struct mirror *mirror, struct findings found, size_t offset)
{
    bool fits = true;
    for (; fits && offset < found.lone_words->size; offset += sizeof(struct lone_word)) {
        const struct lone_word *word = (const struct lone_word *)(found.lone_words->data + offset);
        fits = windows_find_addresses(mirror, &word->value, sizeof(word->value), found.addresses);
    }
    return fits;
}

static bool compare_block(const struct mirror *mirror, const struct region *region, uintptr_t block,
                          struct findings found)
{
    _Alignas(LINE_BYTES) char room[BLOCK_BYTES];
    const char *content = units_state_at(region, block) == UNIT_HELD
                              ? mirror_read_block(mirror, region, block, room)
                              : NULL;
    if (!content) {
        return true;
    }
    struct block_share share = mirror_share_of(region, block);
    size_t size = found.changes->size;
    size_t words_size = found.lone_words->size;
    if (!difference_find(block, content, share, found.changes, found.lone_words)) {
        return false;
    }
    if (!mirror->wakes_by_changes) {
        return true;
    }
    /* The twin has what is sent, but for the lone words. */
    return (found.changes->size == size ||
            windows_find_addresses(mirror, share.twin, BLOCK_BYTES, found.addresses)) &&
           find_lone_addresses(mirror, found, words_size);
}

static bool compare_chunk(struct mirror *mirror, struct address_range chunk, struct findings found)
{
    SCOPED_READING(&mirror->lock);
    SCOPED_LOCK(mirror_lock_for(mirror, chunk.start));
    /* It may have been freed since the plan was made. */
    struct region region = mirror_next_locked(mirror, chunk.start);
    const struct buffer *changes = found.changes;
    size_t size = changes->size;
    for (uintptr_t block = block_of(larger(chunk.start, region.start));
         region.twin && block && block < smaller(chunk.end, region.end); block += BLOCK_BYTES) {
        if (!compare_block(mirror, &region, block, found)) {
            return false;
        }
    }
    if (changes->size > size) {
        mirror->bytes_found += changes->size - size;
    }
    return true;
}

static void scan_chunks(void *job, size_t member)
{
    struct scan *scan = job;
    struct exchange *exchange = scan->batch.exchange;
    SCOPED_BUFFER(changes);
    SCOPED_BUFFER(lone_words);
    SCOPED_BUFFER(addresses);
    message_begin(&changes);
    size_t silent_bytes = 0;
    for (struct address_range chunk; !exchange->broken && take_chunk(scan, &chunk);) {
        if (!compare_chunk(scan->mirror, chunk,
                           (struct findings){&changes, &lone_words, &addresses})) {
            exchange_break(exchange, ENOMEM);
        }
        silent_bytes += chunk.end - chunk.start;
        if (changes.size >= CHUNK_BYTES / 2 || silent_bytes >= MAX_SILENT_BYTES) {
            message_end(&changes, (struct message_header){.type = MESSAGE_MEMORY});
            bulk_batch_send(&scan->batch, member, &changes);
            message_begin(&changes);
            silent_bytes = 0;
        }
    }
    SCOPED_LOCK(&scan->lock);
    if (!buffer_append(scan->rest, changes.data + sizeof(struct message_header),
                       changes.size - sizeof(struct message_header)) ||
        !buffer_append(scan->lone_words, lone_words.data, lone_words.size) ||
        !buffer_append(scan->addresses, addresses.data, addresses.size)) {
        exchange_break(exchange, ENOMEM);
    }
}

static size_t threads_for(struct exchange *exchange, size_t bytes)
{
    size_t threads = bytes / MIN_BYTES_PER_THREAD;
    if (threads < 2) {
        return 1;
    }
    threads = smaller(threads, larger(thread_pool_usual_size(), exchange->extra_connections + 1));
    return thread_pool_grow(&exchange->senders, threads) ? threads : 1;
}

static void send_rest(struct exchange *exchange, struct buffer *rest)
{
    if (rest->size > sizeof(struct message_header)) {
        message_end(rest, (struct message_header){.type = MESSAGE_MEMORY});
        exchange_write(exchange, rest->data, rest->size);
    }
    message_begin(rest);
}

enum outcome { FOUND_ALL, FOUND_NEWER_WORD, FOUND_DORMANT_REGION };

/* Sends most of what it finds, and leaves some in `rest`. A newer word is a lone one that has
 * changed since the last reading of them. */
static enum outcome compare_all(struct mirror *mirror, struct exchange *exchange,
                                struct scope scope, struct buffer *rest)
{
    int64_t start = now_ns();
    uint64_t sent_before = exchange->bytes_sent;
    SCOPED_BUFFER(ranges);
    SCOPED_BUFFER(lone_words);
    SCOPED_BUFFER(addresses);
    if (!plan(mirror, scope, &ranges)) {
        exchange_break(exchange, ENOMEM);
        return FOUND_ALL;
    }
    size_t total = size_of_all(&ranges);
    if (total > 0) {
        static const char *const causes[] = {"a call", "the time", "a flag"};
        CALL_LOG("compares %zu bytes for %s", total, causes[scope.cause]);
    }
    struct scan scan = {.mirror = mirror,
                        .batch.exchange = exchange,
                        .next = (struct address_range *)ranges.data,
                        .end = (struct address_range *)(ranges.data + ranges.size),
                        .rest = rest,
                        .lone_words = &lone_words,
                        .addresses = &addresses};
    size_t threads = threads_for(exchange, total);
    thread_pool_run(&exchange->senders, threads, scan_chunks, &scan);
    bulk_batch_end(&scan.batch);
    /* With changes to send, the time says more about the network than about looking. */
    if (exchange->bytes_sent - sent_before < CHUNK_BYTES && !scope.only.end) {
        mirror->comparison_time = now_ns() - start;
        mirror->comparison_cost = mirror->comparison_time * (int64_t)threads;
    }
    if (scope.cause != FOR_A_CALL) {
        polled_blocks_note(mirror, &lone_words);
    }
    bool has_newer;
    if (!lone_words_note(mirror, &lone_words, &has_newer)) {
        exchange_break(exchange, ENOMEM);
    }
    if (memory_notices_wake(mirror, exchange, &addresses)) {
        return FOUND_DORMANT_REGION;
    }
    return has_newer ? FOUND_NEWER_WORD : FOUND_ALL;
}

/* One flag is often followed by others, in blocks that are not yet known to be polled. */
static int64_t next_due(const struct mirror *mirror)
{
    int64_t now = now_ns();
    size_t cost = (size_t)mirror->comparison_cost;
    size_t quiet_for = (size_t)(now - mirror->polled.last_found);
    return now + (int64_t)smaller(cost * IDLE_SHARE, larger(cost * BUSY_SHARE, quiet_for / 2));
}

static void send_changes(struct mirror *mirror, struct exchange *exchange, struct scope scope)
{
    if (mirror->mirrored == 0 && mirror->repairs.count == 0) {
        return;
    }
    repairs_send(mirror, exchange);
    SCOPED_BUFFER(rest);
    message_begin(&rest);
    /* A region that has just woken has changes of its own, which may point to yet another. */
    enum outcome outcome = FOUND_NEWER_WORD;
    for (int i = 0; outcome != FOUND_ALL && i < MAX_COMPARISONS; i += outcome == FOUND_NEWER_WORD) {
        send_rest(exchange, &rest);
        lone_words_read(mirror);
        outcome = compare_all(mirror, exchange, scope, &rest);
    }
    if (!lone_words_take(mirror, scope.only.start, scope.only.end ? scope.only.end : UINTPTR_MAX,
                         &rest)) {
        exchange_break(exchange, ENOMEM);
    }
    atomic_store_explicit(&mirror->bytes_sent, mirror->bytes_found, memory_order_release);
    send_rest(exchange, &rest);
    if (!scope.only.end) {
        mirror->next_due = next_due(mirror);
    }
}

void mirror_send_changes(struct mirror *mirror, struct exchange *exchange, bool with_borrowed)
{
    send_changes(mirror, exchange, (struct scope){.with_borrowed = with_borrowed});
}

void mirror_send_range(struct mirror *mirror, struct exchange *exchange, struct address_range range)
{
    send_changes(mirror, exchange, (struct scope){.only = range});
}

void mirror_send_if_due(struct mirror *mirror, struct exchange *exchange, bool with_borrowed)
{
    if (mirror->mirrored == 0) {
        return;
    }
    int64_t due = mirror->next_due;
    bool has_flag = now_ns() > mirror->polled.resting_until && polled_blocks_have_changed(mirror);
    if (!has_flag && now_ns() <= due) {
        return;
    }
    SCOPED_LOCK(&exchange->send_lock);
    /* Otherwise the lock's last holder has just compared. */
    if (mirror->next_due == due) {
        send_changes(mirror, exchange,
                     (struct scope){with_borrowed, .cause = has_flag ? FOR_A_FLAG : FOR_THE_TIME});
        mirror->polled.resting_until = now_ns() + mirror->comparison_time;
    }
}

static void announce_run(struct mirror *mirror, struct address_range run)
{
    if (mirror->will_write && run.end - run.start >= MIN_ANNOUNCED_RUN_BYTES) {
        mirror->will_write(mirror, run.start, run.end - run.start);
    }
}

/* False if the message is malformed. */
static bool prepare(struct mirror *mirror, const char *next, const char *end)
{
    struct address_range run = {0};
    for (size_t size; next < end; next += size) {
        size = difference_size(next, (size_t)(end - next));
        if (size == 0) {
            return false;
        }
        uintptr_t block = ((const struct block_difference *)next)->address;
        if (block != run.end) {
            announce_run(mirror, run);
            run.start = block;
        }
        run.end = block + BLOCK_BYTES;
    }
    announce_run(mirror, run);
    return true;
}

/* Bytes of a region that has just been freed are dropped. */
static bool apply_all(struct mirror *mirror, const char *next, const char *end,
                      enum difference_pass pass, uintptr_t *conflict)
{
    bool left_some = false;
    SCOPED_READING(&mirror->lock);
    for (; next < end; next += difference_size(next, (size_t)(end - next))) {
        const struct block_difference *difference = (const struct block_difference *)next;
        uintptr_t block = difference->address;
        SCOPED_LOCK(mirror_lock_for(mirror, block));
        uintptr_t own_conflict = 0;
        for (struct region region = mirror_next_locked(mirror, block);
             region.kind != REGION_NONE && region.start < block + BLOCK_BYTES;
             region = mirror_next_locked(mirror, region.end)) {
            left_some |=
                region.twin && region.serial == difference->region_serial &&
                units_state_at(&region, block) != UNIT_ABSENT &&
                difference_apply(difference, mirror_share_of(&region, block), pass, &own_conflict);
            if (region.end >= block + BLOCK_BYTES) {
                break;
            }
        }
        if (own_conflict) {
            *conflict = own_conflict;
            repairs_add(mirror, block);
        }
    }
    return left_some;
}

bool mirror_apply(struct mirror *mirror, const char *payload, size_t size)
{
    if (!prepare(mirror, payload, payload + size)) {
        return false;
    }
    uintptr_t conflict = 0;
    if (apply_all(mirror, payload, payload + size, ALL_BUT_LONE_WORDS, &conflict)) {
        apply_all(mirror, payload, payload + size, LONE_WORDS, &conflict);
    }
    mirror->bytes_applied += size;
    if (conflict && mirror->on_conflict) {
        mirror->on_conflict(mirror, conflict);
    }
    return true;
}
