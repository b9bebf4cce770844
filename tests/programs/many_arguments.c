/* One call of odd_driver.c, with arguments in every kind of register and on the stack. */
#include "driver_api.h"

int cuWeigh(long, long, long, long, long, long, long, int, long, double, float, double *);

int main(void)
{
    double sum = 0;
    cuWeigh(1, 2, 3, 4, 5, 6, 7, 8, 1L << 40, 0.5, 0.25F, &sum);
    CHECK(sum == 204 + 9.0 * (1L << 40) + 5 + 2.75);
}
