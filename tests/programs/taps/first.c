/* Hooks that say when they run. NAME tells two copies apart. */
#include <cupatch.h>
#include <stdio.h>

CUPATCH_HOOK(cuDriverGetVersion)
{
    int own = 0;
    int linked = 0;
    CUPATCH_DRIVER(cuDriverGetVersion, &own);
    cuDriverGetVersion(&linked);
    printf("%s before, %s\n", NAME,
           own > 0 && own == linked && own % 10 == 0 ? "native" : "hooked");
    fflush(stdout);
    CUresult result = cupatch_next(call);
    printf("%s after\n", NAME);
    fflush(stdout);
    *args->driverVersion += 1;
    return result;
}

CUPATCH_HOOK(cuGetErrorName)
{
    args->error = CUDA_ERROR_INVALID_VALUE;
    return cupatch_next(call);
}

CUPATCH_HOOK(cuLaunchKernel)
{
    printf("%s %d %u\n", call->function, call->per_thread_stream, args->gridDimY);
    fflush(stdout);
    return CUDA_ERROR_LAUNCH_TIMEOUT;
}
