/* An interposer that, like jemalloc, needs kilobytes of static TLS. */
#include "driver_api.h"

static __thread char state[TLS_BYTES] __attribute__((tls_model("initial-exec")));

int cuDriverGetVersion(int *version)
{
    printf("interposed %d\n", ++*(volatile char *)state);
    return ((version_function *)dlsym(RTLD_NEXT, "cuDriverGetVersion"))(version);
}
