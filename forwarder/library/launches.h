/* A fast path for the launches of a local profile, which is compiled into each such function's
 * entry for the reason that queries.h gives. It is taken when no other tap wants the function, and
 * the profile already has the launch's line and its kernel's name. */
#ifndef CUPATCH_LAUNCHES_H
#define CUPATCH_LAUNCHES_H

#include "common/quick_clock.h"
#include "forwarder/core/tap.h"
#include "forwarder/trace/profile/profile.h"
#include "forwarder/trace/trace_writer.h"

static inline __attribute__((always_inline)) CUresult
tap_launch(uint16_t function, void *arguments, struct tap_description description,
           CUresult (*invoke)(void *code, const void *arguments))
{
    const struct route *route = tap_route_of(function);
    CUfunction kernel = tap_kernel_of(function, arguments);
    struct known_launch known;
    size_t room = sizeof(struct trace_record) + sizeof(known) + description.arguments_size +
                  ((size_t)description.captures * MAX_CAPTURE_BYTES);
    if (UNLIKELY(tap_own_calls > 0 || !profile_find_launch(kernel, &known) ||
                 !writer_try_to_reserve(room))) {
        return tap_call(route, arguments);
    }
    struct trace_record *record = (struct trace_record *)writer_cursor.chunk.next;
    char *next = mempcpy(record + 1, &known, sizeof(known));
    next = mempcpy(next, arguments, description.arguments_size);
    next = description.capture_inputs ? description.capture_inputs(next, arguments) : next;
    uint16_t words = trace_words_until(record, next);
    record->function = function | RECORD_HAS_CONTEXT;
    record->start = profile_begin_launch(profile_stream_of(function, arguments));
    __atomic_store_n(&record->words, words, __ATOMIC_RELEASE);
    writer_begin(record);

    CUresult result = invoke(route->driver_code, arguments);
    record->result = (int32_t)result;
    writer_end(record, quick_clock_ns(), words, false);
    profile_end_launch();
    return result;
}

#endif
