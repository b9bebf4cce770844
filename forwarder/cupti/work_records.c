#include "forwarder/cupti/work_records.h"

#include "common/buffer.h"
#include "common/util.h"

#include <search.h>

/* Work is lost if so many bytes are not taken. */
enum { MAX_WAITING_BYTES = 256 << 20 };

struct kernel_name {
    const char *text;
    uint32_t number;
};

static struct {
    pthread_mutex_t lock;
    void *names;
    uint32_t name_count;
    struct buffer waiting;
    uint64_t lost;
} records = {.lock = PTHREAD_MUTEX_INITIALIZER};

void work_records_init(void)
{
    SCOPED_LOCK(&records.lock);
    buffer_init(&records.waiting);
}

static bool append(const struct work_record *record, const char *text)
{
    char *room = records.waiting.size < MAX_WAITING_BYTES
                     ? buffer_extend(&records.waiting, sizeof(*record) + record->text_size)
                     : NULL;
    if (room) {
        memcpy(mempcpy(room, record, sizeof(*record)), text, record->text_size);
    }
    return room != NULL;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct kernel_name *)a)->text, ((const struct kernel_name *)b)->text);
}

/* Zero if memory has run out. Nothing says how long CUPTI's own text lasts. */
static uint32_t number_of(const char *text)
{
    struct kernel_name **known =
        tfind(&(struct kernel_name){.text = text}, &records.names, compare_names);
    if (known) {
        return (*known)->number;
    }
    struct kernel_name name = {strdup(text), ++records.name_count};
    struct work_record record = {
        .name = name.number, .text_size = (uint32_t)strlen(text) + 1, .kind = WORK_NAME};
    if (name.text && append(&record, text) &&
        tree_find_or_add(&records.names, &name, sizeof(name), compare_names)) {
        return name.number;
    }
    free((void *)name.text);
    return 0;
}

void work_records_add(const struct activity *activity)
{
    struct work_record record = {.start = (int64_t)activity->start, .end = (int64_t)activity->end};
    uint32_t correlation;
    switch (activity->kind) {
    case KIND_KERNEL:
        record.kind = WORK_KERNEL;
        record.device = activity->kernel.device;
        correlation = activity->kernel.correlation;
        break;
    case KIND_COPY:
    case KIND_FILL:
        record.kind = activity->kind == KIND_COPY ? WORK_COPY : WORK_FILL;
        record.device = activity->copy_or_fill.device;
        correlation = activity->copy_or_fill.correlation;
        break;
    case KIND_PEER_COPY:
        record.kind = WORK_COPY;
        record.device = activity->peer_copy.device;
        correlation = activity->peer_copy.correlation;
        break;
    default:
        return;
    }
    record.label = work_labels_find(correlation);
    SCOPED_LOCK(&records.lock);
    if (!record.label.thread || record.start <= 0 || record.end < record.start) {
        records.lost++;
        return;
    }
    if (record.kind == WORK_KERNEL && activity->kernel.name) {
        record.name = number_of(activity->kernel.name);
    }
    records.lost += !append(&record, "");
}

void work_records_count_lost(size_t count)
{
    SCOPED_LOCK(&records.lock);
    records.lost += count;
}

struct taken_records work_records_take(char *bytes, size_t size)
{
    SCOPED_LOCK(&records.lock);
    struct buffer *waiting = &records.waiting;
    size = smaller(size, waiting->size);
    if (size > 0) {
        memcpy(bytes, waiting->data, size);
        waiting->size -= size;
        memmove(waiting->data, waiting->data + size, waiting->size);
    }
    struct taken_records taken = {size, waiting->size, records.lost};
    records.lost = 0;
    return taken;
}
