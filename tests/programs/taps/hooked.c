#include "../driver_api.h"

#include <stdio.h>

int cuLaunchKernel_ptsz(void *, int, int, int, int, int, int, int, void *, void *, void *);
int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void *, void *);

int main(void)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    int version = 0;
    const char *name = "";
    printf("%d", cuDriverGetVersion(&version));
    printf(" %d\n", version % 10);
    cuGetErrorName(0, &name);
    puts(name);
    printf("%d\n", cuLaunchKernel(NULL, 1, 7, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    printf("%d\n", cuLaunchKernel_ptsz(NULL, 1, 8, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}
