/* What the client claims of the state of streams, events, captures and contexts, when it answers
 * a call without the server. */
#include "contract.h"

struct late_work {
    int *result;
    CUstream stream;
};

static void *put_late_from_another_thread(void *argument)
{
    const struct late_work *work = argument;
    MUST(cuCtxSetCurrent(primary));
    late_put(work->result, 3, work->stream);
    return NULL;
}

/* Such a copy has waited for its own stream, and for nothing that comes after it. */
CASE(wait_after_a_copy_to_pageable_memory)
{
    CUstream stream = new_stream(), other = new_stream();
    int *host = pinned(PAGE), *device = on_device(256), value;
    for (int round = 0; round < 4; round++) {
        late_put(host, 10 + round, round == 1 ? other : stream);
        MUST(cuMemcpyDtoHAsync(&value, P(device), sizeof(value), stream));
        if (round == 2) {
            late_put(host, 2, stream);
        } else if (round == 3) {
            in_thread(put_late_from_another_thread, &(struct late_work){host, stream});
        }
        MUST(cuStreamSynchronize(round == 1 ? other : stream));
        SHOW(*host);
    }
}

/* Each is fresh, although most were made before they were asked for. */
CASE(many_new_events_and_streams)
{
    int *host = pinned(PAGE), wrong = 0;
    for (int i = 0; i < 40; i++) {
        unsigned int flags = 9, wanted = i % 3 ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
        CUstream stream;
        CUevent event, timed;
        MUST(cuStreamCreate(&stream, wanted));
        MUST(cuStreamGetFlags(stream, &flags));
        MUST(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
        MUST(cuEventCreate(&timed, CU_EVENT_DEFAULT));
        wrong += flags != wanted || cuEventQuery(event) != CUDA_SUCCESS;
        put(host, i, stream);
        MUST(cuEventRecord(event, stream));
        MUST(cuEventRecord(timed, stream));
        while (cuEventQuery(timed) == CUDA_ERROR_NOT_READY) {
            usleep(100);
        }
        wrong += cuEventQuery(event) != CUDA_SUCCESS || *host != i;
        wrong += cuEventElapsedTime(&(float){0}, timed, timed) != CUDA_SUCCESS;
        wrong += cuEventElapsedTime(&(float){0}, event, event) != CUDA_ERROR_INVALID_HANDLE;
        MUST(cuEventDestroy(event));
        MUST(cuEventDestroy(timed));
        MUST(cuStreamDestroy(stream));
    }
    SHOW(wrong);
    SHOW(cuEventCreate(&(CUevent){0}, 64));
    SHOW(cuStreamCreate(&(CUstream){0}, 64));
}

CASE(finished_event_is_recorded_again)
{
    CUstream stream = new_stream();
    CUevent event = new_event();
    int *host = registered(PAGE), *device = on_device(256);
    for (int i = 1; i <= 3; i++) {
        close_gate(stream);
        MUST(cuEventRecord(event, stream));
        SHOW(cuEventQuery(event));
        SHOW(open_gate());
        late_put(host, i, stream);
        MUST(cuEventRecord(event, stream));
        usleep(3 * LATE_MS * 1000);
        SHOW(cuEventSynchronize(event));
        SHOW(*host);
        SHOW(cuEventQuery(event));
    }
    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    put(device, 1, stream);
    MUST(cuEventRecord(event, stream));
    MUST(cuStreamEndCapture(stream, &(CUgraph){0}));
    SHOW(cuEventQuery(event) != CUDA_SUCCESS);
}

CASE(finished_event_is_recorded_by_a_graph, NEEDS_GPU)
{
    CUstream stream = new_stream();
    CUevent events[] = {new_event(), new_event()};
    CUgraph graph = new_graph();
    CUgraphNode node;
    CUgraphNodeParams record = {CU_GRAPH_NODE_TYPE_EVENT_RECORD, .eventRecord = {events[1]}};
    MUST(cuGraphAddEventRecordNode(&node, graph, NULL, 0, events[0]));
    MUST(cuGraphAddNode(&node, graph, NULL, NULL, 0, &record));
    CUgraphExec executable = instantiate(graph);
    for (int i = 0; i < 3; i++) {
        close_gate(stream);
        MUST(cuGraphLaunch(executable, stream));
        printf("%d %d\n", cuEventQuery(events[0]), cuEventQuery(events[1]));
        open_gate();
        printf("%d %d\n", cuEventSynchronize(events[0]), cuEventSynchronize(events[1]));
    }
}

static int capture_status(CUstream stream)
{
    CUstreamCaptureStatus status;
    MUST(cuStreamIsCapturing(stream, &status));
    return status;
}

CASE(new_work_during_a_capture)
{
    CUstream stream = new_stream(), fork = new_stream();
    CUevent event = new_event();
    CUfunction store = load_store();
    int *device = on_device(PAGE), *host = pinned(PAGE);
    CUgraph graph;
    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(cuMemsetD32Async(P(device), 5, 3, stream));
    SHOW(launch(store, device + 1, 6, stream, 100));
    SHOW(capture_status(fork));
    MUST(cuEventRecord(event, stream));
    MUST(cuStreamWaitEvent(fork, event, 0));
    SHOW(capture_status(fork));
    MUST(cuMemcpyDtoHAsync(host, P(device), 12, fork));
    MUST(cuEventRecord(event, fork));
    MUST(cuStreamWaitEvent(stream, event, 0));
    MUST(cuStreamEndCapture(stream, &graph));
    SHOW(capture_status(fork));
    list("captured", host, 3);
    run(instantiate(graph), stream);
    list("run", host, 3);

    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    SHOW(capture_status(stream));
    SHOW(cuStreamQuery(stream));
    SHOW(capture_status(stream));
    SHOW(launch(store, device, 6, stream, 200));
    SHOW(cuMemsetD32Async(P(device), 5, 2, stream));
    SHOW(cuStreamEndCapture(stream, &graph));
}

static void *switch_contexts(void *other)
{
    CUcontext seen[4] = {0};
    for (int i = 0; i < 3; i++) {
        MUST(cuCtxPushCurrent(primary));
        MUST(cuCtxPushCurrent(other));
        MUST(cuCtxSetCurrent(primary));
        MUST(cuCtxGetCurrent(&seen[0]));
        MUST(cuCtxSetCurrent(other));
        MUST(cuCtxPopCurrent(&seen[1]));
        MUST(cuCtxPopCurrent(&seen[2]));
        MUST(cuCtxGetCurrent(&seen[3]));
        printf("%d %d %d %d, %d\n", seen[0] == primary, seen[1] == other, seen[2] == primary,
               !seen[3], cuCtxPopCurrent(NULL));
    }
    return NULL;
}

CASE(known_contexts_are_pushed_and_popped)
{
    in_thread(switch_contexts, new_context());
}

/* Only the first poll may be answered by the client, and only while the copy is new. */
CASE(polls_behind_a_copy)
{
    CUstream stream = new_stream();
    CUevent event = new_event();
    int *host = pinned(PAGE), *device = on_device(PAGE);
    for (int i = 1; i < 5; i++) {
        put(device, i, stream);
        MUST(cuMemcpyDtoHAsync(host, P(device), 4, stream));
        MUST(cuEventRecord(event, stream));
        while (cuEventQuery(event) == CUDA_ERROR_NOT_READY) {
        }
        SHOW(*host);
        MUST(cuMemcpyDtoHAsync(host, P(device), 4, stream));
        MUST(cuEventRecord(event, stream));
        MUST(cuStreamSynchronize(stream));
        SHOW(cuEventQuery(event));
    }
}

static void show_context_state(void)
{
    for (int i = 0; i < 3; i++) {
        unsigned int flags = 9;
        int is_active = 9, device = 9;
        MUST(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
        CUresult result = cuCtxGetDevice(&device);
        printf("active %d, device %d, %s\n", is_active, device, result ? "refused" : "answered");
    }
}

CASE(repeated_queries_follow_the_primary_context, BEFORE_INIT)
{
    CUcontext context;
    for (int round = 0; round < 2; round++) {
        MUST(cuInit(0));
        show_context_state();
        for (int i = 0; i < 2; i++) {
            MUST(cuDevicePrimaryCtxRetain(&context, 0));
            show_context_state();
        }
        MUST(cuCtxSetCurrent(context));
        show_context_state();
        MUST(cuCtxSetCurrent(NULL));
        for (int i = 0; i < 2; i++) {
            show_context_state();
            MUST(cuDevicePrimaryCtxRelease(0));
        }
    }
    SHOW(cuInit(1));
}
