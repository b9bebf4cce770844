/* Modules, libraries and the linker. */
#include "contract.h"

#define PTX_HEAD ".version 8.0\n.target sm_90\n.address_size 64\n"

const char STORE_PTX[] =
    PTX_HEAD ".visible .global .align 4 .u32 counter = 11;\n"
             ".visible .entry store(.param .u64 p, .param .u32 v) { .reg .u64 a; .reg .u32 b;\n"
             "  ld.param.u64 a, [p]; ld.param.u32 b, [v]; st.u32 [a], b; ret; }\n"
             ".visible .entry idle() { ret; }\n";
static const char MANAGED_PTX[] =
    PTX_HEAD ".visible .global .attribute(.managed) .align 4 .u32 first = 21;\n"
             ".visible .global .attribute(.managed) .align 4 .u32 second = 31;\n"
             ".visible .entry bump() { .reg .u32 a, b; ld.global.u32 a, [first];\n"
             "  ld.global.u32 b, [second]; add.u32 b, a, b; st.global.u32 [second], b; ret; }\n";
static char CALLER_PTX[] =
    PTX_HEAD ".extern .func (.param .u32 r) seven();\n"
             ".visible .entry store(.param .u64 p, .param .u32 v) { .reg .u64 a; .reg .u32 b, c;\n"
             "  .param .u32 r; ld.param.u64 a, [p]; ld.param.u32 b, [v]; call.uni (r), seven, ();\n"
             "  ld.param.u32 c, [r]; add.u32 b, b, c; st.u32 [a], b; ret; }\n";
static const char CALLEE_PTX[] =
    PTX_HEAD ".visible .func (.param .u32 r) seven() { st.param.u32 [r], 7; ret; }\n";
static const char BROKEN_PTX[] = PTX_HEAD ".visible .entry store() { nonsense.u32 a; ret; }\n";

static CUfunction store_in(CUmodule module)
{
    CUfunction store;
    MUST(cuModuleGetFunction(&store, module, "store"));
    return store;
}

CUfunction load_store(void)
{
    CUmodule module;
    MUST(cuModuleLoadData(&module, STORE_PTX));
    return store_in(module);
}

CUlibrary load_library(const char *code)
{
    CUlibrary library;
    MUST(cuLibraryLoadData(&library, code, NULL, NULL, 0, NULL, NULL, 0));
    return library;
}

CUkernel kernel_in(CUlibrary library, const char *name)
{
    CUkernel found;
    MUST(cuLibraryGetKernel(&found, library, name));
    return found;
}

/* cuBLASLt loads its kernels so. The copy reuses the memory of a request that has been freed. */
CASE(preserved_image_with_no_list_of_values)
{
    static char image[1 << 20];
    CUlibrary library;
    CUkernel kernel;
    CUlibraryOption preserved = CU_LIBRARY_BINARY_IS_PRESERVED;
    memset(stpcpy(image, STORE_PTX), '\n', sizeof(image) / 2);
    strcat(image, ".visible .entry add() { ret; }\n");
    SHOW(cuLibraryLoadData(&library, image, NULL, NULL, 0, &preserved, NULL, 1));
    int *device = on_device(sizeof(image));
    char *other = memset(malloc(sizeof(image)), 1, sizeof(image));
    MUST(cuMemcpyHtoD((CUdeviceptr)device, other, sizeof(image) / 2));
    SHOW(cuLibraryGetKernel(&kernel, library, "add"));
    SHOW(cuLibraryUnload(library));
    free(other);
}

CASE(file_cannot_be_preserved, NEEDS_GPU)
{
    CUlibrary library;
    CUlibraryOption preserved = CU_LIBRARY_BINARY_IS_PRESERVED;
    char *path = temporary_file(STORE_PTX, strlen(STORE_PTX));
    SHOW(
        cuLibraryLoadFromFile(&library, path, NULL, NULL, 0, &preserved, (void *[]){(void *)1}, 1));
}

/* A library's managed variables belong to no context. */
CASE(managed_variables, NEEDS_GPU)
{
    CUlibrary library = load_library(MANAGED_PTX);
    CUdeviceptr first, second;
    size_t size = 0;
    MUST(cuLibraryGetManaged(&first, NULL, library, "first"));
    MUST(cuLibraryGetManaged(&second, &size, library, "second"));
    SHOW(size);
    SHOW(peek((int *)first));
    SHOW(peek((int *)second));
    for (int round = 0; round < 2; round++) {
        CUfunction bump = (CUfunction)kernel_in(library, "bump");
        SHOW(poke((int *)first, 100));
        SHOW(cuLaunchKernel(bump, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
        SHOW(cuCtxSynchronize());
        SHOW(peek((int *)second));
        if (round == 0) {
            MUST(cuDevicePrimaryCtxReset(0));
            printf("after a reset: %d\n", peek((int *)second));
            begin();
        }
    }
    CUmodule module;
    MUST(cuModuleLoadData(&module, MANAGED_PTX));
    MUST(cuModuleGetGlobal(&first, NULL, module, "first"));
    SHOW(peek((int *)first));
    SHOW(cuModuleUnload(module));
    SHOW(peek((int *)second));
}

static CUjit_option LOG_OPTIONS[] = {CU_JIT_INFO_LOG_BUFFER,  CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
                                     CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                                     CU_JIT_LOG_VERBOSE,      CU_JIT_WALL_TIME};

struct jit_logs {
    char info[2048];
    char errors[2048];
    void *values[LENGTH(LOG_OPTIONS)];
};

static struct jit_logs *new_logs(size_t room_for_errors)
{
    struct jit_logs *logs = malloc(sizeof(*logs));
    *logs = (struct jit_logs){.values = {logs->info, (void *)sizeof(logs->info), logs->errors,
                                         (void *)room_for_errors, (void *)1}};
    return logs;
}

static void show_logs(const char *when, const struct jit_logs *logs)
{
    printf("%s: info %d, its size changed %d, errors %zu bytes, said to be %u\n", when,
           logs->info[0] != 0, (unsigned int)(size_t)logs->values[1] != sizeof(logs->info),
           strlen(logs->errors), (unsigned int)(size_t)logs->values[3]);
}

/* What is compiled from the cache has no log. */
static void begin_without_the_cache(void)
{
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    begin();
}

CASE(jit_logs, BEFORE_INIT | NEEDS_GPU)
{
    begin_without_the_cache();
    CUmodule module;
    struct jit_logs *good = new_logs(2048), *bad = new_logs(2048), *tiny = new_logs(10);
    SHOW(cuModuleLoadDataEx(&module, STORE_PTX, 6, LOG_OPTIONS, good->values));
    show_logs("good", good);
    SHOW(cuModuleLoadDataEx(&module, BROKEN_PTX, 6, LOG_OPTIONS, bad->values));
    show_logs("bad", bad);
    puts(bad->errors);
    SHOW(cuModuleLoadDataEx(&module, BROKEN_PTX, 6, LOG_OPTIONS, tiny->values));
    show_logs("tiny", tiny);
    SHOW(cuModuleLoadData(&module, ""));
    SHOW(cuModuleLoadData(&module, NULL));
    SHOW(cuModuleLoad(&module, "/no-such-folder/x"));
    SHOW(cuModuleLoad(&module, "."));
}

static void run_linked(void *cubin, size_t size)
{
    CUmodule module;
    int *device = on_device(256);
    MUST(cuModuleLoadData(&module, cubin));
    MUST(launch(store_in(module), device, 30, NULL, 0));
    SHOW(get(device));
    MUST(cuModuleLoad(&module, temporary_file(cubin, size)));
    MUST(launch(store_in(module), device, 40, NULL, 0));
    SHOW(get(device));
}

CASE(link, BEFORE_INIT | NEEDS_GPU)
{
    begin_without_the_cache();
    char *callee = temporary_file(CALLEE_PTX, strlen(CALLEE_PTX));
    FOR_EACH(bool, is_complete, false, true) {
        struct jit_logs *logs = new_logs(2048);
        CUlinkState state;
        void *cubin = NULL;
        size_t size = sizeof(CALLER_PTX);
        MUST(cuLinkCreate(6, LOG_OPTIONS, logs->values, &state));
        SHOW(cuLinkAddData(state, CU_JIT_INPUT_PTX, CALLER_PTX, size, "caller", 0, NULL, NULL));
        show_logs("added", logs);
        if (is_complete) {
            SHOW(cuLinkAddFile(state, CU_JIT_INPUT_PTX, callee, 0, NULL, NULL));
        }
        SHOW(cuLinkComplete(state, &cubin, &size));
        show_logs("linked", logs);
        puts(logs->errors);
        if (is_complete) {
            run_linked(cubin, size);
        }
        SHOW(cuLinkDestroy(state));
    }
}

static void show_kernels_of(CUlibrary library)
{
    unsigned int count = 0;
    CUkernel kernels[4] = {0};
    const char *names[2];
    SHOW(cuLibraryGetKernelCount(&count, library));
    SHOW(count);
    SHOW(cuLibraryEnumerateKernels(kernels, 4, library));
    SHOW(kernels[2] == NULL);
    MUST(cuKernelGetName(&names[0], kernels[0]));
    MUST(cuKernelGetName(&names[1], kernels[1]));
    bool is_reversed = strcmp(names[0], names[1]) > 0;
    printf("%s\n%s\n", names[is_reversed], names[!is_reversed]);
}

static void show_module_of(CUlibrary library)
{
    CUmodule module;
    CUfunction functions[2];
    unsigned int count = 0;
    int loaded = 0;
    MUST(cuLibraryGetModule(&module, library));
    SHOW(cuModuleGetFunctionCount(&count, module));
    SHOW(count);
    SHOW(cuModuleEnumerateFunctions(functions, 2, module));
    for (int i = 0; i < 2; i++) {
        CUfunctionLoadingState state;
        MUST(cuFuncIsLoaded(&state, functions[i]));
        loaded += state;
        MUST(cuFuncLoad(functions[i]));
    }
    SHOW(loaded);
    SHOW(cuModuleUnload(module));
}

static void launch_without_a_context(CUkernel store)
{
    int *device = on_device(256);
    CUstream stream = new_stream();
    MUST(cuCtxSetCurrent(NULL));
    printf("a kernel on a stream, with no current context: %d\n",
           launch((CUfunction)store, device, 13, stream, 0));
    MUST(cuCtxSetCurrent(primary));
    MUST(cuCtxSynchronize());
    SHOW(get(device));
}

CASE(library, NEEDS_GPU)
{
    CUlibrary library, owner = NULL;
    char *path = temporary_file(STORE_PTX, strlen(STORE_PTX));
    MUST(cuLibraryLoadFromFile(&library, path, NULL, NULL, 0, NULL, NULL, 0));
    show_kernels_of(library);
    CUkernel store = kernel_in(library, "store");
    size_t offset = 0, size = 0;
    CUdeviceptr counter;
    SHOW(cuKernelGetLibrary(&owner, store));
    SHOW(owner == library);
    SHOW(cuKernelGetParamInfo(store, 1, &offset, &size));
    SHOW(offset);
    SHOW(size);
    MUST(cuLibraryGetGlobal(&counter, &size, library, "counter"));
    SHOW(get((int *)counter));
    SHOW(launch((CUfunction)store, (int *)counter, 12, NULL, 0));
    SHOW(get((int *)counter));
    show_module_of(library);
    SHOW(cuLibraryUnload(library));
    CUlibraryOption preserved = CU_LIBRARY_BINARY_IS_PRESERVED;
    void *yes = (void *)1;
    SHOW(cuLibraryLoadData(&library, STORE_PTX, NULL, NULL, 0, &preserved, &yes, 1));
    launch_without_a_context(kernel_in(library, "store"));
}

CASE(kernel_is_launched_without_a_context)
{
    launch_without_a_context(kernel_in(load_library(STORE_PTX), "store"));
}
