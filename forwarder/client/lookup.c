/* Checks what a local driver's cuGetProcAddress hands out. Known drivers read it from a table that
 * the way in has redirected; one that computes it instead must not slip past in silence. */
#include "route.h"
#include "util.h"

#include <stdatomic.h>

typedef int lookup_function(const char *name, void **function, int version, uint64_t flags,
                            void *status);

static void *routed(const struct route_table *table, const char *name, void *function)
{
    uintptr_t distance = (uintptr_t)function - (uintptr_t)table->routes[0].stub;
    if (distance < (uintptr_t)table->count * ROUTE_STUB_SIZE) {
        return function;
    }
    for (const struct route *route = table->routes; route < table->routes + table->count; route++) {
        if (route->driver_code == function) {
            return route->stub;
        }
    }
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&warned)) {
        warn("cuGetProcAddress answered %s, and perhaps others, with a function that the driver "
             "does not export. Calls through it are not seen.",
             name);
    }
    return function;
}

/* The first version has no `status`, and ignores the register. */
int lookup_through_driver(const char *name, void **function, int version, uint64_t flags,
                          void *status, const struct route *route);

int lookup_through_driver(const char *name, void **function, int version, uint64_t flags,
                          void *status, const struct route *route)
{
    int result = ((lookup_function *)route->driver_code)(name, function, version, flags, status);
    if (result == 0 && function && *function) {
        *function = routed(route->table, name, *function);
    }
    return result;
}
