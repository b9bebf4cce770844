#include "test_driver.h"

enum { GPUS = 3 };

_Atomic CUresult sticky_error;
static pid_t initialised_by;
static int visible[GPUS * 2];
static int visible_count;
static bool active;
static __thread CUcontext current;
static char primary;

CUresult check_initialised(void)
{
    return initialised_by == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult check_context(void)
{
    TRY(check_initialised());
    REQUIRE(current, INVALID_CONTEXT);
    return sticky_error;
}

/* GPU n has a UUID whose bytes are all 0xa0 + n. */
CUresult cuInit(unsigned int flags)
{
    if (initialised_by) {
        return check_initialised();
    }
    const char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    char *list = strdup(wanted ? wanted : "0,1,2");
    visible_count = 0;
    for (char *entry = strtok(list, ","); entry && visible_count < GPUS;
         entry = strtok(NULL, ",")) {
        int gpu = strncmp(entry, "GPU-a", 5) == 0 ? entry[5] - '0' : atoi(entry);
        if (gpu < 0 || gpu >= GPUS) {
            break;
        }
        visible[visible_count++] = gpu;
    }
    REQUIRE(visible_count > 0, NO_DEVICE);
    initialised_by = getpid();
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = 13020;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
    *name = error == CUDA_ERROR_NOT_READY ? "CUDA_ERROR_NOT_READY" : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    TRY(check_initialised());
    *count = visible_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    REQUIRE(device < visible_count, INVALID_DEVICE);
    snprintf(name, length, "Test GPU %d", visible[device]);
    return CUDA_SUCCESS;
}

#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    memset(uuid, 0xa0 + visible[device], sizeof(*uuid));
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    TRY(check_initialised());
    active = true;
    *context = (CUcontext)&primary;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags, int *is_active)
{
    *flags = 0;
    *is_active = active;
    return check_initialised();
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    finish();
    run_store_destructors();
    free_all();
    active = false;
    sticky_error = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    current = context;
    return check_initialised();
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = current;
    return check_initialised();
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    REQUIRE(current, INVALID_CONTEXT);
    *device = 0;
    return CUDA_SUCCESS;
}

/* For tests of a worker that dies, or never answers. */
CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    if (limit == CU_LIMIT_STACK_SIZE) {
        abort();
    }
    sleep(value);
    return CUDA_SUCCESS;
}
