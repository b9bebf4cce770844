/* Starts the client, and decides on a route's first call what its later calls do. */
#include "counts.h"
#include "entry.h"
#include "functions.h"
#include "guard.h"
#include "last_words.h"
#include "util.h"

static bool counting;

static void start(void)
{
    static bool started;
    if (started) {
        return;
    }
    started = true;
    guard_hold_across_fork(counts_restart_in_child);
    const char *pattern = setting("CUPATCH_COUNTS");
    counting = pattern && counts_init(pattern);
}

__attribute__((constructor)) static void on_load(void)
{
    {
        /* A library that calls the driver without depending on it may have come first. */
        SCOPED_GUARD;
        start();
    }
    if (counting) {
        last_words_init(counts_write);
    }
}

static bool is_lookup(const struct route *route)
{
    return route->kind == ROUTE_EXPORT && !(route->table->flags & ROUTE_TABLE_SYMBOLS_ONLY) &&
           (route->function == FUNCTION_cuGetProcAddress ||
            route->function == FUNCTION_cuGetProcAddress_v2);
}

static void *choose_dispatch(struct route *route)
{
    if (!counting) {
        return route->driver_code;
    }
    route->function = function_number(route->name);
    if (route->function == FUNCTION_NONE) {
        warn("%s is not counted: a process can count %d functions.", route->name, MAX_FUNCTIONS);
        return route->driver_code;
    }
    route->counter_offset = route->function * sizeof(struct counter);
    route->resume = is_lookup(route) ? entry_lookup : route->driver_code;
    return route->kind == ROUTE_SLOT ? entry_count_slot : entry_count_export;
}

void *entry_bind(struct route *route)
{
    SCOPED_GUARD;
    start();
    void *dispatch = choose_dispatch(route);
    __atomic_store_n(&route->dispatch, dispatch, __ATOMIC_RELEASE);
    return dispatch;
}

void *entry_count_slowly(struct route *route)
{
    SCOPED_GUARD;
    counts_add(route);
    return route->resume;
}
