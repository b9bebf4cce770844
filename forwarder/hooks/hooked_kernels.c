#include "forwarder/hooks/hooked_kernels.h"

#include "forwarder/api/functions.h"
#include "forwarder/core/backend.h"
#include "forwarder/core/client_lock.h"
#include "forwarder/core/kernel_registry.h"
#include "forwarder/core/route_tables.h"
#include "forwarder/core/tap.h"

atomic_bool hooked_kernels_are_wanted;

static void start_watching(void)
{
    SCOPED_CLIENT_LOCK;
    hooked_kernels_are_wanted = true;
    kernel_registry_invalidate();
    tables_unbind();
}

static void ask_origin(const struct route_table *table, struct kernel *kernel)
{
    __typeof__(&cuFuncGetModule) get_module = backend_unseen_code(table, FUNCTION_cuFuncGetModule);
    __typeof__(&cuKernelGetLibrary) get_library =
        backend_unseen_code(table, FUNCTION_cuKernelGetLibrary);
    uint64_t generation = kernel_generation;
    CUmodule module = NULL;
    CUlibrary library = NULL;
    bool has_module = get_module && get_module(&module, kernel->handle) == CUDA_SUCCESS;
    bool has_library = !has_module && get_library &&
                       get_library(&library, (CUkernel)kernel->handle) == CUDA_SUCCESS;
    kernel->module = has_module ? module : NULL;
    kernel->library = has_library ? library : NULL;
    kernel->origin_generation = generation;
}

CUresult hooked_kernel_of(const struct cupatch_call *call, struct cupatch_kernel *answer)
{
    *answer = (struct cupatch_kernel){0};
    uint32_t function = function_described(call->function);
    if (function == FUNCTION_NONE || tap_table[function].kernel_offset < 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (!hooked_kernels_are_wanted) {
        start_watching();
    }
    CUfunction handle = tap_kernel_of(function, call->arguments);
    const struct route_table *table = tap_bound_routes[function]->table;
    struct kernel *kernel = kernel_registry_find(handle);
    backend_is_in_own_call = true;
    if (handle && !kernel_name_is_current(kernel)) {
        kernel = kernel_registry_ask_name(table, handle);
    }
    const struct kernel_name *name = kernel ? kernel->name : NULL;
    if (name && kernel->origin_generation != kernel_generation) {
        ask_origin(table, kernel);
    }
    backend_is_in_own_call = false;
    if (!name) {
        return CUDA_ERROR_NOT_FOUND;
    }
    *answer = (struct cupatch_kernel){name->text, kernel->module, kernel->library};
    return CUDA_SUCCESS;
}
