/* Starts the client, and decides on a route's first call what its later calls do. */
#include "counts.h"
#include "entry.h"
#include "functions.h"
#include "guard.h"
#include "last_words.h"
#include "remote.h"
#include "stats.h"
#include "util.h"

static bool counting;
static bool forwarding;

static void start(void)
{
    static bool started;
    if (started) {
        return;
    }
    started = true;
    guard_hold_across_fork(counts_restart_in_child);
    forwarding = setting("CUPATCH_REMOTE") != NULL;
    const char *stats = setting("CUPATCH_STATS");
    stats_enabled = stats && !same_text(stats, "0");
    const char *pattern = setting("CUPATCH_COUNTS");
    counting = pattern && counts_init(pattern);
}

static void report(enum last_words_moment moment)
{
    if (counting) {
        counts_write(moment);
    }
    if (moment != LAST_WORDS_UNLOADING) {
        stats_report();
    }
}

__attribute__((constructor)) static void on_load(void)
{
    {
        /* A library that calls the driver without depending on it may have come first. */
        SCOPED_GUARD;
        start();
    }
    if (counting || stats_enabled) {
        last_words_init(report);
    }
    if (forwarding) {
        remote_show_device_file();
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
    /* The shim has no driver behind it. */
    bool is_remote = forwarding || !route->driver_code;
    if (!counting && !is_remote) {
        return route->driver_code;
    }
    route->function = function_number(route->name);
    void *backend = is_remote ? remote_bind(route) : route->driver_code;
    if (!counting || starts_with(route->name, "nvml")) {
        return backend;
    }
    if (route->function == FUNCTION_NONE) {
        warn("%s is not counted: a process can count %d functions.", route->name, MAX_FUNCTIONS);
        return backend;
    }
    route->counter_offset = route->function * sizeof(struct counter);
    route->resume = !is_remote && is_lookup(route) ? entry_lookup : backend;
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
