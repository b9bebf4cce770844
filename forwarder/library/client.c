/* Starts the client, and decides on a route's first call what its later calls do. */
#include "common/bundle.h"
#include "common/caller_state.h"
#include "common/util.h"
#include "forwarder/api/functions.h"
#include "forwarder/core/backend.h"
#include "forwarder/core/client_lock.h"
#include "forwarder/core/exit_flush.h"
#include "forwarder/core/route_tables.h"
#include "forwarder/hooks/hook_loader.h"
#include "forwarder/library/entry.h"
#include "forwarder/library/exit.h"
#include "forwarder/recording/capture/recorder.h"
#include "forwarder/remote/client/device_file.h"
#include "forwarder/remote/client/remote.h"
#include "forwarder/remote/client/stats.h"
#include "forwarder/trace/counts.h"
#include "forwarder/trace/profile/profile.h"
#include "forwarder/trace/trace.h"

#include <link.h>
#include <stdatomic.h>

static bool counting;
void *entry_taps[MAX_FUNCTIONS];

static void start(void)
{
    static bool started;
    if (started) {
        return;
    }
    started = true;
    client_lock_hold_across_fork();
    backend_chosen = setting("CUPATCH_REMOTE") ? &remote_backend : NULL;
    backend_without_driver = &remote_backend;
    if (setting("CUPATCH_RECORD")) {
        recorder_init(setting("CUPATCH_RECORD"));
    }
    const char *stats = setting("CUPATCH_STATS");
    stats_enabled = stats && !same_text(stats, "0");
    const char *pattern = setting("CUPATCH_COUNTS");
    counting = pattern && counts_init(pattern);
    if (setting("CUPATCH_TRACE")) {
        if (is_switched_on("CUPATCH_PROFILE")) {
            profile_init(is_switched_on("CUPATCH_PROFILE_NATIVE"));
        }
        trace_start(setting("CUPATCH_TRACE"), setting("CUPATCH_TRACE_ONLY"),
                    is_switched_on("CUPATCH_TRACE_FAILED"), false);
        /* Remotely they may cost round trips, which a profile reports. */
        if (profile_is_on && !backend_chosen && !setting("CUPATCH_TRACE_ONLY") &&
            !is_switched_on("CUPATCH_PROFILE_ALL")) {
            profile_leave_out_context_queries();
        }
    }
}

static void report(enum exit_stage moment)
{
    if (counting) {
        counts_write(moment);
    }
    if (moment != EXIT_STAGE_UNLOADING) {
        remote_report_stats();
    }
}

static int check_if_bundle(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size, (void)unused;
    static struct bundle bundle;
    if (has_driver_name(library->dlpi_name) && bundle_around(library->dlpi_name, &bundle)) {
        bundle_warn_if_stale(&bundle);
    }
    return 0;
}

__attribute__((constructor)) static void on_load(void)
{
    {
        /* A library that calls the driver without depending on it may have come first. */
        SCOPED_CLIENT_LOCK;
        start();
    }
    if (counting || stats_enabled) {
        exit_flush_init(report);
    }
    if (recorder_is_on) {
        recorder_steer_addresses();
    }
    if (backend_chosen == &remote_backend) {
        device_file_show();
    } else {
        SCOPED_CALLER_STATE;
        dl_iterate_phdr(check_if_bundle, NULL);
    }
}

/* Where a call goes once it has been counted. */
static void *choose_destination(struct route *route)
{
    if (backend_of(route)) {
        backend_of(route)->will_bind(route);
    }
    void *tap = tap_entry_for(route);
    if (tap) {
        entry_taps[route->function] = tap;
        return entry_tap;
    }
    bool checks = counting || trace_is_on() || setting("CUPATCH_HOOK") || backend_table_behind;
    if (checks && backend_is_lookup(route)) {
        return entry_lookup;
    }
    return backend_code(route) ? backend_code(route) : entry_refuse;
}

static void *choose_dispatch(struct route *route)
{
    route->function = function_number(route->name);
    void *destination = choose_destination(route);
    if (!counting || starts_with(route->name, "nvml")) {
        return destination;
    }
    if (route->function == FUNCTION_NONE) {
        warn("%s is not counted: a process can count %d functions.", route->name, MAX_FUNCTIONS);
        return destination;
    }
    route->counter_offset = route->function * sizeof(struct counter);
    __atomic_store_n(&route->resume, destination, __ATOMIC_RELEASE);
    return route->kind == ROUTE_SLOT ? entry_count_slot : entry_count_export;
}

EXPORT void cupatch_note_driver_behind(const struct route_table *table);

void cupatch_note_driver_behind(const struct route_table *table)
{
    if (atomic_exchange(&backend_table_behind, table) != table && recorder_is_on) {
        SCOPED_CALLER_STATE;
        recorder_steer_addresses();
    }
}

/* A loader library may open a bundle in the middle of a call, which has been seen by then. */
static bool was_seen_at_loader(const struct route *route)
{
    static THREAD_LOCAL const struct route *bound_last;
    const struct route *earlier = bound_last;
    /* Only the auditor's tables have a directory, and only they outlive their drivers. */
    bound_last = route->table->start_directory ? route : NULL;
    return earlier && earlier->table->flags & ROUTE_TABLE_BEFORE_BUNDLE &&
           earlier->function == function_described(route->name);
}

void *entry_bind(struct route *route)
{
    if (route->table->flags & ROUTE_TABLE_BEFORE_BUNDLE) {
        __atomic_store_n(&route->dispatch, route->driver_code, __ATOMIC_RELEASE);
        return route->driver_code;
    }
    if (was_seen_at_loader(route) && function_described(route->name) != FUNCTION_NONE) {
        return backend_unseen_code(route->table, function_described(route->name));
    }
    {
        SCOPED_CLIENT_LOCK;
        start();
        tables_note(route->table);
    }
    exit_watch_main_thread();
    bool is_final = hook_loader_ensure(route);
    SCOPED_CLIENT_LOCK;
    void *dispatch = choose_dispatch(route);
    if (is_final) {
        __atomic_store_n(&route->dispatch, dispatch, __ATOMIC_RELEASE);
    }
    return dispatch;
}

void *entry_count_slowly(struct route *route)
{
    SCOPED_CLIENT_LOCK;
    counts_add(route);
    return route->resume;
}
