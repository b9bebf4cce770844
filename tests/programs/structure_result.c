/* Calls the driver, and a function of libc whose result is written through x8 on aarch64. */
#include "driver_api.h"

#include <malloc.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

int main(void)
{
    call_times(cuDriverGetVersion, 1);
    static void *volatile kept;
    kept = malloc(100);
    CHECK(kept && mallinfo().arena > 0);
    puts("intact");
}
