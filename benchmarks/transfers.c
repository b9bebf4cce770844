/* For each test's name on stdin, prints microseconds for a launch, or GB/s for a copy. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MUST(call)                                                                                 \
    if ((call) != CUDA_SUCCESS) {                                                                  \
        fprintf(stderr, "%s failed\n", #call);                                                     \
        exit(1);                                                                                   \
    }

enum { LAUNCHES = 4000, COPY_BYTES = 256 << 20 };

static const char EMPTY_KERNEL[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry empty(){ret;}";

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static double launch(CUfunction kernel, int waits)
{
    double start = seconds();
    for (int i = 0; i < LAUNCHES; i++) {
        MUST(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
        if (waits || i == LAUNCHES - 1) {
            MUST(cuStreamSynchronize(NULL));
        }
    }
    return (seconds() - start) * 1e6 / LAUNCHES;
}

/* Every byte is new each time, since unchanged pinned memory need not travel. */
static double copy(CUdeviceptr device, int is_pinned, int to_device)
{
    static unsigned char value;
    char *host = NULL;
    if (is_pinned) {
        MUST(cuMemAllocHost((void **)&host, COPY_BYTES));
    } else {
        host = malloc(COPY_BYTES);
    }
    double elapsed = 0;
    for (int warm = 0; warm < 2; warm++) {
        value = value % 100 + 1;
        MUST(cuMemsetD8(device, value + 100, COPY_BYTES));
        MUST(cuCtxSynchronize());
        if (to_device) {
            memset(host, value, COPY_BYTES);
        }
        double start = seconds();
        MUST(to_device ? cuMemcpyHtoD(device, host, COPY_BYTES)
                       : cuMemcpyDtoH(host, device, COPY_BYTES));
        elapsed = seconds() - start;
    }
    if (is_pinned) {
        MUST(cuMemFreeHost(host));
    } else {
        free(host);
    }
    return COPY_BYTES / elapsed * 1e-9;
}

int main(void)
{
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr device;
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuCtxSetCurrent(context));
    MUST(cuModuleLoadData(&module, EMPTY_KERNEL));
    MUST(cuModuleGetFunction(&kernel, module, "empty"));
    MUST(cuMemAlloc(&device, COPY_BYTES));
    for (char test[128]; fgets(test, sizeof(test), stdin); fflush(stdout)) {
        printf("%f\n", strstr(test, "aunch") ? launch(kernel, strstr(test, "wait") != NULL)
                                             : copy(device, strstr(test, "pinned") != NULL,
                                                    strstr(test, " to ") != NULL));
    }
}
