/* What the client's model of the device claims (remote/client/model/). Each case makes calls that
 * are new, on both sides of a limit, after their like has succeeded. A call that is wrongly taken
 * for valid shows as a zero here, and as an error at the next wait. */
#include "contract.h"

#include <limits.h>

#define STORE(name, directives)                                                                    \
    ".visible .entry " name "(.param .u64 p, .param .u32 v) " directives                           \
    " { .reg .u64 a; .reg .u32 b;\n"                                                               \
    "  ld.param.u64 a, [p]; ld.param.u32 b, [v]; st.u32 [a], b; ret; }\n"

static const char BOUNDED_PTX[] =
    ".version 8.0\n.target sm_90\n.address_size 64\n" STORE("store", "")
        STORE("fixed_block", ".reqntid 64")
            STORE("few_threads", ".maxntid 128") ".visible .entry deep(.param .u64 p, .param .u32 "
                                                 "v) { .local .align 4 .b8 room[8192];\n"
                                                 "  .reg .u64 a, c, d; .reg .u32 b; ld.param.u64 "
                                                 "a, [p]; ld.param.u32 b, [v];\n"
                                                 "  mov.u64 c, room; mul.wide.u32 d, b, 4; add.u64 "
                                                 "d, c, d; st.local.u32 [d], b;\n"
                                                 "  ld.local.u32 b, [c+4]; st.u32 [a], b; ret; }\n";

static const CUfunction_attribute SHARED_LIMIT = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;

struct extent {
    unsigned int x, y, z;
};

static const struct extent ONE = {1, 1, 1};

static CUmodule load_bounded(void)
{
    CUmodule module;
    MUST(cuModuleLoadData(&module, BOUNDED_PTX));
    return module;
}

static CUfunction function_in(CUmodule module, const char *name)
{
    CUfunction found;
    MUST(cuModuleGetFunction(&found, module, name));
    return found;
}

static int device_limit(CUdevice_attribute attribute)
{
    int value;
    MUST(cuDeviceGetAttribute(&value, attribute, 0));
    return value;
}

/* The driver has several errors for a bad launch, which the test driver does not tell apart. */
static void try_launch(CUfunction which, int *device, struct extent grid, struct extent block)
{
    CUresult result = cuLaunchKernel(which, grid.x, grid.y, grid.z, block.x, block.y, block.z, 0,
                                     NULL, (void *[]){&device, INT(1)}, NULL);
    printf("%u,%u,%u of %u,%u,%u: %s\n", grid.x, grid.y, grid.z, block.x, block.y, block.z,
           result ? "refused" : "taken");
}

static void try_blocks(CUfunction which, int *device)
{
    FOR_EACH(struct extent, block, {32, 1, 1}, {64, 1, 1}, {128, 1, 1}, {129, 1, 1}, {1024, 1, 1},
             {1025, 1, 1}, {1, 1, 65}, {0, 1, 1}, {64, 32, 1}, {65536, 65536, 1}) {
        try_launch(which, device, ONE, block);
    }
    SHOW(cuCtxSynchronize());
}

CASE(new_blocks_of_functions_and_kernels)
{
    CUmodule module = load_bounded();
    CUlibrary library = load_library(BOUNDED_PTX);
    int *device = on_device(256);
    FOR_EACH(const char *, name, "store", "fixed_block", "few_threads") {
        puts(name);
        try_blocks(function_in(module, name), device);
        try_blocks((CUfunction)kernel_in(library, name), device);
    }
}

CASE(new_grids)
{
    CUfunction store = load_store();
    int *device = on_device(256);
    FOR_EACH(struct extent, grid, {1, 1, 1}, {100003, 1, 1}, {1, 65535, 1}, {1, 65536, 1},
             {1, 1, 65535}, {1, 1, 65536}, {1, 0, 1}, {1U << 31, 1, 1}) {
        try_launch(store, device, grid, ONE);
    }
    SHOW(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    SHOW(cuCtxSynchronize());
}

CASE(new_grids_of_clusters)
{
    CUfunction store = load_store();
    int *device = on_device(256);
    FOR_EACH(unsigned int, width, 2, 4, 32) {
        CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                     .value.clusterDim = {width, 1, 1}};
        FOR_EACH(unsigned int, grid, 32, 34, 35, 4004, 64) {
            CUlaunchConfig config = {grid, 1, 1, 32, 1, 1, 0, NULL, &cluster, 1};
            printf(" %d", cuLaunchKernelEx(&config, store, (void *[]){&device, INT(1)}, NULL) != 0);
        }
        puts("");
    }
    SHOW(cuCtxSynchronize());
}

CASE(occupancy_of_new_clusters, NEEDS_GPU)
{
    CUfunction store = load_store();
    FOR_EACH(int, allows_wide, 0, 1, 0) {
        MUST(cuFuncSetAttribute(store, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                                allows_wide));
        FOR_EACH(unsigned int, width, 1, 2, 7, 8, 9, 16, 17, 32, 33) {
            FOR_EACH(unsigned int, grid, width, 19) {
                CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                             .value.clusterDim = {width, 1, 1}};
                CUlaunchConfig config = {grid, 1, 1, 128, 1, 1, 0, NULL, &cluster, 1};
                int count = -1;
                CUresult result = cuOccupancyMaxActiveClusters(&count, store, &config);
                printf(" %d:%d", result, count);
            }
        }
        puts("");
    }
}

static void try_shared_sizes(CUfunction which, int *device, int limit)
{
    printf("%d %d\n", launch(which, device, 1, NULL, limit),
           launch(which, device, 1, NULL, limit + 1));
}

CASE(new_sizes_of_shared_memory)
{
    CUkernel in_library = kernel_in(load_library(STORE_PTX), "store");
    CUfunction its_function, store = load_store();
    int *device = on_device(256), seen = 0;
    int most = device_limit(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    MUST(cuKernelGetFunction(&its_function, in_library));
    try_shared_sizes(store, device, 48 << 10);
    FOR_EACH(int, limit, 70000, most, most + 1, 0, 1000) {
        SHOW(cuFuncSetAttribute(store, SHARED_LIMIT, limit));
        MUST(cuFuncGetAttribute(&seen, SHARED_LIMIT, store));
        SHOW(seen == limit);
        try_shared_sizes(store, device, seen);
        SHOW(cuKernelSetAttribute(SHARED_LIMIT, limit, in_library, 0));
        MUST(cuKernelGetAttribute(&seen, SHARED_LIMIT, in_library, 0));
        SHOW(seen == limit);
        try_shared_sizes((CUfunction)in_library, device, seen);
        try_shared_sizes(its_function, device, seen);
    }
    MUST(cuFuncSetAttribute(its_function, SHARED_LIMIT, 2000));
    MUST(cuKernelSetAttribute(SHARED_LIMIT, 3000, in_library, 0));
    try_shared_sizes(its_function, device, 2000);
    MUST(cuKernelGetAttribute(&seen, SHARED_LIMIT, in_library, 0));
    SHOW(seen);
    FOR_EACH(int, carveout, 50, 100, 101, -1, -2) {
        SHOW(cuFuncSetAttribute(store, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                carveout));
        MUST(cuFuncGetAttribute(&seen, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, store));
        SHOW(seen);
    }
    SHOW(cuCtxSynchronize());
}

CASE(attributes_that_come_ahead, NEEDS_GPU)
{
    CUkernel in_library = kernel_in(load_library(BOUNDED_PTX), "few_threads");
    CUfunction store = load_store();
    for (int i = 0; i <= CU_FUNC_ATTRIBUTE_MAX; i++) {
        int values[] = {-7, -7};
        CUresult first = cuFuncGetAttribute(&values[0], i, store);
        CUresult second = cuKernelGetAttribute(&values[1], i, in_library, 0);
        printf("%d: %d %d, %d %d\n", i, first, values[0], second, values[1]);
    }
    SHOW(cuFuncGetAttribute(INT(0), SHARED_LIMIT, (CUfunction)in_library));
    for (int i = 0; i <= CU_DEVICE_ATTRIBUTE_MAX; i++) {
        printf(" %d", cuDeviceGetAttribute(INT(0), i, 0));
    }
}

CASE(first_kernel_of_another_context)
{
    CUmodule module = load_bounded();
    int *device = on_device(256);
    new_context();
    CUfunction store = NULL;
    SHOW(cuModuleGetFunction(&store, module, "store") || launch(store, device, 1, NULL, 0));
    SHOW(cuCtxSynchronize());
}

CASE(attribute_is_set_from_another_context)
{
    CUfunction store = load_store();
    CUcontext own;
    int *device = on_device(256), seen = 0;
    MUST(cuCtxGetCurrent(&own));
    CUcontext other = new_context();
    FOR_EACH(int, limit, 70000, 0, 60000) {
        MUST(cuCtxSetCurrent(other));
        SHOW(cuFuncSetAttribute(store, SHARED_LIMIT, limit));
        MUST(cuCtxSetCurrent(own));
        MUST(cuFuncGetAttribute(&seen, SHARED_LIMIT, store));
        SHOW(seen);
        try_shared_sizes(store, device, limit);
    }
    SHOW(cuCtxSynchronize());
}

static size_t stack_limit(void)
{
    size_t size;
    MUST(cuCtxGetLimit(&size, CU_LIMIT_STACK_SIZE));
    return size;
}

/* Drivers differ in whether the larger stack then stays. */
CASE(stack_limit_follows_launches, NEEDS_GPU)
{
    CUmodule module = load_bounded();
    int *device = on_device(256);
    SHOW(stack_limit());
    MUST(launch(function_in(module, "store"), device, 1, NULL, 0));
    SHOW(stack_limit());
    MUST(launch(function_in(module, "deep"), device, 1, NULL, 0));
    SHOW(stack_limit());
    MUST(cuCtxSynchronize());
    SHOW(stack_limit());
    MUST(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048));
    SHOW(stack_limit());
}

static void try_ranges(char *device, char *other, char *host, size_t size, CUstream stream)
{
    static char pageable[2 * PAGE];
    FOR_EACH(size_t, start, 0, size - 8, size - 7) {
        printf("%d", cuMemcpyHtoDAsync(P(device + start), host, 8, stream));
        printf(" %d", cuMemcpyHtoDAsync(P(device + start), pageable, 8, stream));
        printf(" %d", cuMemcpyDtoHAsync(host, P(device + start), 8, stream));
        printf(" %d", cuMemcpyDtoDAsync(P(other), P(device + start), 8, stream));
        printf(" %d", cuMemcpyAsync(P(device + start), P(other), 8, stream));
        printf(" %d", cuMemsetD8Async(P(device + start), 1, 8, stream));
        printf(" %d", cuMemsetD16Async(P(device + start), 1, 4, stream));
        printf(" %d\n", cuMemsetD32Async(P(device + start), 1, 2, stream));
    }
    SHOW(cuMemsetD32Async(P(device + 2), 1, 1, stream));
    SHOW(cuStreamSynchronize(stream));
}

/* A size that is no multiple of anything, since the driver rounds what it maps. */
CASE(new_ranges_of_copies_and_fills)
{
    CUstream stream = new_stream();
    char *host = (char *)pinned(PAGE), *device = (char *)on_device(1004);
    char *other = (char *)on_device(PAGE);
    try_ranges(device, other, host, 1004, stream);
    MUST(cuMemFree(P(device)));
    SHOW(cuMemsetD8Async(P(device + 16), 1, 3, stream));
    SHOW(cuMemcpyHtoDAsync(P(device + 16), host, 3, stream));
    SHOW(cuStreamSynchronize(stream));
}

CASE(new_ranges_of_mappings)
{
    CUstream stream = new_stream();
    int *mapped = reserve(2);
    map(mapped, physical(ON_GPU));
    allow(mapped, 1, ON_GPU);
    try_ranges((char *)mapped, (char *)on_device(PAGE), (char *)pinned(PAGE), GRAIN, stream);
    MUST(cuMemUnmap(P(mapped), GRAIN));
    SHOW(cuMemsetD8Async(P(mapped + 4), 1, 3, stream));
    SHOW(cuStreamSynchronize(stream));
}

CASE(new_fills_of_pinned_memory)
{
    CUstream stream = new_stream();
    int *host = pinned(PAGE);
    FOR_EACH(size_t, count, 1, 2, PAGE_WORDS, 64 * MIB) {
        SHOW(cuMemsetD32Async(P(host), (unsigned int)count, count, stream));
    }
    SHOW(cuStreamSynchronize(stream));
    SHOW(count_of(PAGE_WORDS, host, PAGE_WORDS));
}

CASE(access_to_a_known_mapping_is_taken_away, NEEDS_GPU)
{
    CUstream stream = new_stream();
    int *mapped = reserve(1);
    map(mapped, physical(ON_GPU));
    allow(mapped, 1, ON_GPU);
    SHOW(cuMemsetD8Async(P(mapped), 1, 3, stream));
    SHOW(cuStreamSynchronize(stream));
    set_access(mapped, 1, ON_GPU, CU_MEM_ACCESS_FLAGS_PROT_NONE);
    SHOW(cuMemsetD8Async(P(mapped), 1, 5, stream));
    SHOW(cuStreamSynchronize(stream));
}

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

CASE(new_arguments_of_a_graphs_node)
{
    CUstream stream = new_stream();
    CUgraph graph = new_graph();
    CUgraphNode node;
    int *device = on_device(256), value = 0;
    CUDA_KERNEL_NODE_PARAMS launch = {
        load_store(), 1, 1, 1, 1, 1, 1, 0, (void *[]){&device, &value}};
    MUST(cuGraphAddKernelNode(&node, graph, NULL, 0, &launch));
    CUgraphExec executable = instantiate(graph);
    FOR_EACH(unsigned int, threads, 1, 1, 1, 2000, 1, 32, 32) {
        value++;
        launch.blockDimX = threads;
        SHOW(cuGraphExecKernelNodeSetParams(executable, node, &launch));
        run(executable, stream);
        SHOW(get(device));
    }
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

static void describe_address(const char *base, size_t offset)
{
    const char *address = base + offset;
    uint64_t type = 9, on_device = 9, on_host = 9, ordinal = 9, start = 9, size = 9, managed = 9;
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_HOST_POINTER,     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_IS_MANAGED};
    void *outputs[] = {&type, &on_device, &on_host, &ordinal, &start, &size, &managed};
    MUST(cuPointerGetAttributes(LENGTH(outputs), attributes, outputs, P(address)));
    printf("+%zu: type %d, ordinal %d, managed %d, size %d, at its start %d", offset, (int)type,
           (int)ordinal, (int)managed, (int)size, start == P(base));
    uint64_t single[2] = {9, 9};
    for (int i = 0; i < 2; i++) {
        printf(", result %d", cuPointerGetAttribute(&single[i], attributes[1 + i], P(address)));
    }
    FOR_EACH(uint64_t, found, on_device, on_host, single[0], single[1]) {
        printf(", %s", found == P(address) ? "itself"
                       : found == 0        ? "null"
                       : found == 9        ? "untouched"
                                           : "another");
    }
    puts("");
}

CASE(attributes_of_new_addresses)
{
    int *freed = on_device(4 * MIB), *later = pages(2 * PAGE);
    FOR_EACH(int *, base, on_device(2 * PAGE), freed, pinned(2 * PAGE), registered(2 * PAGE),
             managed(2 * PAGE), later, pages(2 * PAGE)) {
        FOR_EACH(size_t, offset, 1, 0, PAGE + 3, 2 * PAGE - 1) {
            describe_address((char *)base, offset);
        }
    }
    MUST(cuMemFree(P(freed)));
    describe_address((char *)freed, 7);
    MUST(cuMemHostRegister(later, 2 * PAGE, 0));
    describe_address((char *)later, 7);
    MUST(cuMemHostUnregister(later));
    describe_address((char *)later, 7);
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
