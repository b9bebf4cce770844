#include "kernel_names.h"

#include "backend.h"
#include "call_arguments.h"
#include "capture.h"
#include "trace_writer.h"

#include <errno.h>
#include <search.h>

enum { MAX_NAME_BYTES = 1 << 15, RECENT_KERNELS = 1 << 10 };

struct name {
    const char *text;
    uint32_t number;
    unsigned int written_in;
};

struct kernel {
    CUfunction handle;
    struct name *name;
    /* It is out of date if this is less than `unloads`. */
    uint64_t known_since;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *names;
static void *kernels;
/* A walk of the tree misses the cache at each level. */
static struct kernel *recent[RECENT_KERNELS];
static uint32_t name_count;
static uint64_t unloads;
static THREAD_LOCAL CUfunction last_accepted;

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct name *)a)->text, ((const struct name *)b)->text);
}

static int compare_kernels(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t)((const struct kernel *)a)->handle;
    uintptr_t second = (uintptr_t)((const struct kernel *)b)->handle;
    return (first > second) - (first < second);
}

static struct name *intern(const char *text)
{
    char *copy = calloc(1, MAX_NAME_BYTES + 1);
    size_t length = copy ? capture_string(copy, text, MAX_NAME_BYTES) : SIZE_MAX;
    char *kept = length == SIZE_MAX ? NULL : strdup(copy);
    free(copy);
    struct name wanted = {kept, name_count + 1, 0};
    struct name *name =
        kept ? tree_find_or_add(&names, &wanted, sizeof(wanted), compare_names) : NULL;
    if (name && name->text == kept) {
        name_count++;
    } else {
        free(kept);
    }
    return name;
}

/* With no text, keeps what was known, and only marks it as checked. */
static void remember(CUfunction handle, const char *text)
{
    int saved_errno = errno;
    SCOPED_LOCK(&lock);
    struct kernel wanted = {.handle = handle};
    struct kernel *kernel = tree_find_or_add(&kernels, &wanted, sizeof(wanted), compare_kernels);
    if (kernel) {
        kernel->name = text ? intern(text) : kernel->name;
        kernel->known_since = unloads;
    }
    errno = saved_errno;
}

void kernel_names_doubt(void)
{
    SCOPED_LOCK(&lock);
    unloads++;
}

void kernel_names_observe(uint32_t function, const void *arguments)
{
    if (tap_table[function].kernel_offset >= 0) {
        last_accepted = slot_get((const char *)arguments + tap_table[function].kernel_offset);
    } else if (function == FUNCTION_cuModuleGetFunction) {
        const struct arguments_cuModuleGetFunction *a = arguments;
        remember(PEEK(a->hfunc), a->name);
    } else if (function == FUNCTION_cuLibraryGetKernel) {
        const struct arguments_cuLibraryGetKernel *a = arguments;
        remember((CUfunction)PEEK(a->pKernel), a->name);
    } else if (kernel_names_want(function)) {
        kernel_names_doubt();
    }
}

static struct kernel *find(CUfunction handle)
{
    struct kernel **place = &recent[hash_of_pointer(handle) % RECENT_KERNELS];
    if (!*place || (*place)->handle != handle) {
        struct kernel **node =
            (struct kernel **)tfind(&(struct kernel){.handle = handle}, &kernels, compare_kernels);
        *place = node ? *node : NULL;
    }
    return *place;
}

uint32_t kernel_name_known(CUfunction kernel, bool *is_current)
{
    pthread_mutex_lock(&lock);
    const struct kernel *found = find(kernel);
    *is_current = found && found->known_since == unloads;
    struct name *name = found ? found->name : NULL;
    pthread_mutex_unlock(&lock);
    unsigned int generation = writer_generation();
    /* Two threads may both write it, so that neither's launch comes before its name. */
    if (name && __atomic_load_n(&name->written_in, __ATOMIC_ACQUIRE) != generation) {
        writer_name(NAME_OF_KERNEL, name->number, name->text);
        __atomic_store_n(&name->written_in, generation, __ATOMIC_RELEASE);
    }
    return name ? name->number : 0;
}

uint32_t kernel_name_after_launch(const struct route *route, CUfunction kernel)
{
    /* A hook may have answered in the driver's place. */
    if (kernel == last_accepted) {
        remember(kernel, backend_kernel_name(route->table, kernel));
    }
    bool is_current;
    return kernel_name_known(kernel, &is_current);
}

void kernel_names_restart_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    names = kernels = NULL;
    memset((void *)recent, 0, sizeof(recent));
}
