#include "attributes.h"

#include "call.h"
#include "memo.h"
#include "remote_entries.h"
#include "stats.h"

/* Held across the call, so that what is remembered is what was set last. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static _Atomic uint64_t fingerprint;
/* Odd while a setting is being changed. */
static _Atomic uint64_t changes;

uint64_t attributes_fingerprint(void)
{
    return fingerprint;
}

uint64_t attributes_version(void)
{
    return changes;
}

bool attributes_unchanged_since(uint64_t version)
{
    return version % 2 == 0 && changes == version;
}

static uint64_t term_for(const struct buffer *setting, int value)
{
    return memo_mix(memo_hash(setting) + memo_mix((unsigned int)value));
}

void attributes_restart_in_child(void)
{
    static const pthread_mutex_t fresh = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    memcpy((void *)&lock, &fresh, sizeof(fresh));
    changes = 0;
}

static CUresult set_unless_set(unsigned int function, void *handle, CUfunction_attribute attribute,
                               int value, uint64_t device_or_context)
{
    SCOPED_BUFFER(key);
    SCOPED_BUFFER(last);
    /* A call's own key begins with its number, so this one cannot be taken for it. */
    buffer_append(
        &key, (uint64_t[]){~(uint64_t)function, (uintptr_t)handle, attribute, device_or_context},
        4 * sizeof(uint64_t));
    SCOPED_LOCK(&lock);
    uint64_t stamp = call_stamp(EPOCH_STATE | EPOCH_MODULES);
    bool is_known = memo_find(&key, stamp, &last);
    int last_value = is_known ? *(const int *)last.data : 0;
    if (is_known && last_value == value) {
        stats_count(function, HANDLED_LOCALLY, 0);
        return CUDA_SUCCESS;
    }
    changes++;
    CUresult result =
        function == FUNCTION_cuFuncSetAttribute
            ? remote_cuFuncSetAttribute(handle, attribute, value)
            : remote_cuKernelSetAttribute(attribute, value, handle, (CUdevice)device_or_context);
    if (result == CUDA_SUCCESS) {
        memo_store(&key, stamp, &value, sizeof(value));
        /* A forgotten setting's term stays in the sum for good, so no earlier sum comes again. */
        fingerprint += term_for(&key, value) - (is_known ? term_for(&key, last_value) : 0);
    }
    changes++;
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
