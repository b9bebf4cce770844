/* A library that calls once as it loads, and three times as late as it can. The driver may have
 * shut down by then, so those results are not checked. */
#include "driver_api.h"

static void call(void)
{
    int version;
    cuDriverGetVersion(&version);
}

static void after_all_destructors(int status, void *unused)
{
    (void)status, (void)unused;
    call();
}

__attribute__((constructor)) static void on_load(void)
{
    call_times(cuDriverGetVersion, 1);
    atexit(call);
    on_exit(after_all_destructors, NULL);
}

__attribute__((destructor)) static void on_unload(void)
{
    call();
}
