/* What is known of the GPU's finished work, until the profiler takes it (gpu_activity.h).
 *
 * It is a stream of bytes, so that a worker can send it as it is. Any thread may add to it. */
#ifndef CUPATCH_WORK_RECORDS_H
#define CUPATCH_WORK_RECORDS_H

#include "forwarder/cupti/cupti_interface.h"
#include "forwarder/cupti/work_labels.h"

enum work_kind { WORK_KERNEL, WORK_COPY, WORK_FILL, WORK_NAME };

/* One of WORK_NAME comes before the first kernel that has its `name`, and has no times. */
struct work_record {
    struct work_label label;
    /* On CUPTI's clock. */
    int64_t start;
    int64_t end;
    /* Counted from one; or zero. */
    uint32_t name;
    /* That of the text which follows, with its zero. */
    uint32_t text_size;
    uint32_t device;
    uint32_t kind;
};

void work_records_init(void);
void work_records_add(const struct activity *activity);
void work_records_count_lost(size_t count);

struct taken_records {
    uint64_t size;
    uint64_t size_left;
    /* Records, since the last time. */
    uint64_t lost;
};

/* The last record may be cut short, and then goes on the next time. */
struct taken_records work_records_take(char *bytes, size_t size);

#endif
