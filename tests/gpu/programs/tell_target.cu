/* Says which of a fat binary's entries has run. As a program, it prints that. */
#include <stdio.h>

/* So that the program's code is large enough for CUPATCH_STATS to mention. */
__device__ __attribute__((used)) int padding[1 << 14] = {1};

extern "C" __global__ void tell_target(int *target)
{
#if defined(__CUDA_ARCH_SPECIFIC__)
    *target = __CUDA_ARCH__ + 1;
#elif defined(__CUDA_ARCH_FAMILY_SPECIFIC__)
    *target = __CUDA_ARCH__ + 2;
#elif defined(__CUDA_ARCH__)
    *target = __CUDA_ARCH__;
#endif
}

int main(void)
{
    int *on_device = NULL;
    int target = 0;
    cudaMalloc(&on_device, sizeof(target));
    tell_target<<<1, 1>>>(on_device);
    cudaMemcpy(&target, on_device, sizeof(target), cudaMemcpyDeviceToHost);
    printf("%d %d\n", target, cudaGetLastError());
}
