/* Makes argv[1] million calls with no wait, and pauses after the first million and at the end. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    CUcontext context;
    CUevent event;
    CUdevice device;
    int failed = cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
                 cuEventCreate(&event, 0);
    for (int million = 1, last = atoi(argv[argc - 1]); million <= last; million++) {
        for (int i = 0; i < 500000; i++) {
            failed |= cuCtxGetDevice(&device) || cuEventRecord(event, NULL);
        }
        if (million == 1 || million == last) {
            printf("%d\n", failed);
            fflush(stdout);
            getchar();
        }
    }
}
