#include "forwarder/trace/profile/tally/tally.h"

#include "forwarder/trace/trace_format.h"

#include <search.h>

/* A launch takes about this long. Between two events, an empty kernel reads as about the second. */
enum { MAX_TINY_NS = 5000, EVENTS_NS = 7000 };

struct keyed_site {
    /* The record's size and function; then its kernel, if it has one, and its context. */
    uint64_t key[4];
    struct site *site;
};

struct tally *cupatch_tally_new(void)
{
    struct tally *tally = calloc(1, sizeof(*tally));
    if (tally) {
        buffer_init(&tally->spans.numbered_subjects);
    }
    return tally;
}

void cupatch_tally_free(struct tally *tally)
{
    span_lists_deinit(&tally->spans);
    tdestroy(tally->sites, free);
    tdestroy(tally->works, free);
    free(tally);
}

bool cupatch_tally_spans(struct tally *tally, const char *content, size_t size, size_t *damage)
{
    struct span_list *list = NULL;
    struct trace_name header;
    for (size_t at = 0, length; size - at >= sizeof(header); at += length) {
        memcpy(&header, content + at, sizeof(header));
        length = (size_t)header.words * TRACE_WORD_BYTES;
        if (length == 0 || length > size - at) {
            break;
        }
        if (header.kind != ENTRY_GPU_SPAN) {
            continue;
        }
        struct gpu_span_entry entry = {.start = 1};
        if (length >= sizeof(header) + sizeof(entry)) {
            memcpy(&entry, content + at + sizeof(header), sizeof(entry));
        }
        if (entry.end < entry.start) {
            *damage = at;
            break;
        }
        list = list && list->thread == header.number ? list
                                                     : span_list_of(&tally->spans, header.number);
        if (!list || !span_list_add(&tally->spans, list, &entry)) {
            return false;
        }
    }
    return true;
}

static void add(struct total *total, uint64_t nanoseconds)
{
    total->count++;
    total->nanoseconds += nanoseconds;
}

static int by_site_and_subject(const void *a, const void *b)
{
    return memcmp(a, b, offsetof(struct work, total));
}

static bool add_span(struct tally *tally, struct site *site, struct span span)
{
    struct work wanted = {.site = site, .subject = subject_of(&tally->spans, span)->word};
    struct work *work =
        site->last_work && site->last_work->subject == wanted.subject
            ? site->last_work
            : tree_find_or_add(&tally->works, &wanted, sizeof(wanted), by_site_and_subject);
    if (!work) {
        return false;
    }
    if (work->total.count == 0) {
        work->earlier = site->last_work;
        site->last_work = work;
    }
    add(&work->total, duration_of(&tally->spans, span));
    int64_t end = end_of(&tally->spans, span);
    tally->busy_until = end > tally->busy_until ? end : tally->busy_until;
    return true;
}

static void add_tiny_launch(struct cursor *cursor, uint64_t duration)
{
    if (cursor->tiny_count == MIN_TINY_RUN) {
        add(&cursor->site->tiny_calls, duration);
        return;
    }
    cursor->tiny_launches[cursor->tiny_count].site = cursor->site;
    cursor->tiny_launches[cursor->tiny_count++].duration = duration;
    for (size_t i = 0; cursor->tiny_count == MIN_TINY_RUN && i < MIN_TINY_RUN; i++) {
        add(&cursor->tiny_launches[i].site->tiny_calls, cursor->tiny_launches[i].duration);
    }
}

static bool add_work(struct tally *tally, struct cursor *cursor, const struct span_list *list,
                     struct trace_record record)
{
    struct site *site = cursor->site;
    int64_t free_since = tally->busy_until > record.start ? tally->busy_until : record.start;
    const struct subject *subject = NULL;
    cursor->gpu_ns = 0;
    for (; cursor->next_span < list->count &&
           list->spans[cursor->next_span].call_start <= record.start;
         cursor->next_span++) {
        struct span *span = &list->spans[cursor->next_span];
        if (span->call_start == record.start) {
            if (!add_span(tally, site, *span)) {
                return false;
            }
            subject = subject_of(&tally->spans, *span);
            cursor->gpu_ns += duration_of(&tally->spans, *span);
            span->repeated_site = cursor->is_repeat ? site : NULL;
            span->has_call = true;
        }
    }
    bool has_events = subject && is_from_events(subject->word);
    site->calls++;
    site->untimed_calls += !subject;
    site->startup_gpu_ns += cursor->is_repeat ? 0 : cursor->gpu_ns;
    cursor->own_ns =
        subject && !has_events ? (int64_t)((uint64_t)record.end - (uint64_t)free_since) : 0;
    if (subject && cursor->is_repeat && site->launches &&
        cursor->gpu_ns <= MAX_TINY_NS + (has_events ? EVENTS_NS : 0)) {
        add_tiny_launch(cursor, (uint64_t)record.end - (uint64_t)record.start);
    } else {
        cursor->tiny_count = 0;
    }
    return true;
}

static bool add_call(struct tally *tally, struct cursor *cursor, const struct span_list *list,
                     struct trace_record record)
{
    struct site *site = cursor->site;
    uint32_t copying_line = cursor->copying_line;
    cursor->copying_line = 0;
    if (site->role != ROLE_WORK && site->role != ROLE_WAIT) {
        return true;
    }
    cursor->is_repeat = *site->has_run;
    *site->has_run = true;
    if (site->role == ROLE_WORK) {
        return add_work(tally, cursor, list, record);
    }
    uint64_t duration = (uint64_t)record.end - (uint64_t)record.start;
    site->wait_ns += duration;
    /* A framework's copy is often an asynchronous one, and a wait for it. */
    if (cursor->is_repeat && site->line != 0 && site->line == copying_line) {
        add(&site->hidden_waits, duration);
    }
    return true;
}

static int by_key(const void *a, const void *b)
{
    const uint64_t *first = a;
    const uint64_t *second = b;
    size_t i = 0;
    while (i < 3 && first[i] == second[i]) {
        i++;
    }
    return (first[i] > second[i]) - (first[i] < second[i]);
}

static struct keyed_site *site_of(struct tally *tally, const char *bytes,
                                  struct trace_record record, const char *launches)
{
    struct keyed_site wanted = {.key = {(uint64_t)record.words << 16 | record.function}};
    size_t size = sizeof(struct trace_context) +
                  (launches[record.function - RECORD_HAS_CONTEXT] ? sizeof(uint64_t) : 0);
    memcpy(wanted.key + 1, bytes + sizeof(record),
           smaller(size, ((size_t)record.words * TRACE_WORD_BYTES) - sizeof(record)));
    return tree_find_or_add(&tally->sites, &wanted, sizeof(wanted), by_key);
}

enum tally_stop cupatch_tally_calls(struct tally *tally, struct cursor *cursor, int64_t limit,
                                    const char *launches)
{
    struct span_list *list = span_list_of(&tally->spans, cursor->thread);
    if (!list) {
        return STOP_FOR_MEMORY;
    }
    span_list_sort_by_call(list);
    struct trace_record record;
    for (size_t size; cursor->size - cursor->at >= sizeof(record); cursor->at += size) {
        const char *bytes = cursor->content + cursor->at;
        memcpy(&record, bytes, sizeof(record));
        size = (size_t)record.words * TRACE_WORD_BYTES;
        if (size < sizeof(record) || size > cursor->size - cursor->at) {
            break;
        }
        if (!(record.function & RECORD_HAS_CONTEXT) || record.end == 0 || record.result != 0) {
            continue;
        }
        cursor->start = record.start;
        if (record.end < record.start || record.start > limit) {
            return record.end < record.start ? STOP_AT_DAMAGE : STOP_AT_LIMIT;
        }
        struct keyed_site *keyed = site_of(tally, bytes, record, launches);
        if (!keyed) {
            return STOP_FOR_MEMORY;
        }
        cursor->site = keyed->site = keyed->site ? keyed->site : cursor->new_site;
        cursor->new_site = NULL;
        if (!cursor->site) {
            return STOP_FOR_SITE;
        }
        if (!add_call(tally, cursor, list, record)) {
            return STOP_FOR_MEMORY;
        }
        if (cursor->site->role == ROLE_MEMORY ||
            (cursor->site->role == ROLE_WORK && cursor->site->may_use_host)) {
            return STOP_FOR_ARGUMENTS;
        }
    }
    return STOP_AT_END;
}
