/* The profiling tap: it adds to a trace which line caused each piece of the GPU's work, and how
 * long that took.
 *
 * It lies outside the tracing tap. Before a launch, copy, allocation or wait it takes the thread's
 * stack and NVTX range (call_sites.h), and has the trace store their numbers with the call. The
 * GPU's times reach the trace later, from CUPTI (cupti_timing.h) or else from events
 * (event_timing.h). With a worker, each call that has cost a round trip is noted too. Only
 * addresses are stored of native frames; the Python in this folder and the one above finds their
 * symbols afterwards, and makes the report.
 *
 * The program's calls and their results stay as they are, and no tap sees the profiler's own. It
 * never takes Python's lock. It waits for the GPU only when a context or the process ends, and then
 * not for long. Work that it could not time is counted as lost, never guessed.
 */
#ifndef CUPATCH_PROFILE_H
#define CUPATCH_PROFILE_H

#include "forwarder/api/default_stream.h"
#include "forwarder/api/facts.h"
#include "forwarder/core/tap.h"
#include "forwarder/trace/capture.h"
#include "forwarder/trace/profile_format.h"

extern bool profile_is_on;

/* Before the trace is started. With `has_native_frames`, Python's threads get those too. */
void profile_init(bool has_native_frames);

/* As a function's route is bound, and so before any call of it, whoever makes that. */
void profile_note_first_call(uint32_t function);

/* After it is started. PyTorch asks about its context a dozen times for each launch, and to trace
 * that would cost more than the launch's stack. */
void profile_leave_out_context_queries(void);

/* In the place of trace_call. */
CUresult profile_call(const struct route *route, void *arguments, next_tap *next);

/* Of a call that starts work. */
static inline __attribute__((always_inline)) CUstream profile_stream_of(uint32_t function,
                                                                        const void *arguments)
{
    const struct function_facts *facts = &function_facts[function];
    const CUlaunchConfig *config = (void *)argument_value(facts->launch_config, arguments);
    CUstream stream =
        config ? PEEK(config).hStream : (CUstream)argument_value(facts->stream, arguments);
    return stream_or_default(function, stream);
}

/* What a launch's record has before its arguments. */
struct known_launch {
    uint64_t kernel_name;
    struct trace_context context;
};

/* The rest is for library/launches.h, and the local driver. If this is false, the launch needs
 * profile_call. */
bool profile_find_launch(CUfunction kernel, struct known_launch *known);
/* Around the driver's call. The first returns the record's start. */
int64_t profile_begin_launch(CUstream stream);
void profile_end_launch(void);

#endif
