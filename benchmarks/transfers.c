/* For each test's name on stdin, prints microseconds for a launch, or GB/s for a copy. */
#include "gpu.h"

#include <math.h>
#include <semaphore.h>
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

/* NaN if the last page did not arrive. */
static double time_copy(char *host, int to_device)
{
    static size_t turn;
    size_t shift = ++turn % SHIFTS * 4096;
    if (to_device) {
        memcpy(host, noise + shift, COPY_BYTES);
    }
    double start = seconds();
    MUST(to_device ? cuMemcpyHtoD(device, host, COPY_BYTES)
                   : cuMemcpyDtoH(host, device_noise + shift, COPY_BYTES));
    MUST(cuStreamSynchronize(NULL));
    double elapsed = seconds() - start;
    char page[4096];
    size_t last = COPY_BYTES - sizeof(page);
    memcpy(page, host + last, sizeof(page));
    if (to_device) {
        MUST(cuMemcpyDtoH(page, device + last, sizeof(page)));
    }
    return memcmp(page, noise + shift + last, sizeof(page)) == 0 ? elapsed : NAN;
}

static double copy(int is_pinned, int to_device)
{
    static char *buffers[2];
    if (!noise) {
        make_noise();
    }
    if (!buffers[is_pinned]) {
        if (is_pinned) {
            MUST(cuMemAllocHost((void **)&buffers[is_pinned], COPY_BYTES));
        } else {
            buffers[is_pinned] = malloc(COPY_BYTES);
        }
        time_copy(buffers[is_pinned], to_device);
    }
    return COPY_BYTES / time_copy(buffers[is_pinned], to_device) * 1e-9;
}

int main(void)
{
    CUfunction kernel;
    MUST(cuModuleGetFunction(&kernel, load_kernels(), "nothing"));
    for (char test[128]; fgets(test, sizeof(test), stdin); fflush(stdout)) {
        printf("%f\n", strstr(test, "host function") ? await_host_functions(kernel)
                       : strstr(test, "aunch")
                           ? launch(kernel, strstr(test, "wait") != NULL)
                           : copy(strstr(test, "pinned") != NULL, strstr(test, " to ") != NULL));
    }
}
