#include "forwarder/remote/worker/driver.h"

#include "common/thread_sanitizer.h"
#include "common/util.h"
#include "forwarder/api/driver_log.h"
#include "forwarder/remote/transport/private_tables.h"
#include "generated/worker_entries.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <sys/syscall.h>

void *driver_functions[DESCRIBED_FUNCTION_COUNT];

static void *nvml;
static CUresult (*runtime_check)(unsigned int, uint64_t, char *);

void *driver_code(unsigned int function)
{
    return driver_functions[function];
}

static void resolve(void *library, bool for_nvml)
{
    for (size_t i = 0; i < DESCRIBED_FUNCTION_COUNT; i++) {
        enum function_category category = function_table[i].category;
        if (category != CATEGORY_INTERNAL && (category == CATEGORY_NVML) == for_nvml) {
            driver_functions[i] = dlsym(library, function_table[i].name);
        }
    }
}

/* NVML must be of the driver's release, so the one beside it comes first. */
static void load_nvml(const char *driver_path)
{
    char beside[PATH_MAX];
    snprintf(beside, sizeof(beside), "%.*slibnvidia-ml.so.1",
             (int)(base_name(driver_path) - driver_path), driver_path);
    nvml = dlopen(beside, RTLD_NOW);
    nvml = nvml ? nvml : dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (nvml) {
        resolve(nvml, true);
    }
}

const char *driver_load(const char *path, struct welcome *welcome)
{
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        return dlerror();
    }
    resolve(library, false);
    load_nvml(path);
    int version;
    if (!DRIVER(cuDriverGetVersion) || DRIVER(cuDriverGetVersion)(&version) != 0) {
        return "it does not say its version";
    }
    driver_log_init(driver_code);
    SCOPED_OWN_QUESTION;
    /* 595 refuses versions later than its own, and 535 does not. */
    void *unused;
    bool refuses =
        DRIVER(cuGetProcAddress) && DRIVER(cuGetProcAddress)("cuInit", &unused, INT_MAX, 0) != 0;
    welcome->last_lookup_version = refuses ? version : INT_MAX;
    for (size_t i = 0; i < DESCRIBED_FUNCTION_COUNT; i++) {
        welcome->has_function[i] = driver_functions[i] != NULL;
    }
    return NULL;
}

CUresult driver_wait_for(CUstream stream)
{
    SCOPED_RELAXED_CAPTURE(driver_code);
    return DRIVER(cuStreamSynchronize)(stream);
}

bool driver_has(unsigned int function)
{
    return driver_functions[function] || starts_with(function_table[function].name, "cupatch");
}

int driver_refuse(unsigned int function)
{
    if (function_table[function].category == CATEGORY_NVML) {
        return nvml ? NVML_ERROR_FUNCTION_NOT_FOUND : NVML_ERROR_LIBRARY_NOT_FOUND;
    }
    static bool explained[DESCRIBED_FUNCTION_COUNT];
    if (!__atomic_exchange_n(&explained[function], true, __ATOMIC_RELAXED)) {
        warn("%s cannot be forwarded: the server's driver does not have it.",
             function_table[function].name);
    }
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult worker_cupatchNvmlErrorString(nvmlReturn_t error, const char **text)
{
    if (!text || !driver_has(FUNCTION_nvmlErrorString)) {
        return CUDA_ERROR_NOT_FOUND;
    }
    *text = DRIVER(nvmlErrorString)(error);
    return CUDA_SUCCESS;
}

/* A kernel here cannot follow a pointer into the client's pageable memory, and its atomic
 * operations are not atomic with the program's. */
CUresult worker_cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    CUresult result = DRIVER(cuDeviceGetAttribute)(pi, attrib, dev);
    if (result == CUDA_SUCCESS &&
        (attrib == CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED ||
         attrib == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS ||
         attrib == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)) {
        *pi = 0;
    }
    return result;
}

CUresult worker_cupatchPrivateTable(const CUuuid *id, uint64_t *address, uint64_t *words)
{
    const void *found = NULL;
    if (!id || !address || !words) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    CUresult result = DRIVER(cuGetExportTable)(&found, id);
    char text[TABLE_ID_TEXT_BYTES];
    enum private_table table = private_table_named(id, text);
    if (result != CUDA_SUCCESS || table == PRIVATE_TABLE_COUNT) {
        return result;
    }
    size_t length = private_table_length(table, *(const uint64_t *)found);
    *address = (uintptr_t)found;
    memcpy(words, found, length * sizeof(*words));
    for (size_t i = 0; i < private_entry_count; i++) {
        if (private_entries[i].table == table && private_entries[i].index < length) {
            driver_functions[private_entries[i].function] = (void *)words[private_entries[i].index];
        }
    }
    if (table == TABLE_CHECK) {
        *(void **)&runtime_check = (void *)words[CHECK_ENTRY];
    }
    return CUDA_SUCCESS;
}

CUresult worker_privateLoadModuleEx(CUmodule *module, const void *image, uint64_t options,
                                    uint64_t values, unsigned int count)
{
    (void)options, (void)values;
    if (count != 0) {
        warn("the runtime's private module loader cannot be forwarded with options.");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    return DRIVER(privateLoadModuleEx)(module, image, 0, 0, 0);
}

/* The runtime's start-up check depends on the caller's process and thread. The driver finds these
 * two functions in this executable before libc's, and for that one call they name the client's. */
static __thread struct {
    pid_t pid;
    pthread_t thread;
} caller;

EXPORT pid_t getpid(void)
{
    return caller.pid ? caller.pid : (pid_t)syscall(SYS_getpid);
}

EXPORT UNSANITIZED pthread_t pthread_self(void)
{
    static pthread_t (*_Atomic own)(void);
    if (caller.pid) {
        return caller.thread;
    }
    if (!own) {
        own = (pthread_t (*)(void))dlsym(RTLD_NEXT, "pthread_self");
    }
    return own();
}

CUresult worker_cupatchRuntimeCheck(unsigned int version, unsigned int count, uint64_t seconds,
                                    char *answers, int pid, uint64_t thread)
{
    if (!runtime_check) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    caller.pid = pid;
    caller.thread = (pthread_t)thread;
    CUresult result = CUDA_SUCCESS;
    for (unsigned int i = 0; i < count && result == CUDA_SUCCESS; i++) {
        result = runtime_check(version + i, seconds,
                               answers ? answers + ((size_t)i * CHECK_ANSWER_BYTES) : NULL);
    }
    caller.pid = 0;
    return result;
}
