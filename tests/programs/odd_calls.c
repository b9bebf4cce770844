/* Checks that the calls of odd_driver.c arrive untouched, on the first call and on later ones. */
#include "driver_api.h"

#include <errno.h>

int cuWeigh(long, long, long, long, long, long, long, int, long, double, float, double *);
double cuSum(int count, ...);
void *cuFromTable(int index);
void *cuUnroutedInit(void);
void cuShutDown(void);
int cuGetProcAddress(const char *, void **, int, uint64_t);

int main(int argc, char **argv)
{
    void *function;
    if (argc > 1) {
        if (strcmp(argv[1], "hidden") == 0) {
            return cuGetProcAddress("cuHidden", &function, 12000, 0);
        }
        return ((int (*)(int))cuUnroutedInit())(0);
    }
    for (int round = 0; round < 3; round++) {
        double sum = 0;
        errno = 1234;
        CHECK(cuWeigh(1, 2, 3, 4, 5, 6, 7, 8, 1L << 40, 0.5, 0.25F, &sum) == 1234);
        CHECK(sum == 204 + 9.0 * (1L << 40) + 5 + 2.75 && errno == 1234);
        CHECK(cuSum(10, 1., 2., 3., 4., 5., 6., 7., 8., 9., 10.) == 55);
    }
    call_times(cuFromTable(0), 5);
    CHECK(((double (*)(int, ...))cuFromTable(1))(1, 2.5) == 2.5);
    CHECK(cuGetProcAddress("cuInit", &function, 12000, 0) == 0);
    CHECK(((int (*)(int))function)(77) == 77);
    cuShutDown();
    CHECK(cuDriverGetVersion(NULL) == 4);
}
