/* Callbacks, graphs, threads and processes. */
#include "cases.h"

static void look_and_write(void *data)
{
    int *host = data;
    const char *name;
    MUST(cuGetErrorName(CUDA_ERROR_NOT_READY, &name));
    printf("callback sees %d, %s\n", *host, name);
    *host *= 10;
}

static void stream_callback(CUstream where, CUresult status, void *data)
{
    printf("stream callback: %d %d %d\n", where == stream, status, *(int *)data);
}

CASE(host_functions_run_in_stream_order)
{
    int *host = pinned_zeros(4);
    CUdeviceptr device = device_zeros(4);
    for (int i = 0; i < 4; i++) {
        MUST(LAUNCH("add", stream, &device, INT(1), INT(i + 1)));
        MUST(cuMemcpyDtoHAsync(host, device, 4, stream));
        MUST(cuLaunchHostFunc(stream, look_and_write, host));
        MUST(cuMemcpyHtoDAsync(device, host, 4, stream));
    }
    MUST(cuStreamAddCallback(stream, stream_callback, host, 0));
    MUST(cuStreamSynchronize(stream));
    SHOW(read_int(device));
}

static void raise_flag(void *flag)
{
    usleep(100000);
    CUdeviceptr unused;
    *(volatile int *)flag = (int)cuMemAlloc(&unused, 4);
}

CASE(host_function_runs_while_the_program_makes_no_call)
{
    volatile int flag = 0;
    MUST(cuLaunchHostFunc(stream, raise_flag, (void *)&flag));
    while (!flag) {
    }
    SHOW(flag);
}

CASE(launches_pile_up_behind_a_host_function)
{
    static volatile int flag;
    CUdeviceptr device = device_zeros(4);
    CUfunction add = kernel("add");
    MUST(LAUNCH("add", stream, &device, INT(1), INT(1)));
    MUST(cuLaunchHostFunc(stream, raise_flag, (void *)&flag));
    for (int i = 0; i < 6000; i++) {
        MUST(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&device, INT(1), INT(1)},
                            NULL));
    }
    SHOW(read_int(device));
}

static void negate(void *value)
{
    *(int *)value = -*(int *)value;
}

CASE(graph_copies_from_and_to_pageable_memory)
{
    int in = 1;
    int out = 0;
    int *pinned = pinned_zeros(4);
    CUdeviceptr device = device_zeros(4);
    CUgraph graph;
    CUgraphExec executable;
    CUstreamCaptureStatus status;
    MUST(LAUNCH("add", stream, &device, INT(1), INT(100)));
    MUST(cuStreamIsCapturing(stream, &status));
    SHOW(status);
    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(cuStreamIsCapturing(stream, &status));
    SHOW(status);
    MUST(cuMemcpyHtoDAsync(device, &in, 4, stream));
    MUST(LAUNCH("add", stream, &device, INT(1), INT(100)));
    MUST(cuMemcpyDtoHAsync(pinned, device, 4, stream));
    MUST(cuMemcpyDtoHAsync(&out, device, 4, stream));
    MUST(cuLaunchHostFunc(stream, negate, &out));
    MUST(cuStreamEndCapture(stream, &graph));
    MUST(cuGraphInstantiate(&executable, graph, 0));
    SHOW(out);
    for (int i = 0; i < 4; i++) {
        in = i / 2;
        MUST(cuGraphLaunch(executable, stream));
        MUST(cuStreamSynchronize(stream));
        printf("%d %d\n", out, *pinned);
    }
}

enum { INTS_IN_A_PAGE = 1024 };
static volatile int must_stop_counting;

static void *count_until_stopped(void *counter)
{
    while (!must_stop_counting) {
        ++*(volatile int *)counter;
    }
    return NULL;
}

/* The kernels and the copy's first row have the first page, its second row the third. */
CASE(thread_writes_beside_kernels_and_between_rows)
{
    int *host = pinned_zeros(3 * INTS_IN_A_PAGE * sizeof(int));
    volatile int *counter = host + INTS_IN_A_PAGE;
    CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = device_zeros(8),
                          .srcPitch = 4,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = host + 1,
                          .dstPitch = 2 * INTS_IN_A_PAGE * sizeof(int),
                          .WidthInBytes = 4,
                          .Height = 2};
    pthread_t thread;
    pthread_create(&thread, NULL, count_until_stopped, (void *)counter);
    while (!*counter) {
    }
    for (int i = 0; i < 50; i++) {
        MUST(LAUNCH("add", stream, &host, INT(1), INT(1)));
        MUST(LAUNCH("add", stream, &rows.srcDevice, INT(2), INT(2)));
        MUST(cuMemcpy2D(&rows));
    }
    MUST(cuStreamSynchronize(stream));
    must_stop_counting = 1;
    pthread_join(thread, NULL);
    int counted = *counter;
    MUST(LAUNCH("add", stream, &counter, INT(1), INT(7)));
    MUST(cuStreamSynchronize(stream));
    printf("%d %d %d %d\n", host[0], host[1], host[2 * INTS_IN_A_PAGE + 1], *counter - counted);
}

static CUdeviceptr shared;
static pthread_barrier_t barrier;
enum { ROUNDS = 300 };

static void *read_after_each_launch(void *wrong)
{
    MUST(cuCtxSetCurrent(context));
    for (int i = 1; i <= ROUNDS; i++) {
        pthread_barrier_wait(&barrier);
        *(int *)wrong += read_int(shared) != i * 8;
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

CASE(read_never_overtakes_another_threads_launch)
{
    int wrong = 0;
    pthread_t reader;
    CUfunction add = kernel("add");
    shared = device_zeros(4);
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&reader, NULL, read_after_each_launch, &wrong);
    for (int i = 0; i < ROUNDS * 8; i++) {
        MUST(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&shared, INT(1), INT(1)},
                            NULL));
        if (i % 8 == 7) {
            pthread_barrier_wait(&barrier);
            pthread_barrier_wait(&barrier);
        }
    }
    pthread_join(reader, NULL);
    SHOW(wrong);
}

static void *call_then_release(void *flags)
{
    usleep(100000);
    MUST(cuCtxSetCurrent(context));
    for (int i = 0; i < 100; i++) {
        CUevent event;
        MUST(cuEventCreate(&event, 0));
    }
    *(volatile int *)flags = 1;
    return NULL;
}

CASE(one_threads_wait_does_not_block_another)
{
    int *flags = pinned_zeros(8);
    pthread_t other;
    MUST(LAUNCH("wait_for", stream, &flags));
    pthread_create(&other, NULL, call_then_release, flags);
    SHOW(cuStreamSynchronize(stream));
    pthread_join(other, NULL);
}

static void *show_own_context(void *unused)
{
    CUcontext current;
    for (int i = 0; i < 2; i++) {
        MUST(cuCtxGetCurrent(&current));
        SHOW(current != NULL);
        MUST(cuCtxSetCurrent(context));
    }
    return unused;
}

CASE(each_thread_has_its_own_context)
{
    for (int i = 0; i < 20; i++) {
        in_thread(show_own_context, NULL);
    }
    MUST(cuCtxSetCurrent(NULL));
    show_own_context(NULL);
}

static void *count_up(void *total)
{
    MUST(cuCtxSetCurrent(context));
    CUdeviceptr device = device_zeros(4);
    for (int i = 1; i <= 200; i++) {
        MUST(LAUNCH("add", NULL, &device, INT(1), INT(1)));
        *(int *)total += read_int(device) == i;
    }
    return NULL;
}

CASE(many_threads_at_once)
{
    pthread_t threads[12];
    int totals[12] = {0};
    for (int i = 0; i < 12; i++) {
        pthread_create(&threads[i], NULL, count_up, &totals[i]);
    }
    for (int i = 0; i < 12; i++) {
        pthread_join(threads[i], NULL);
        SHOW(totals[i]);
    }
}

static void in_child(void (*run)(void))
{
    int status;
    fflush(stdout);
    if (fork() == 0) {
        run();
        exit(0);
    }
    wait(&status);
    SHOW(status);
}

static void try_the_driver(void)
{
    int number;
    CUdeviceptr device;
    CUcontext current;
    SHOW(cuDriverGetVersion(&number));
    SHOW(cuInit(0));
    SHOW(cuDeviceGetCount(&number));
    SHOW(cuCtxGetCurrent(&current));
    SHOW(cuMemAlloc(&device, 4));
}

CASE(forked_child_cannot_use_the_parents_context)
{
    CUdeviceptr device = device_zeros(4);
    for (int i = 0; i < 3; i++) {
        MUST(LAUNCH("add", stream, &device, INT(1), INT(1)));
        in_child(try_the_driver);
    }
    SHOW(read_int(device));
}

static void do_nothing(void)
{
}

/* A page that was copied for the write would leave the GPU with the old one. */
CASE(host_and_kernel_share_memory_after_a_fork)
{
    enum { LARGE_BYTES = 4 << 20 };
    int *pinned = pinned_zeros(LARGE_BYTES);
    int *own = calloc(1, LARGE_BYTES);
    CUdeviceptr mapped;
    MUST(cuMemHostRegister(own, LARGE_BYTES, CU_MEMHOSTREGISTER_DEVICEMAP));
    MUST(cuMemHostGetDevicePointer(&mapped, own, 0));
    for (int i = 0; i < 3; i++) {
        MUST(LAUNCH("add", stream, &pinned, INT(2 * INTS_IN_A_PAGE), INT(1)));
        MUST(LAUNCH("add", stream, &mapped, INT(2 * INTS_IN_A_PAGE), INT(2)));
        MUST(cuStreamSynchronize(stream));
        in_child(do_nothing);
        pinned[INTS_IN_A_PAGE] *= 10;
        own[INTS_IN_A_PAGE] *= 10;
    }
    printf("%d %d %d %d\n", pinned[0], pinned[INTS_IN_A_PAGE], own[0], own[INTS_IN_A_PAGE]);
}

static void use_the_gpu(void)
{
    open_context();
    CUdeviceptr device = device_zeros(4);
    MUST(LAUNCH("add", stream, &device, INT(1), INT(6)));
    SHOW(read_int(device));
}

CASE(uninitialised_parent_has_children_that_use_the_gpu)
{
    int number;
    MUST(cuDriverGetVersion(&number));
    SHOW(cuDeviceGetCount(&number));
    in_child(use_the_gpu);
    in_child(use_the_gpu);
    use_the_gpu();
}

CASE(uninitialised_program_sets_its_own_variables)
{
    int count = -1;
    MUST(cuDriverGetVersion(&count));
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    SHOW(cuInit(0));
}

CASE(uninitialised_program_asks_for_blocking_launches)
{
    setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    open_context();
    CUmoduleLoadingMode mode;
    MUST(cuModuleGetLoadingMode(&mode));
    SHOW(mode);
    int *host = pinned_zeros(4);
    for (int i = 0; i < 3; i++) {
        MUST(LAUNCH("add", stream, &host, INT(1), INT(1)));
        SHOW(*host);
    }
    CUdeviceptr bad = 8;
    SHOW(LAUNCH("add", stream, &bad, INT(1), INT(1)));
}

/* Stops half-way until its input has a line or ends, so that a test can act meanwhile. */
CASE(counts_until_told)
{
    CUdeviceptr device = device_zeros(4);
    for (int i = 0; i < 2000; i++) {
        MUST(LAUNCH("add", stream, &device, INT(1), INT(1)));
        if (i == 1000) {
            puts("ready");
            fflush(stdout);
            getchar();
        }
    }
    SHOW(read_int(device));
}
