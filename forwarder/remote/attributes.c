/* cuBLAS and cuDNN set a kernel's attributes before each launch, nearly always to what they are. */
#include "call.h"
#include "memo.h"
#include "remote.h"
#include "remote_entries.h"
#include "stats.h"

/* Held across the call, so that what is remembered is what was set last. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

void remote_attributes_restart_in_child(void)
{
    static const pthread_mutex_t fresh = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    memcpy((void *)&lock, &fresh, sizeof(fresh));
}

static CUresult set_unless_set(unsigned int function, void *handle, CUfunction_attribute attribute,
                               int value, uint64_t device_or_context)
{
    SCOPED_BUFFER(key);
    SCOPED_BUFFER(last);
    buffer_append(&key, (uint64_t[]){function, (uintptr_t)handle, attribute, device_or_context},
                  4 * sizeof(uint64_t));
    SCOPED_LOCK(&lock);
    uint64_t stamp = call_stamp(EPOCH_STATE | EPOCH_MODULES);
    if (memo_find(&key, stamp, &last) && memcmp(last.data, &value, sizeof(value)) == 0) {
        stats_count(function, HANDLED_LOCALLY, 0);
        return CUDA_SUCCESS;
    }
    CUresult result =
        function == FUNCTION_cuFuncSetAttribute
            ? remote_cuFuncSetAttribute(handle, attribute, value)
            : remote_cuKernelSetAttribute(attribute, value, handle, (CUdevice)device_or_context);
    if (result == CUDA_SUCCESS) {
        memo_store(&key, stamp, &value, sizeof(value));
    }
    return result;
}

CUresult client_cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value)
{
    CUcontext context = NULL;
    CUresult result = remote_cuCtxGetCurrent(&context);
    return result != CUDA_SUCCESS ? result
                                  : set_unless_set(FUNCTION_cuFuncSetAttribute, hfunc, attrib,
                                                   value, (uintptr_t)context);
}

CUresult client_cuKernelSetAttribute(CUfunction_attribute attrib, int val, CUkernel kernel,
                                     CUdevice dev)
{
    return set_unless_set(FUNCTION_cuKernelSetAttribute, kernel, attrib, val, (uint64_t)dev);
}
