/* Asks the driver how large a kernel's arguments are. */
#include "buffer.h"
#include "driver.h"
#include "kernel_layout.h"
#include "util.h"
#include "worker_entries.h"

static pthread_key_t sizes_key;

static void make_key(void)
{
    pthread_key_create(&sizes_key, free);
}

/* The sizes last until this thread asks again. */
CUresult worker_cupatchKernelLayout(CUfunction function, uint32_t *count, const uint32_t **sizes)
{
    if (!driver_has(FUNCTION_cuFuncGetParamInfo) || !driver_has(FUNCTION_cuKernelGetParamInfo)) {
        warn("a kernel's arguments cannot be forwarded: the server needs driver 550 or later.");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (!count || !sizes) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    SCOPED_BUFFER(found);
    CUresult result =
        kernel_layout_ask(driver_functions[FUNCTION_cuFuncGetParamInfo],
                          driver_functions[FUNCTION_cuKernelGetParamInfo], function, &found);
    if (result != CUDA_SUCCESS) {
        return result;
    }
    *count = (uint32_t)(found.size / sizeof(**sizes));
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    void *kept = realloc(pthread_getspecific(sizes_key), found.size + 1);
    if (!kept) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pthread_setspecific(sizes_key, kept);
    *sizes = memcpy(kept, found.data, found.size);
    return CUDA_SUCCESS;
}
