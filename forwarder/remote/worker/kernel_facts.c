#include "forwarder/remote/worker/kernel_facts.h"

#include "forwarder/remote/worker/driver.h"
#include "forwarder/remote/worker/fact_list.h"

enum { MAX_ARGUMENT_BYTES = 1 << 15 };

/* The driver checks a graph's node as it does a launch, and nothing runs. */
static bool takes_block(const struct kernel_fact *kernel, CUgraph graph, void **arguments,
                        int threads)
{
    CUDA_KERNEL_NODE_PARAMS launch = {
        (CUfunction)kernel->function, 1, 1, 1,
        (unsigned int)threads,        1, 1, .kernelParams = arguments};
    CUgraphNode node;
    return ASK_DRIVER(cuGraphAddKernelNode_v2, &node, graph, NULL, 0, &launch);
}

static void try_blocks(struct kernel_fact *kernel)
{
    static char zeros[MAX_ARGUMENT_BYTES];
    SCOPED_BUFFER(list);
    void **arguments = (void **)buffer_extend(&list, kernel->argument_count * sizeof(void *));
    CUgraph graph;
    if (!arguments || !ASK_DRIVER(cuGraphCreate, &graph, 0)) {
        return;
    }
    for (size_t i = 0; i < kernel->argument_count; i++) {
        arguments[i] = zeros;
    }
    int most = kernel->attributes[CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK];
    kernel->takes_longest_block = takes_block(kernel, graph, arguments, most);
    kernel->takes_any_block =
        kernel->takes_longest_block && takes_block(kernel, graph, arguments, 1);
    DRIVER(cuGraphDestroy)(graph);
}

/* Each query of arguments refuses the other kind of handle (codec/kernel_layout.c). */
static bool is_library_kernel(void *handle)
{
    size_t offset;
    size_t size;
    CUresult result = CALL_THROUGH(driver_code, cuFuncGetParamInfo, handle, 0, &offset, &size);
    return result == CUDA_ERROR_INVALID_HANDLE || result == CUDA_ERROR_INVALID_CONTEXT;
}

static bool add_layout(struct buffer *facts, CUfunction function, uint32_t *count)
{
    const uint32_t *sizes = NULL;
    return ANSWER_AHEAD(facts, cupatchKernelLayout, function, count, &sizes);
}

void kernel_facts_add(struct buffer *facts, void *handle)
{
    CUcontext context = NULL;
    CUfunction function = handle;
    CUlibrary library = NULL;
    CUmodule module = NULL;
    struct kernel_fact kernel = {0};
    if (!ASK_DRIVER(cuCtxGetCurrent, &context) || !context ||
        !add_layout(facts, handle, &kernel.argument_count)) {
        return;
    }
    if (is_library_kernel(handle)) {
        if (!ANSWER_AHEAD(facts, cuKernelGetFunction, &function, handle) ||
            !add_layout(facts, function, &kernel.argument_count)) {
            return;
        }
        ANSWER_AHEAD(facts, cuKernelGetName, &(const char *){NULL}, handle);
        ANSWER_AHEAD(facts, cuKernelGetLibrary, &library, handle);
    }
    ANSWER_AHEAD(facts, cuFuncGetName, &(const char *){NULL}, function);
    if (!ANSWER_AHEAD(facts, cuFuncGetModule, &module, function)) {
        return;
    }
    kernel.handle = (uintptr_t)handle;
    kernel.context = (uintptr_t)context;
    kernel.function = (uintptr_t)function;
    kernel.module = (uintptr_t)module;
    kernel.library = (uintptr_t)library;
    for (CUfunction_attribute i = 0; i < CU_FUNC_ATTRIBUTE_MAX; i++) {
        kernel.known_attributes |=
            (uint32_t)ASK_DRIVER(cuFuncGetAttribute, &kernel.attributes[i], i, function) << i;
    }
    try_blocks(&kernel);
    fact_list_add(facts, FACT_KERNEL, &kernel, sizeof(kernel));
}

/* To ask about a kernel is to load it, which cuFuncIsLoaded shows. So only a module's sole kernel
 * is taken to be wanted before the program has named it. */
void kernel_facts_add_module(struct buffer *facts, CUmodule module)
{
    unsigned int count = 0;
    CUfunction function = NULL;
    const char *name = NULL;
    if (ASK_DRIVER(cuModuleGetFunctionCount, &count, module) && count == 1 &&
        ASK_DRIVER(cuModuleEnumerateFunctions, &function, 1, module) &&
        ASK_DRIVER(cuFuncGetName, &name, function) &&
        ANSWER_AHEAD(facts, cuModuleGetFunction, &function, module, name)) {
        kernel_facts_add(facts, function);
    }
}

void kernel_facts_add_library(struct buffer *facts, CUlibrary library)
{
    unsigned int count = 0;
    CUkernel kernel = NULL;
    const char *name = NULL;
    if (ASK_DRIVER(cuLibraryGetKernelCount, &count, library) && count == 1 &&
        ASK_DRIVER(cuLibraryEnumerateKernels, &kernel, 1, library) &&
        ASK_DRIVER(cuKernelGetName, &name, kernel) &&
        ANSWER_AHEAD(facts, cuLibraryGetKernel, &kernel, library, name)) {
        kernel_facts_add(facts, kernel);
    }
}
