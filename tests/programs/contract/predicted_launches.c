/* What the client's model of the device (remote/client/model/) claims of kernels and launches. Each
 * case makes calls that are new, on both sides of a limit, after their like has succeeded. A call
 * that is wrongly taken for valid shows as a zero here, and as an error at the next wait. */
#include "contract.h"

#include <limits.h>

#define STORE(name, directives)                                                                    \
    ".visible .entry " name "(.param .u64 p, .param .u32 v) " directives                           \
    " { .reg .u64 a; .reg .u32 b;\n"                                                               \
    "  ld.param.u64 a, [p]; ld.param.u32 b, [v]; st.u32 [a], b; ret; }\n"

static const char BOUNDED_PTX[] =
    ".version 8.0\n.target sm_90\n.address_size 64\n" STORE("store", "")
        STORE("fixed_block", ".reqntid 64")
            STORE("few_threads", ".maxntid 128") ".visible .entry deep(.param .u64 p, .param .u32 "
                                                 "v) { .local .align 4 .b8 room[8192];\n"
                                                 "  .reg .u64 a, c, d; .reg .u32 b; ld.param.u64 "
                                                 "a, [p]; ld.param.u32 b, [v];\n"
                                                 "  mov.u64 c, room; mul.wide.u32 d, b, 4; add.u64 "
                                                 "d, c, d; st.local.u32 [d], b;\n"
                                                 "  ld.local.u32 b, [c+4]; st.u32 [a], b; ret; }\n";

static const CUfunction_attribute SHARED_LIMIT = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;

struct extent {
    unsigned int x, y, z;
};

static const struct extent ONE = {1, 1, 1};

static CUmodule load_bounded(void)
{
    CUmodule module;
    MUST(cuModuleLoadData(&module, BOUNDED_PTX));
    return module;
}

static CUfunction function_in(CUmodule module, const char *name)
{
    CUfunction found;
    MUST(cuModuleGetFunction(&found, module, name));
    return found;
}

static int device_limit(CUdevice_attribute attribute)
{
    int value;
    MUST(cuDeviceGetAttribute(&value, attribute, 0));
    return value;
}

/* The driver has several errors for a bad launch, which the test driver does not tell apart. */
static void try_launch(CUfunction which, int *device, struct extent grid, struct extent block)
{
    CUresult result = cuLaunchKernel(which, grid.x, grid.y, grid.z, block.x, block.y, block.z, 0,
                                     NULL, (void *[]){&device, INT(1)}, NULL);
    printf("%u,%u,%u of %u,%u,%u: %s\n", grid.x, grid.y, grid.z, block.x, block.y, block.z,
           result ? "refused" : "taken");
}

static void try_blocks(CUfunction which, int *device)
{
    FOR_EACH(struct extent, block, {32, 1, 1}, {64, 1, 1}, {128, 1, 1}, {129, 1, 1}, {1024, 1, 1},
             {1025, 1, 1}, {1, 1, 65}, {0, 1, 1}, {64, 32, 1}, {65536, 65536, 1}) {
        try_launch(which, device, ONE, block);
    }
    SHOW(cuCtxSynchronize());
}

CASE(new_blocks_of_functions_and_kernels)
{
    CUmodule module = load_bounded();
    CUlibrary library = load_library(BOUNDED_PTX);
    int *device = on_device(256);
    FOR_EACH(const char *, name, "store", "fixed_block", "few_threads") {
        puts(name);
        try_blocks(function_in(module, name), device);
        try_blocks((CUfunction)kernel_in(library, name), device);
    }
}

CASE(new_grids)
{
    CUfunction store = load_store();
    int *device = on_device(256);
    FOR_EACH(struct extent, grid, {1, 1, 1}, {100003, 1, 1}, {1, 65535, 1}, {1, 65536, 1},
             {1, 1, 65535}, {1, 1, 65536}, {1, 0, 1}, {1U << 31, 1, 1}) {
        try_launch(store, device, grid, ONE);
    }
    SHOW(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    SHOW(cuCtxSynchronize());
}

CASE(new_grids_of_clusters)
{
    CUfunction store = load_store();
    int *device = on_device(256);
    FOR_EACH(unsigned int, width, 2, 4, 32) {
        CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                     .value.clusterDim = {width, 1, 1}};
        FOR_EACH(unsigned int, grid, 32, 34, 35, 4004, 64) {
            CUlaunchConfig config = {grid, 1, 1, 32, 1, 1, 0, NULL, &cluster, 1};
            printf(" %d", cuLaunchKernelEx(&config, store, (void *[]){&device, INT(1)}, NULL) != 0);
        }
        puts("");
    }
    SHOW(cuCtxSynchronize());
}

CASE(occupancy_of_new_clusters, NEEDS_GPU)
{
    CUfunction store = load_store();
    FOR_EACH(int, allows_wide, 0, 1, 0) {
        MUST(cuFuncSetAttribute(store, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                                allows_wide));
        FOR_EACH(unsigned int, width, 1, 2, 7, 8, 9, 16, 17, 32, 33) {
            FOR_EACH(unsigned int, grid, width, 19) {
                CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                             .value.clusterDim = {width, 1, 1}};
                CUlaunchConfig config = {grid, 1, 1, 128, 1, 1, 0, NULL, &cluster, 1};
                int count = -1;
                CUresult result = cuOccupancyMaxActiveClusters(&count, store, &config);
                printf(" %d:%d", result, count);
            }
        }
        puts("");
    }
}

static void try_shared_sizes(CUfunction which, int *device, int limit)
{
    printf("%d %d\n", launch(which, device, 1, NULL, limit),
           launch(which, device, 1, NULL, limit + 1));
}

CASE(new_sizes_of_shared_memory)
{
    CUkernel in_library = kernel_in(load_library(STORE_PTX), "store");
    CUfunction its_function, store = load_store();
    int *device = on_device(256), seen = 0;
    int most = device_limit(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    MUST(cuKernelGetFunction(&its_function, in_library));
    try_shared_sizes(store, device, 48 << 10);
    FOR_EACH(int, limit, 70000, most, most + 1, 0, 1000) {
        SHOW(cuFuncSetAttribute(store, SHARED_LIMIT, limit));
        MUST(cuFuncGetAttribute(&seen, SHARED_LIMIT, store));
        SHOW(seen == limit);
        try_shared_sizes(store, device, seen);
        SHOW(cuKernelSetAttribute(SHARED_LIMIT, limit, in_library, 0));
        MUST(cuKernelGetAttribute(&seen, SHARED_LIMIT, in_library, 0));
        SHOW(seen == limit);
        try_shared_sizes((CUfunction)in_library, device, seen);
        try_shared_sizes(its_function, device, seen);
    }
    MUST(cuFuncSetAttribute(its_function, SHARED_LIMIT, 2000));
    MUST(cuKernelSetAttribute(SHARED_LIMIT, 3000, in_library, 0));
    try_shared_sizes(its_function, device, 2000);
    MUST(cuKernelGetAttribute(&seen, SHARED_LIMIT, in_library, 0));
    SHOW(seen);
    FOR_EACH(int, carveout, 50, 100, 101, -1, -2) {
        SHOW(cuFuncSetAttribute(store, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                carveout));
        MUST(cuFuncGetAttribute(&seen, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, store));
        SHOW(seen);
    }
    SHOW(cuCtxSynchronize());
}

CASE(attributes_that_come_ahead, NEEDS_GPU)
{
    CUkernel in_library = kernel_in(load_library(BOUNDED_PTX), "few_threads");
    CUfunction store = load_store();
    for (int i = 0; i <= CU_FUNC_ATTRIBUTE_MAX; i++) {
        int values[] = {-7, -7};
        CUresult first = cuFuncGetAttribute(&values[0], i, store);
        CUresult second = cuKernelGetAttribute(&values[1], i, in_library, 0);
        printf("%d: %d %d, %d %d\n", i, first, values[0], second, values[1]);
    }
    SHOW(cuFuncGetAttribute(INT(0), SHARED_LIMIT, (CUfunction)in_library));
    for (int i = 0; i <= CU_DEVICE_ATTRIBUTE_MAX; i++) {
        printf(" %d", cuDeviceGetAttribute(INT(0), i, 0));
    }
}

CASE(first_kernel_of_another_context)
{
    CUmodule module = load_bounded();
    int *device = on_device(256);
    new_context();
    CUfunction store = NULL;
    SHOW(cuModuleGetFunction(&store, module, "store") || launch(store, device, 1, NULL, 0));
    SHOW(cuCtxSynchronize());
}

CASE(attribute_is_set_from_another_context)
{
    CUfunction store = load_store();
    CUcontext own;
    int *device = on_device(256), seen = 0;
    MUST(cuCtxGetCurrent(&own));
    CUcontext other = new_context();
    FOR_EACH(int, limit, 70000, 0, 60000) {
        MUST(cuCtxSetCurrent(other));
        SHOW(cuFuncSetAttribute(store, SHARED_LIMIT, limit));
        MUST(cuCtxSetCurrent(own));
        MUST(cuFuncGetAttribute(&seen, SHARED_LIMIT, store));
        SHOW(seen);
        try_shared_sizes(store, device, limit);
    }
    SHOW(cuCtxSynchronize());
}

static size_t stack_limit(void)
{
    size_t size;
    MUST(cuCtxGetLimit(&size, CU_LIMIT_STACK_SIZE));
    return size;
}

/* Drivers differ in whether the larger stack then stays. */
CASE(stack_limit_follows_launches, NEEDS_GPU)
{
    CUmodule module = load_bounded();
    int *device = on_device(256);
    SHOW(stack_limit());
    MUST(launch(function_in(module, "store"), device, 1, NULL, 0));
    SHOW(stack_limit());
    MUST(launch(function_in(module, "deep"), device, 1, NULL, 0));
    SHOW(stack_limit());
    MUST(cuCtxSynchronize());
    SHOW(stack_limit());
    MUST(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048));
    SHOW(stack_limit());
}

CASE(new_arguments_of_a_graphs_node)
{
    CUstream stream = new_stream();
    CUgraph graph = new_graph();
    CUgraphNode node;
    int *device = on_device(256), value = 0;
    CUDA_KERNEL_NODE_PARAMS launch = {
        load_store(), 1, 1, 1, 1, 1, 1, 0, (void *[]){&device, &value}};
    MUST(cuGraphAddKernelNode(&node, graph, NULL, 0, &launch));
    CUgraphExec executable = instantiate(graph);
    FOR_EACH(unsigned int, threads, 1, 1, 1, 2000, 1, 32, 32) {
        value++;
        launch.blockDimX = threads;
        SHOW(cuGraphExecKernelNodeSetParams(executable, node, &launch));
        run(executable, stream);
        SHOW(get(device));
    }
}
