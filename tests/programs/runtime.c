/* Starts a static CUDA runtime, which fetches its own pointers from the driver. */
#include <stdio.h>

int cudaGetDeviceCount(int *count);
int cudaDriverGetVersion(int *version);

int main(void)
{
    int count = 0;
    int version = 0;
    int status = cudaGetDeviceCount(&count);
    cudaDriverGetVersion(&version);
    printf("%d %d %d\n", status, count, version);
}
