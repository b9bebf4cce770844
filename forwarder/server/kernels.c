/* Asks the driver how large a kernel's arguments are. */
#include "buffer.h"
#include "driver.h"
#include "util.h"
#include "worker_entries.h"

static pthread_key_t sizes_key;

static void make_key(void)
{
    pthread_key_create(&sizes_key, free);
}

/* A launch takes a CUfunction or a CUkernel, and each query refuses the other kind of handle. */
static CUresult parameter_size(CUfunction function, bool *is_kernel, size_t index, size_t *size)
{
    size_t offset;
    CUresult result = CUDA_ERROR_INVALID_HANDLE;
    if (!*is_kernel) {
        result = DRIVER(cuFuncGetParamInfo)(function, index, &offset, size);
    }
    if (result == CUDA_ERROR_INVALID_HANDLE || result == CUDA_ERROR_INVALID_CONTEXT) {
        *is_kernel = true;
        result = DRIVER(cuKernelGetParamInfo)((CUkernel)function, index, &offset, size);
    }
    return result;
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
    bool is_kernel = false;
    size_t size;
    CUresult result;
    for (*count = 0; (result = parameter_size(function, &is_kernel, *count, &size)) == CUDA_SUCCESS;
         ++*count) {
        if (!buffer_append(&found, &(uint32_t){(uint32_t)size}, sizeof(uint32_t))) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
    }
    if (result != CUDA_ERROR_INVALID_VALUE) {
        return result;
    }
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
