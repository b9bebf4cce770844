/* For each test's name on stdin, prints microseconds for a launch, or GB/s for a copy. */
#include "gpu.h"

#include <math.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { LAUNCHES = 4000, COPY_BYTES = 256 << 20, SHIFTS = 64 };

/* Random bytes, on the host and on the device. A copy takes them from a new offset each time, so
 * that a forwarder gains nothing by compressing, or by leaving out what has not changed. */
static char *noise;
static CUdeviceptr device_noise;
static CUdeviceptr device;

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

static void post(void *semaphore)
{
    sem_post(semaphore);
}

/* As JAX waits: outside the driver. */
static double await_host_functions(CUfunction kernel)
{
    enum { COUNT = 100 };
    static sem_t done;
    sem_init(&done, 0, 0);
    double start = seconds();
    for (int i = 0; i < COUNT; i++) {
        MUST(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
        MUST(cuLaunchHostFunc(NULL, post, &done));
        sem_wait(&done);
    }
    return (seconds() - start) * 1e6 / COUNT;
}

static void make_noise(void)
{
    size_t size = COPY_BYTES + SHIFTS * 4096;
    noise = malloc(size);
    uint64_t state = 1;
    for (size_t i = 0; i < size; i += sizeof(state)) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        memcpy(noise + i, &state, sizeof(state));
    }
    MUST(cuMemAlloc(&device, COPY_BYTES));
    MUST(cuMemAlloc(&device_noise, size));
    MUST(cuMemcpyHtoD(device_noise, noise, size));
}

struct copy {
    bool is_pinned;
    bool goes_to_device;
    /* Whether the time includes writing the new bytes to pinned memory. */
    bool times_filling;
};

/* NaN if the last page did not arrive. */
static double time_copy(char *host, struct copy copy)
{
    static size_t turn;
    size_t shift = ++turn % SHIFTS * 4096;
    bool needs_filling = copy.is_pinned && copy.goes_to_device;
    /* As in a loop. After a pause, a forwarder may send some of the buffer while it is being
     * filled, which would be outside the time. */
    if (needs_filling && !copy.times_filling) {
        MUST(cuMemcpyHtoD(device, host, COPY_BYTES));
        MUST(cuStreamSynchronize(NULL));
    }
    double start = seconds();
    if (needs_filling) {
        memcpy(host, noise + shift, COPY_BYTES);
    }
    start = copy.times_filling ? start : seconds();
    MUST(copy.goes_to_device
             ? cuMemcpyHtoD(device, copy.is_pinned ? host : noise + shift, COPY_BYTES)
             : cuMemcpyDtoH(host, device_noise + shift, COPY_BYTES));
    MUST(cuStreamSynchronize(NULL));
    double elapsed = seconds() - start;
    char page[4096];
    size_t last = COPY_BYTES - sizeof(page);
    if (copy.goes_to_device) {
        MUST(cuMemcpyDtoH(page, device + last, sizeof(page)));
    } else {
        memcpy(page, host + last, sizeof(page));
    }
    return memcmp(page, noise + shift + last, sizeof(page)) == 0 ? elapsed : NAN;
}

static double copy_rate(const char *test)
{
    static char *buffers[2];
    struct copy copy = {strstr(test, "pinned"), strstr(test, " to "), strstr(test, "filled")};
    char **buffer = &buffers[copy.is_pinned];
    if (!noise) {
        make_noise();
    }
    if (!*buffer) {
        if (copy.is_pinned) {
            MUST(cuMemAllocHost((void **)buffer, COPY_BYTES));
        } else {
            *buffer = malloc(COPY_BYTES);
        }
        time_copy(*buffer, copy);
    }
    return COPY_BYTES / time_copy(*buffer, copy) * 1e-9;
}

int main(void)
{
    CUfunction kernel;
    MUST(cuModuleGetFunction(&kernel, load_kernels(), "nothing"));
    for (char test[128]; fgets(test, sizeof(test), stdin); fflush(stdout)) {
        printf("%f\n", strstr(test, "host function") ? await_host_functions(kernel)
                       : strstr(test, "aunch")       ? launch(kernel, strstr(test, "wait") != NULL)
                                                     : copy_rate(test));
    }
}
