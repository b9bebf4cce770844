/* Kernels: their registry, their attributes and their launches. */
#include "functions.h"

#include <setjmp.h>

struct launch {
    const struct code *code;
    _Alignas(16) char arguments[];
};

static const struct code *registered;
static __thread jmp_buf kernels_end;

void register_kernel(const char *name, const size_t *sizes, void (*run)(void **arguments))
{
    struct code code = {.next = registered, .name = name, .run = run};
    for (size_t i = 0; sizes[i]; i++, code.count++) {
        size_t alignment = least(sizes[i] & -sizes[i], 8);
        code.sizes[i] = sizes[i];
        code.offsets[i] = (code.total_size + alignment - 1) / alignment * alignment;
        code.total_size = code.offsets[i] + sizes[i];
    }
    registered = duplicate(&code, sizeof(code));
}

CUmodule new_module(CUcontext context)
{
    CUmodule module = duplicate(&(struct CUmod_st){.context = context}, sizeof(*module));
    for (const struct code *code = registered; code; code = code->next) {
        CUfunction function = malloc(sizeof(*function));
        *function = (struct CUfunc_st){
            function, {function, DEFAULT_SHARED_LIMIT}, module->functions, module, code, -1, 0, -1};
        module->functions = function;
    }
    return module;
}

CUfunction function_named(CUmodule module, const char *name)
{
    CUfunction function = module->functions;
    while (function && strcmp(function->code->name, name) != 0) {
        function = function->next;
    }
    return function;
}

static bool is_function(CUfunction handle)
{
    return handle && handle->itself == handle;
}

static bool is_kernel(CUkernel handle)
{
    return handle && &handle->function->kernel == handle;
}

static int shared_limit_of(CUfunction function)
{
    return function->shared_limit < 0 ? function->kernel.shared_limit : function->shared_limit;
}

/* Three kernels have what the directives of contract/predicted_launches.c give them. */
static bool is_named(CUfunction function, const char *name)
{
    return strcmp(function->code->name, name) == 0;
}

static int max_threads_of(CUfunction function)
{
    return is_named(function, "fixed_block") ? 64 : is_named(function, "few_threads") ? 128 : 1024;
}

static int stack_size_of(CUfunction function)
{
    return is_named(function, "deep") ? 8192 : 0;
}

static CUresult set_attribute(_Atomic int *shared_limit, CUfunction_attribute attribute, int value)
{
    REQUIRE(value <= MAX_SHARED_LIMIT &&
                attribute >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            INVALID_VALUE);
    REQUIRE(attribute != CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT ||
                (value >= -1 && value <= 100),
            INVALID_VALUE);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
        *shared_limit = value;
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    REQUIRE(is_function(function), INVALID_HANDLE);
    if (attribute == CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH) {
        function->cluster_width = value;
    }
    TRY(set_attribute(&function->shared_limit, attribute, value));
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
        function->carveout = value;
    }
    return CUDA_SUCCESS;
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel,
                              CUdevice device)
{
    REQUIRE(is_kernel(kernel), INVALID_HANDLE);
    return set_attribute(&kernel->shared_limit, attribute, value);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    REQUIRE(is_function(function), INVALID_HANDLE);
    REQUIRE(value && attribute < CU_FUNC_ATTRIBUTE_MAX, INVALID_VALUE);
    int values[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = max_threads_of(function),
        [CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES] = stack_size_of(function),
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = shared_limit_of(function),
        [CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT] = function->carveout,
        [CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH] = function->cluster_width,
    };
    *value = values[attribute];
    return CUDA_SUCCESS;
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel kernel,
                              CUdevice device)
{
    TRY(check_device(device));
    REQUIRE(is_kernel(kernel), INVALID_HANDLE);
    TRY(cuFuncGetAttribute(value, attribute, kernel->function));
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
        *value = kernel->shared_limit;
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    REQUIRE(function, INVALID_VALUE);
    REQUIRE(is_function(function), INVALID_HANDLE);
    REQUIRE(index < function->code->count, INVALID_VALUE);
    *offset = function->code->offsets[index];
    *size = function->code->sizes[index];
    return sticky_error;
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size)
{
    REQUIRE(current_context(), INVALID_CONTEXT);
    REQUIRE(is_kernel(kernel), INVALID_HANDLE);
    return cuFuncGetParamInfo(kernel->function, index, offset, size);
}

CUresult cuFuncGetName(const char **name, CUfunction function)
{
    REQUIRE(is_function(function), INVALID_HANDLE);
    *name = function->code->name;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetModule(CUmodule *module, CUfunction function)
{
    REQUIRE(is_function(function), INVALID_HANDLE);
    *module = function->module;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetName(const char **name, CUkernel kernel)
{
    REQUIRE(is_kernel(kernel), INVALID_HANDLE);
    return cuFuncGetName(name, kernel->function);
}

CUresult cuKernelGetLibrary(CUlibrary *library, CUkernel kernel)
{
    REQUIRE(is_kernel(kernel), INVALID_HANDLE);
    *library = (CUlibrary)kernel->function->module;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel)
{
    REQUIRE(is_kernel(kernel), INVALID_HANDLE);
    *function = kernel->function;
    return CUDA_SUCCESS;
}

void *reach(const volatile void *address, size_t size)
{
    struct allocation found = allocation_at((uintptr_t)address);
    if (!found.gpu_access || (size > 1 && kind_of((uintptr_t)address, size) == UNKNOWN)) {
        sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
        longjmp(kernels_end, 1);
    }
    return found.view + ((uintptr_t)address - found.start);
}

static void run_launch(void *payload)
{
    struct launch *launch = payload;
    void *arguments[MAX_KERNEL_ARGUMENTS];
    for (size_t i = 0; i < launch->code->count; i++) {
        arguments[i] = launch->arguments + launch->code->offsets[i];
    }
    if (setjmp(kernels_end) == 0) {
        launch->code->run(arguments);
    }
}

static void *extra_entry(void **extra, void *kind)
{
    while (*extra && *extra != kind) {
        extra += 2;
    }
    return *extra ? extra[1] : NULL;
}

static CUresult gather_arguments(struct launch *launch, void **list, void **extra)
{
    const struct code *code = launch->code;
    REQUIRE(code->count == 0 || !list != !extra, INVALID_VALUE);
    memset(launch->arguments, 0, code->total_size);
    for (size_t i = 0; list && i < code->count; i++) {
        memcpy(launch->arguments + code->offsets[i], list[i], code->sizes[i]);
    }
    if (extra && code->count > 0) {
        void *packed = extra_entry(extra, CU_LAUNCH_PARAM_BUFFER_POINTER);
        size_t *size = extra_entry(extra, CU_LAUNCH_PARAM_BUFFER_SIZE);
        REQUIRE(packed && size, INVALID_VALUE);
        memcpy(launch->arguments, packed, least(*size, code->total_size));
    }
    return CUDA_SUCCESS;
}

CUresult prepare_launch(const CUDA_KERNEL_NODE_PARAMS *node, CUcontext context,
                        struct operation **operation)
{
    REQUIRE(node->func, INVALID_HANDLE);
    CUfunction function = *(CUfunction *)node->func;
    REQUIRE(!function->module->context || function->module->context == context, INVALID_HANDLE);
    uint64_t threads = (uint64_t)node->blockDimX * node->blockDimY * node->blockDimZ;
    REQUIRE(node->gridDimX > 0 && node->gridDimY > 0 && node->gridDimZ > 0 &&
                node->gridDimX <= INT32_MAX && node->gridDimY <= 65535 && node->gridDimZ <= 65535,
            INVALID_VALUE);
    REQUIRE(threads > 0 && threads <= (uint64_t)max_threads_of(function) && node->blockDimZ <= 64,
            INVALID_VALUE);
    REQUIRE(!is_named(function, "fixed_block") || node->blockDimX == 64, INVALID_VALUE);
    REQUIRE(node->sharedMemBytes <= (unsigned int)shared_limit_of(function), INVALID_VALUE);
    REQUIRE(node->gridDimX % (function->cluster_width ?: 1) == 0, INVALID_CLUSTER_SIZE);
    _Alignas(struct launch) char room[sizeof(struct launch) + function->code->total_size];
    struct launch *launch = (struct launch *)room;
    launch->code = function->code;
    TRY(gather_arguments(launch, node->kernelParams, node->extra));
    /* A launch that fails although its like has succeeded. */
    REQUIRE(!is_named(function, "fails_later") || !launch->arguments[0], LAUNCH_OUT_OF_RESOURCES);
    *operation = new_operation(run_launch, launch, sizeof(*launch) + function->code->total_size);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
                        unsigned int grid_z, unsigned int block_x, unsigned int block_y,
                        unsigned int block_z, unsigned int shared, CUstream stream, void **list,
                        void **extra)
{
    TRY(stream > CU_STREAM_PER_THREAD ? check_initialised() : check_context());
    REQUIRE(function, INVALID_HANDLE);
    function = *(CUfunction *)function;
    CUcontext context;
    TRY(cuStreamGetCtx(stream, &context));
    CUDA_KERNEL_NODE_PARAMS node = {function, grid_x,  grid_y, grid_z, block_x,
                                    block_y,  block_z, shared, list,   .extra = extra};
    struct operation *operation;
    TRY(prepare_launch(&node, context, &operation));
    uint32_t duration = is_named(function, "work")
                            ? *(uint32_t *)((struct launch *)operation->payload)->arguments
                            : 0;
    CUresult result = submit(stream, run_launch, operation->payload, operation->size);
    free(operation);
    TRY(result);
    grow_stack(context, stack_size_of(function));
    if (duration > 0) {
        advance_gpu_clock(duration);
    }
    tell_tool(__func__, function->code->name, duration, stream);
    return getenv("CUDA_LAUNCH_BLOCKING") && !is_capturing(stream) ? finish_stream(stream)
                                                                   : CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **list,
                          void **extra)
{
    for (size_t i = 0; i < config->numAttrs; i++) {
        const CUlaunchAttribute *attribute = &config->attrs[i];
        bool is_cluster = attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        REQUIRE(is_cluster || attribute->id == CU_LAUNCH_ATTRIBUTE_PRIORITY ||
                    attribute->id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT,
                INVALID_VALUE);
        unsigned int width = is_cluster ? attribute->value.clusterDim.x : 1;
        REQUIRE(width > 0 && width <= 8 && config->gridDimX % width == 0, INVALID_CLUSTER_SIZE);
    }
    return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                          config->blockDimX, config->blockDimY, config->blockDimZ,
                          config->sharedMemBytes, config->hStream, list, extra);
}

CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function, const CUlaunchConfig *config)
{
    REQUIRE(is_function(function), INVALID_HANDLE);
    REQUIRE(count && config && config->numAttrs == 1, INVALID_VALUE);
    unsigned int width = config->attrs->value.clusterDim.x;
    REQUIRE(width > 0 && config->gridDimX % width == 0, INVALID_CLUSTER_SIZE);
    *count = 132 / (int)width;
    return CUDA_SUCCESS;
}
