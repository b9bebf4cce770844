/* A fast path for the frequent queries, which are nine in ten of a framework's. It is taken when
 * the trace or the recorder alone wants them, and compiled into each such function's entry: between
 * a program's calls the caches and the branch predictor go cold, so each table and each indirect
 * call counts. */
#ifndef CUPATCH_QUERIES_H
#define CUPATCH_QUERIES_H

#include "common/quick_clock.h"
#include "forwarder/core/backend.h"
#include "forwarder/core/tap.h"
#include "forwarder/recording/capture/recorder.h"
#include "forwarder/trace/trace_writer.h"

#define QUERY_RECORD_BYTES(arguments_size, captures)                                               \
    (sizeof(struct trace_record) + (arguments_size) + TRACE_WORD_BYTES +                           \
     ((size_t)(captures) * MAX_CAPTURE_BYTES))

/* `recorded` has QUERY_RECORD_BYTES. */
static inline __attribute__((always_inline)) CUresult
tap_query(uint16_t function, void *arguments, struct tap_description description,
          CUresult (*invoke)(void *code, const void *arguments), char *recorded)
{
    const struct route *route = tap_route_of(function);
    void *code = backend_code(route);
    size_t room = QUERY_RECORD_BYTES(description.arguments_size, description.captures);
    bool is_recorded = recorder_is_on;
    if (!code || tap_own_calls > 0 ||
        !(is_recorded ? recorder_has_opened : writer_try_to_reserve(room))) {
        return tap_call(route, arguments);
    }
    char *start = is_recorded ? recorded : writer_cursor.chunk.next;
    struct trace_record *record = (struct trace_record *)start;
    memcpy(record + 1, arguments, description.arguments_size);
    char *next = (char *)(record + 1) + description.arguments_size;
    next = description.capture_inputs ? description.capture_inputs(next, arguments) : next;
    record->function = function;
    record->start = quick_clock_ns();
    if (!is_recorded) {
        __atomic_store_n(&record->words, (uint16_t)(room / TRACE_WORD_BYTES), __ATOMIC_RELEASE);
    }

    CUresult result = invoke(code, arguments);
    int64_t end = quick_clock_ns();
    if (description.capture_outputs && result == CUDA_SUCCESS) {
        next = description.capture_outputs(next, arguments);
    }
    record->result = (int32_t)result;
    uint16_t words = trace_words_until(record, next);
    if (is_recorded) {
        memset(next, 0, TRACE_WORD_BYTES);
        record->words = words;
        record->end = end;
        recorder_put_query(record, (size_t)words * TRACE_WORD_BYTES);
    } else {
        writer_end_reserved(record, end, words);
    }
    return result;
}

#endif
