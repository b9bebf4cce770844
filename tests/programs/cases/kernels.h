/* The cases' kernels, for one thread each. nvcc compiles them for a GPU, and the test driver for
 * the CPU. */
#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#define CONSTANT __constant__
#define FENCE() __threadfence_system()
#else
#define KERNEL static __attribute__((unused)) void
#define CONSTANT static
#define FENCE() __sync_synchronize()
#endif

#include <stdio.h>

struct wide {
    long long values[40];
};

CONSTANT int factors[4] = {1, 2, 3, 4};

KERNEL nothing(void)
{
}

KERNEL add(int *values, int count, int amount)
{
    for (int i = 0; i < count; i++) {
        values[i] += amount;
    }
}

KERNEL scale(int *values)
{
    for (int i = 0; i < 4; i++) {
        values[i] *= factors[i];
    }
}

KERNEL mix(char small, struct wide wide, short medium, double real, double *result)
{
    *result = small + medium + real;
    for (int i = 0; i < 40; i++) {
        *result += (double)wide.values[i] * (i + 1);
    }
}

/* Says that it has started, and holds its stream until the host lets it go. */
KERNEL wait_for(volatile int *flags)
{
    flags[1] = 1;
    FENCE();
    while (flags[0] == 0) {
    }
}

KERNEL set_odd_bytes(char *bytes, int count)
{
    for (int i = 1; i < count; i += 2) {
        bytes[i] = 'G';
    }
}

KERNEL follow(int **pointer)
{
    **pointer += 1;
}

KERNEL greet(int number)
{
    printf("kernel says %d\n", number);
}
