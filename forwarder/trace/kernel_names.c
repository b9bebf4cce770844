#include "forwarder/trace/kernel_names.h"

#include "forwarder/core/kernel_registry.h"
#include "forwarder/trace/trace_writer.h"

static THREAD_LOCAL CUfunction last_accepted;

void kernel_names_observe(uint32_t function, const void *arguments)
{
    if (tap_table[function].kernel_offset >= 0) {
        last_accepted = tap_kernel_of(function, arguments);
    } else {
        kernel_registry_observe(function, arguments);
    }
}

HOT uint32_t kernel_name_if_written(CUfunction handle)
{
    const struct kernel *kernel = kernel_registry_find(handle);
    const struct kernel_name *name = kernel_name_is_current(kernel) ? kernel->name : NULL;
    if (UNLIKELY(!name ||
                 __atomic_load_n(&name->traced_in, __ATOMIC_ACQUIRE) != writer_generation())) {
        return 0;
    }
    return name->number;
}

uint32_t kernel_name_before_launch(CUfunction handle, bool *is_current)
{
    const struct kernel *kernel = kernel_registry_find(handle);
    *is_current = kernel_name_is_current(kernel);
    struct kernel_name *name = kernel ? kernel->name : NULL;
    unsigned int generation = writer_generation();
    /* Two threads may both write it, so that neither's launch comes before its name. */
    if (name && __atomic_load_n(&name->traced_in, __ATOMIC_ACQUIRE) != generation) {
        writer_name(NAME_OF_KERNEL, name->number, name->text);
        __atomic_store_n(&name->traced_in, generation, __ATOMIC_RELEASE);
    }
    return name ? name->number : 0;
}

uint32_t kernel_name_after_launch(const struct route *route, CUfunction handle)
{
    /* A hook may have answered in the driver's place. */
    if (handle == last_accepted) {
        kernel_registry_ask_name(route->table, handle);
    }
    bool is_current;
    return kernel_name_before_launch(handle, &is_current);
}
