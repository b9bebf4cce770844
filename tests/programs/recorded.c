/* recorded [AMOUNT [BYTE [ROUNDS]]]: the program of the recordings' tests. Its comments give the
 * calls' numbers. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 64 };

int main(int argc, char **argv)
{
    int amount = argc > 1 ? atoi(argv[1]) : 5;
    int values[COUNT] = {1, 2, 3, 4};
    ((char *)values)[9] = (char)(argc > 2 ? atoi(argv[2]) : 0);
    int rounds = argc > 3 ? atoi(argv[3]) : 1;
    CUcontext context;
    CUmodule module;
    CUfunction add, scale;
    CUdeviceptr buffer, kept, factors;
    int *pinned;
    int count = 8;

    cuInit(0); /* 1 */
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuModuleLoadData(&module, "// add, scale\n");
    cuModuleGetFunction(&add, module, "add"); /* 5 */
    cuModuleGetFunction(&scale, module, "scale");
    cuModuleGetGlobal(&factors, &(size_t){0}, module, "factors");
    cuMemAlloc(&kept, 100);
    cuMemHostAlloc((void **)&pinned, sizeof(values), 0);
    cuMemcpyHtoD(factors + 4, (int[]){10}, sizeof(int)); /* 10 */
    for (int round = 0; round < rounds; round++) {
        cuMemAlloc(&buffer, sizeof(values));
        cuMemcpyHtoD(buffer, values, sizeof(values));
        CUdeviceptr rest = buffer + 16;
        cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&rest, &count, &amount}, NULL);
        cuLaunchKernel(scale, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&buffer}, NULL);
        cuMemcpyDtoHAsync(pinned, buffer, sizeof(values), NULL); /* 15 */
        cuStreamSynchronize(NULL);
        cuMemFree(buffer);
    }
    printf("%d %d %d\n", pinned[1], pinned[2], pinned[4]);
    cuMemFreeHost(pinned);
    return 3;
}
