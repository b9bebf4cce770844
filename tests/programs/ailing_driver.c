/* A driver with one GPU, and whichever faults the variables AILING_* ask for. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static int asked(const char *name, int otherwise)
{
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

int cuInit(void)
{
    if (asked("AILING_CRASH", 0)) {
        abort();
    }
    return asked("AILING_INIT", 0);
}

int cuDriverGetVersion(int *version)
{
    *version = asked("AILING_CUDA", 13000);
    return 0;
}

int cuDeviceGetCount(int *count)
{
    *count = 1;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context)
{
    static char primary;
    *context = &primary;
    return 0;
}

int cuCtxSetCurrent(void)
{
    return 0;
}

int cuCtxSynchronize(void)
{
    return 0;
}

int cuMemAlloc_v2(void **memory, size_t size)
{
    *memory = malloc(size);
    return asked("AILING_ALLOC", 0);
}

int cuMemFree_v2(void *memory)
{
    free(memory);
    return 0;
}

int cuMemcpyHtoD_v2(char *to, const char *from, size_t size)
{
    memcpy(to, from, size);
    return 0;
}

/* This one is always wrong. */
int cuMemcpyDtoH_v2(char *to, const char *from, size_t size)
{
    memcpy(to, from, size);
    to[size / 2] ^= 1;
    return 0;
}
