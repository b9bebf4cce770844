#include "forwarder/core/tap.h"

#include "common/quick_clock.h"
#include "forwarder/api/functions.h"
#include "forwarder/codec/calls.h"
#include "forwarder/core/backend.h"
#include "forwarder/core/kernel_registry.h"
#include "forwarder/core/thread_stack.h"
#include "forwarder/hooks/hooked_kernels.h"
#include "forwarder/hooks/hooks.h"
#include "forwarder/recording/capture/recorder.h"
#include "forwarder/trace/kernel_names.h"
#include "forwarder/trace/profile/profile.h"
#include "forwarder/trace/trace.h"
#include "forwarder/trace/trace_writer.h"
#include "generated/call_arguments.h"

THREAD_LOCAL const struct route *tap_route;
THREAD_LOCAL unsigned int tap_own_calls;
const struct route *_Atomic tap_bound_routes[MAX_FUNCTIONS];

/* The assembly shifts a function's number in, and tap_unknown shifts it out. It is a stack, because
 * a signal handler's call can come in between. */
THREAD_LOCAL uint64_t tap_unknown_functions;
extern char tap_enter_unknown[];

/* Signal handlers may be the first to call, and must not allocate. */
__attribute__((constructor)) static void find_first_stack(void)
{
    if (setting("CUPATCH_TRACE") || setting("CUPATCH_HOOK")) {
        thread_stack_find();
    }
}

/* Stands for any signature: it fills every argument register, and more of the stack than any driver
 * function takes. Not with a structure, which aarch64 would pass by its address. */
#define EIGHT(TYPE, x)                                                                             \
    TYPE x##0, TYPE x##1, TYPE x##2, TYPE x##3, TYPE x##4, TYPE x##5, TYPE x##6, TYPE x##7
#define ANY_ARGUMENTS(INTEGER, REAL)                                                               \
    EIGHT(REAL, a), EIGHT(INTEGER, b), EIGHT(INTEGER, c), EIGHT(INTEGER, d), EIGHT(INTEGER, e),    \
        EIGHT(INTEGER, f)
typedef CUresult any_function(ANY_ARGUMENTS(uint64_t, double));

any_function tap_unknown;

CUresult tap_unknown(ANY_ARGUMENTS(uint64_t, double))
{
    const struct route *route = tap_route_of((uint16_t)tap_unknown_functions);
    tap_unknown_functions >>= 16;
    any_function *code = (any_function *)backend_code(route);
    bool is_interrupted = writer_is_interrupted();
    struct cursor interrupted = is_interrupted ? writer_push_cursor() : (struct cursor){0};
    struct traced_call traced;
    bool is_traced =
        (tap_own_calls == 0 || (trace_wants(route->function) && !hooks_have_made(route))) &&
        trace_begin(&traced, route, NULL);
    int64_t start = quick_clock_ns();
    CUresult result = code ? code(ANY_ARGUMENTS(, )) : backend_refuse(route);
    if (recorder_is_on) {
        recorder_unknown_call(route, start, result);
    }
    if (is_traced) {
        trace_end(&traced, result);
    }
    if (is_interrupted) {
        writer_pop_cursor(&interrupted);
    }
    return result;
}

void *tap_entry_for(const struct route *route)
{
    /* A call reaches its slot only after its export. */
    if (route->kind != ROUTE_EXPORT || route->function == FUNCTION_NONE ||
        starts_with(route->name, "nvml")) {
        return NULL;
    }
    tap_bound_routes[route->function] = route;
    profile_note_first_call(route->function);
    if (route->function >= DESCRIBED_FUNCTION_COUNT || !tap_table[route->function].entry) {
        return recorder_is_on || trace_wants(route->function) ? tap_enter_unknown : NULL;
    }
    /* A profile notes each round trip, and a query may cost one. */
    bool is_only_traced = !recorder_is_on && trace_wants(route->function) &&
                          trace_keeps_successes() && !(profile_is_on && backend_of(route));
    bool is_only_recorded = recorder_is_on && !trace_wants(route->function);
    bool may_be_short = tap_table[route->function].kernel_offset >= 0
                            ? is_only_traced && profile_is_on
                            : is_only_traced || is_only_recorded;
    if (tap_table[route->function].short_entry && may_be_short && !hooks_want(route->function)) {
        return tap_table[route->function].short_entry;
    }
    bool concerns_kernels = kernel_registry_watch(route->function);
    bool is_wanted = recorder_is_on || trace_wants(route->function) ||
                     hooks_want(route->function) ||
                     (concerns_kernels && (trace_is_on() || hooked_kernels_are_wanted));
    return is_wanted ? tap_table[route->function].entry : NULL;
}

static void note_success(const struct route *route, const void *arguments)
{
    if (backend_is_lookup(route)) {
        /* The later version only adds an argument. */
        const struct arguments_cuGetProcAddress *lookup = arguments;
        backend_check_lookup(route, lookup->symbol, lookup->pfn);
    }
    if (trace_is_on()) {
        kernel_names_observe(route->function, arguments);
    } else if (hooked_kernels_are_wanted) {
        kernel_registry_observe(route->function, arguments);
    }
}

CUresult tap_call_backend(const struct route *route, void *arguments)
{
    void *code = backend_code(route);
    if (!code) {
        return backend_refuse(route);
    }
    /* The driver may call back into the program, whose calls are not a hook's. */
    unsigned int own_calls = tap_own_calls;
    tap_own_calls = 0;
    CUresult result = recorder_is_on ? recorder_call(route, arguments)
                                     : call_invokers[route->function](code, arguments);
    tap_own_calls = own_calls;
    if (result == CUDA_SUCCESS) {
        note_success(route, arguments);
    }
    return result;
}

/* The call of a signal handler that has interrupted a hook is the program's. */
static __attribute__((noinline)) CUresult call_inside_hook(const struct route *route,
                                                           void *arguments)
{
    return trace_wants(route->function) && !hooks_have_made(route)
               ? trace_call(route, arguments, tap_call_backend)
               : tap_call_backend(route, arguments);
}

CUresult tap_call(const struct route *route, void *arguments)
{
    if (tap_own_calls > 0) {
        return call_inside_hook(route, arguments);
    }
    if (!trace_is_on()) {
        return hooks_call(route, arguments);
    }
    return profile_is_on ? profile_call(route, arguments, hooks_call)
                         : trace_call(route, arguments, hooks_call);
}
