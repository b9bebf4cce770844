/* For CUDA_INJECTION64_PATH: switches on the records that a profile uses, and throws them away.
 * No profiler that uses CUPTI can cost less. It takes the copy that PyTorch has loaded. */
#include "forwarder/cupti/cupti_interface.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 256 << 10 };

static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = malloc(BUFFER_BYTES);
    *size = BUFFER_BYTES;
    *most_records = 0;
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    free(buffer);
}

int InitializeInjection(void)
{
    void *cupti = dlopen("libcupti.so.13", RTLD_NOW);
    int (*enable)(int) = cupti ? dlsym(cupti, "cuptiActivityEnable") : NULL;
    int (*attach)(buffer_giver *, buffer_taker *) = dlsym(cupti, "cuptiActivityRegisterCallbacks");
    if (!enable || attach(give_buffer, take_buffer) || enable(KIND_KERNEL) || enable(KIND_COPY) ||
        enable(KIND_FILL)) {
        abort();
    }
    return 1;
}
