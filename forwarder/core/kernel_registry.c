#include "forwarder/core/kernel_registry.h"

#include "common/after_fork.h"
#include "forwarder/api/facts.h"
#include "forwarder/codec/calls.h"
#include "forwarder/core/backend.h"
#include "forwarder/core/client_lock.h"

enum { MAX_NAME_BYTES = 1 << 16, BUCKETS = 1 << 12 };

_Atomic uint64_t kernel_generation = 1;

static struct {
    struct kernel *_Atomic buckets[BUCKETS];
    void *names;
    uint32_t name_count;
} registry;

/* Far smaller than the tables that it is made from, since every traced call reads it. */
static atomic_bool is_watched[DESCRIBED_FUNCTION_COUNT];

/* The child's trace and recording have none of the names. */
static void reset_in_child(void)
{
    memset(&registry, 0, sizeof(registry));
}
AFTER_FORK_IN_CHILD(reset_in_child);

static struct kernel *_Atomic *bucket_of(CUfunction handle)
{
    return &registry.buckets[hash_of_pointer(handle) % BUCKETS];
}

HOT struct kernel *kernel_registry_find(CUfunction handle)
{
    struct kernel *kernel = *bucket_of(handle);
    while (kernel && kernel->handle != handle) {
        kernel = kernel->next;
    }
    return kernel;
}

static struct kernel *find_or_add_locked(CUfunction handle)
{
    struct kernel *kernel = kernel_registry_find(handle);
    if (kernel) {
        return kernel;
    }
    kernel = calloc(1, sizeof(*kernel));
    if (kernel) {
        kernel->handle = handle;
        kernel->next = *bucket_of(handle);
        *bucket_of(handle) = kernel;
    }
    return kernel;
}

struct kernel *kernel_registry_find_or_add(CUfunction handle)
{
    struct kernel *kernel = kernel_registry_find(handle);
    if (kernel) {
        return kernel;
    }
    SCOPED_CLIENT_LOCK;
    return find_or_add_locked(handle);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct kernel_name *)a)->text, ((const struct kernel_name *)b)->text);
}

static struct kernel_name *intern(const char *text)
{
    char *copy = strndup(text, MAX_NAME_BYTES);
    struct kernel_name wanted = {.text = copy, .number = registry.name_count + 1};
    struct kernel_name *name =
        copy ? tree_find_or_add(&registry.names, &wanted, sizeof(wanted), compare_names) : NULL;
    if (name && name->text == copy) {
        registry.name_count++;
    } else {
        free(copy);
    }
    return name;
}

/* With no text, the old name stands: the unload was most likely another module's. */
static struct kernel *set_name(CUfunction handle, const char *text)
{
    SCOPED_CLIENT_LOCK;
    struct kernel *kernel = find_or_add_locked(handle);
    if (kernel) {
        kernel->name = text ? intern(text) : kernel->name;
        kernel->name_generation = kernel_generation;
    }
    return kernel;
}

struct kernel *kernel_registry_ask_name(const struct route_table *table, CUfunction handle)
{
    return set_name(handle, backend_kernel_name(table, handle));
}

bool kernel_registry_is_invalidated_by(uint32_t function)
{
    return call_table[function].effects & (EFFECT_ENDS_CONTEXT | EFFECT_UNLOADS);
}

void kernel_registry_invalidate(void)
{
    kernel_generation++;
}

static bool finds_kernel(uint32_t function)
{
    return function_facts[function].finds_kernel.handle.size > 0;
}

bool kernel_registry_watch(uint32_t function)
{
    is_watched[function] = finds_kernel(function) || kernel_registry_is_invalidated_by(function);
    return is_watched[function];
}

void kernel_registry_observe(uint32_t function, const void *arguments)
{
    if (!atomic_load_explicit(&is_watched[function], memory_order_relaxed)) {
        return;
    }
    if (finds_kernel(function)) {
        const struct function_facts *facts = &function_facts[function];
        set_name((CUfunction)argument_value(facts->finds_kernel.handle, arguments),
                 (const char *)argument_value(facts->finds_kernel.name, arguments));
    } else {
        kernel_registry_invalidate();
    }
}
