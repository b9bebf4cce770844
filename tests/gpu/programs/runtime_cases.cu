// Cases for the static CUDA runtime, and for parts of the driver that the test driver lacks.
// runtime_cases NAME prints the same natively and remotely.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_runtime.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call)                                                                                 \
    do {                                                                                           \
        int must_result = (int)(call);                                                             \
        if (must_result != 0) {                                                                    \
            printf("FAILED line %d: %s = %d\n", __LINE__, #call, must_result);                     \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define SHOW(expression) printf("%s = %lld\n", #expression, (long long)(expression))

static std::map<std::string, void (*)()> cases;
#define CASE(name)                                                                                 \
    static void case_##name();                                                                     \
    static auto registered_##name = cases[#name] = case_##name;                                    \
    static void case_##name()

__device__ int counter = 5;
// No program that has a managed variable can be recorded.
#ifdef WITHOUT_MANAGED_VARIABLE
__device__ int managed_counter = 7;
#else
__managed__ int managed_counter = 7;
#endif

__global__ void add(int *value, int amount)
{
    atomicAdd(value, amount);
}

__global__ void bump_variables()
{
    counter++;
    managed_counter += counter;
}

static int *device_zero()
{
    int *value;
    MUST(cudaMalloc(&value, 256));
    MUST(cudaMemset(value, 0, 256));
    return value;
}

static int read_int(const int *device)
{
    int value;
    MUST(cudaMemcpy(&value, device, sizeof(value), cudaMemcpyDefault));
    return value;
}

CASE(runtime_calls)
{
    int number, low, high;
    cudaDeviceProp properties;
    MUST(cudaGetDeviceCount(&number));
    MUST(cudaSetDevice(number - 1));
    MUST(cudaGetDevice(&number));
    MUST(cudaGetDeviceProperties(&properties, number));
    printf("%s %zu %d\n", properties.name, properties.totalGlobalMem, properties.pciBusID);
    MUST(cudaDeviceGetAttribute(&number, cudaDevAttrMultiProcessorCount, 0));
    MUST(cudaDeviceGetStreamPriorityRange(&low, &high));
    printf("%d %d %d\n", number, low, high);

    cudaStream_t stream;
    cudaEvent_t start, stop;
    cudaStreamCaptureStatus status;
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    int *host, *device = device_zero();
    float milliseconds = -1;
    MUST(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, high));
    MUST(cudaEventCreateWithFlags(&start, cudaEventDefault));
    MUST(cudaEventCreateWithFlags(&stop, cudaEventBlockingSync));
    MUST(cudaHostAlloc(&host, sizeof(int), cudaHostAllocDefault));
    MUST(cudaEventRecord(start, 0));
    MUST(cudaStreamWaitEvent(stream, start));
    MUST(cudaMemsetAsync(device, 1, 1, stream));
    void *arguments[] = {&device, &number};
    MUST(cudaLaunchKernel((void *)add, 2, 3, arguments, 0, stream));
    MUST(cudaMemcpyAsync(host, device, sizeof(int), cudaMemcpyDeviceToHost, stream));
    MUST(cudaEventRecordWithFlags(stop, stream, cudaEventRecordDefault));
    MUST(cudaEventSynchronize(stop));
    SHOW(*host);
    SHOW(cudaEventQuery(stop));
    MUST(cudaEventElapsedTime(&milliseconds, start, stop));
    SHOW(milliseconds > 0);
    MUST(cudaEventDestroy(start));
    MUST(cudaStreamIsCapturing(stream, &status));
    MUST(cudaThreadExchangeStreamCaptureMode(&mode));
    printf("%d %d\n", status, mode);
    MUST(cudaStreamSynchronize(stream));

    cudaFuncAttributes attributes;
    MUST(cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
    MUST(cudaFuncGetAttributes(&attributes, add));
    MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&number, add, 64, 65536, 0));
    printf("%d %d %d\n", attributes.numRegs, attributes.maxDynamicSharedSizeBytes, number);
    for (void *pointer : {(void *)host, (void *)device, (void *)&number}) {
        cudaPointerAttributes found;
        MUST(cudaPointerGetAttributes(&found, pointer));
        printf("%d %d %d\n", found.type, found.device, found.hostPointer == pointer);
    }
    add<<<1, 4096>>>(device, 1);
    SHOW(cudaPeekAtLastError());
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());
    MUST(cudaFree(device));
    MUST(cudaDeviceSynchronize());
}

CASE(variables_and_reset)
{
    for (int round = 0; round < 3; round++) {
        int *address;
        MUST(cudaGetSymbolAddress((void **)&address, counter));
        SHOW(read_int(address));
        MUST(cudaMemcpyToSymbol(counter, &round, sizeof(round)));
        int *device = device_zero();
        add<<<2, 2>>>(device, round);
        SHOW(read_int(device));
        MUST(cudaDeviceReset());
    }
}

CASE(managed_variable)
{
    MUST(cudaFree(0));
    SHOW(managed_counter);
    managed_counter = 100;
    bump_variables<<<1, 1>>>();
    MUST(cudaDeviceSynchronize());
    SHOW(managed_counter);
}

__global__ void insist(int value)
{
    assert(value == 0);
}

CASE(device_assertion)
{
    dup2(STDOUT_FILENO, STDERR_FILENO);
    insist<<<1, 1>>>(1);
    SHOW(cudaDeviceSynchronize());
}

__global__ void count_grid(int *value)
{
    atomicAdd(value, 1);
    cooperative_groups::this_grid().sync();
    atomicMax(value + 1, *value);
}

__global__ void count_cluster(int *value)
{
    *value = cooperative_groups::this_cluster().num_blocks();
}

CASE(cooperative_and_cluster_launches)
{
    int *device = device_zero();
    void *arguments[] = {&device};
    MUST(cudaLaunchCooperativeKernel((void *)count_grid, 8, 32, arguments));
    SHOW(read_int(device + 1));
    cudaLaunchAttribute cluster = {};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cudaLaunchConfig_t config = {8, 1, 0, cudaStreamPerThread, &cluster, 1};
    for (unsigned size : {2, 2, 4, 3}) {
        cluster.val.clusterDim = {size, 1, 1};
        SHOW(cudaLaunchKernelEx(&config, count_cluster, device));
        SHOW(read_int(device));
    }
    cluster.val.clusterDim = {2, 1, 1};
    for (config.gridDim.x = 1; config.gridDim.x < 40; config.gridDim.x++) {
        SHOW(cudaLaunchKernelEx(&config, count_cluster, device));
    }
}

static size_t shared_bytes(int threads)
{
    return threads * 64;
}

CASE(occupancy_callback)
{
    int grid, block;
    cudaFunction_t function;
    MUST(cudaGetFuncBySymbol(&function, (void *)add));
    MUST(cuOccupancyMaxPotentialBlockSize(&grid, &block, function, shared_bytes, 0, 0));
    printf("%d %d\n", grid, block);
}

__global__ void sample(cudaTextureObject_t texture, int *value)
{
    *value = tex2D<int>(texture, 3, 2);
}

CASE(arrays_and_textures)
{
    int pixels[4][8], back[4][8] = {};
    for (int i = 0; i < 32; i++) {
        pixels[i / 8][i % 8] = i * i;
    }
    cudaArray_t array;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
    MUST(cudaMallocArray(&array, &format, 6, 4));
    MUST(cudaMemcpy2DToArray(array, 0, 0, &pixels[0][1], 32, 24, 4, cudaMemcpyHostToDevice));
    MUST(cudaMemcpy2DFromArrayAsync(&back[1][2], 32, array, 4, 1, 8, 2, cudaMemcpyDeviceToHost));
    MUST(cudaDeviceSynchronize());
    printf("%d %d %d %d\n", back[1][1], back[1][2], back[2][3], back[2][4]);
    cudaResourceDesc resource = {};
    resource.res.array.array = array;
    cudaTextureDesc settings = {};
    cudaTextureObject_t texture;
    int *device = device_zero();
    MUST(cudaCreateTextureObject(&texture, &resource, &settings, nullptr));
    sample<<<1, 1>>>(texture, device);
    SHOW(read_int(device));
}

static void say(void *text)
{
    puts((const char *)text);
}

CASE(graph_built_by_hand)
{
    int *device = device_zero(), amount = 3, result = 0;
    void *arguments[] = {&device, &amount};
    cudaGraph_t graph;
    cudaGraphNode_t nodes[3];
    cudaKernelNodeParams launch = {(void *)add, 2, 2, 0, arguments, nullptr};
    cudaHostNodeParams host = {say, (void *)"host node"};
    MUST(cudaGraphCreate(&graph, 0));
    MUST(cudaGraphAddKernelNode(&nodes[0], graph, nullptr, 0, &launch));
    MUST(cudaGraphAddMemcpyNode1D(&nodes[1], graph, nodes, 1, &result, device, 4,
                                  cudaMemcpyDeviceToHost));
    MUST(cudaGraphAddHostNode(&nodes[2], graph, nodes, 2, &host));

    size_t count = 0;
    cudaGraphNode_t from[8] = {}, to[8] = {};
    MUST(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &count));
    MUST(cudaGraphGetEdges(graph, from, to, nullptr, &count));
    printf("%zu %d %d\n", count, from[0] == nodes[0], to[count] == nullptr);
    launch = {};
    host = {};
    MUST(cudaGraphKernelNodeGetParams(nodes[0], &launch));
    MUST(cudaGraphHostNodeGetParams(nodes[2], &host));
    printf("%d %d %d\n", launch.func == (void *)add, *(int *)launch.kernelParams[1],
           host.fn == say);

    cudaGraphExec_t executable;
    MUST(cudaGraphInstantiate(&executable, graph));
    for (amount = 4; amount < 7; amount++) {
        MUST(cudaGraphLaunch(executable, 0));
        MUST(cudaDeviceSynchronize());
        SHOW(result);
        launch.kernelParams = arguments;
        MUST(cudaGraphExecKernelNodeSetParams(executable, nodes[0], &launch));
    }
    char path[] = "/tmp/cupatch-graph-XXXXXX";
    int file = mkstemp(path);
    MUST(cudaGraphDebugDotPrint(graph, path, 0));
    SHOW(lseek(file, 0, SEEK_END) > 100);
    unlink(path);
}

CASE(capture_with_conditional_and_allocation)
{
    int *device = device_zero(), *scratch;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaStreamCaptureStatus status;
    const cudaGraphNode_t *last;
    size_t count;
    MUST(cudaStreamCreate(&stream));
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    MUST(cudaMallocAsync(&scratch, 4, stream));
    MUST(cudaMemsetAsync(scratch, 1, 4, stream));
    MUST(cudaMemcpyAsync(device, scratch, 4, cudaMemcpyDefault, stream));
    MUST(cudaFreeAsync(scratch, stream));
    MUST(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &last, nullptr, &count));

    cudaGraphNode_t node;
    cudaGraphNodeParams branch = {cudaGraphNodeTypeConditional};
    MUST(cudaGraphConditionalHandleCreate(&branch.conditional.handle, graph, 1,
                                          cudaGraphCondAssignDefault));
    branch.conditional.size = 1;
    MUST(cudaGraphAddNode(&node, graph, last, nullptr, count, &branch));
    MUST(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1,
                                             cudaStreamSetCaptureDependencies));
    MUST(cudaStreamEndCapture(stream, &graph));
    MUST(cudaStreamBeginCaptureToGraph(stream, branch.conditional.phGraph_out[0], nullptr, nullptr,
                                       0, cudaStreamCaptureModeGlobal));
    add<<<1, 1, 0, stream>>>(device, 1);
    MUST(cudaStreamEndCapture(stream, nullptr));

    cudaGraphExec_t executable;
    MUST(cudaGraphInstantiate(&executable, graph));
    MUST(cudaGraphLaunch(executable, stream));
    SHOW(read_int(device));

    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamSynchronize(stream));
    add<<<1, 1, 0, stream>>>(device, 1);
    SHOW(cudaGetLastError());
    SHOW(cudaStreamEndCapture(stream, &graph));
}

CASE(virtual_memory_on_device_and_host)
{
    MUST(cudaFree(0));
    for (CUmemLocationType place : {CU_MEM_LOCATION_TYPE_DEVICE, CU_MEM_LOCATION_TYPE_HOST_NUMA}) {
        CUmemAllocationProp properties = {
            CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {place}};
        CUmemAccessDesc access[] = {
            {{CU_MEM_LOCATION_TYPE_DEVICE}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
            {{place}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}};
        bool on_host = place != CU_MEM_LOCATION_TYPE_DEVICE;
        size_t size;
        CUdeviceptr address;
        CUmemGenericAllocationHandle handle;
        MUST(cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
        MUST(cuMemCreate(&handle, size, &properties, 0));
        MUST(cuMemAddressReserve(&address, size, 0, 0, 0));
        MUST(cuMemMap(address, size, 0, handle, 0));
        MUST(cuMemSetAccess(address, size, access, 1 + on_host));
        int *value = (int *)address;
        MUST(cudaMemcpy(value, &place, 4, cudaMemcpyDefault));
        add<<<1, 1>>>(value, 10);
        SHOW(read_int(value));
        if (on_host) {
            SHOW(*value);
        }
        MUST(cuMemUnmap(address, size));
        MUST(cuMemRelease(handle));
    }
}

CASE(pools_and_batches)
{
    cudaStream_t stream;
    cudaMemPool_t pool;
    unsigned long long threshold = 1ULL << 33, used = 0;
    int *device, in[2] = {11, 22}, out[2] = {};
    MUST(cudaStreamCreate(&stream));
    MUST(cudaDeviceGetDefaultMemPool(&pool, 0));
    MUST(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    MUST(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &used));
    SHOW(used);
    MUST(cudaMallocFromPoolAsync(&device, 8, pool, stream));
    void *on_device[] = {device + 1, device}, *sources[] = {in, in + 1},
         *results[] = {out, out + 1};
    size_t sizes[] = {4, 4}, first = 0;
    cudaMemcpyAttributes order = {cudaMemcpySrcAccessOrderStream};
    MUST(cudaMemcpyBatchAsync(on_device, sources, sizes, 2, &order, &first, 1, stream));
    MUST(cudaMemcpyBatchAsync(results, on_device, sizes, 2, &order, &first, 1, stream));
    MUST(cudaStreamSynchronize(stream));
    printf("%d %d %d\n", out[0], out[1], read_int(device));
    MUST(cudaFreeAsync(device, stream));
}

CASE(stream_waits_for_a_host_value)
{
    volatile int *flags;
    MUST(cudaHostAlloc((void **)&flags, 8, cudaHostAllocMapped));
    flags[0] = flags[1] = 0;
    MUST(cuStreamWaitValue32(0, (CUdeviceptr)flags, 1, CU_STREAM_WAIT_VALUE_EQ));
    MUST(cuStreamWriteValue32(0, (CUdeviceptr)(flags + 1), 9, 0));
    SHOW(cudaStreamQuery(0));
    flags[0] = 1;
    MUST(cudaDeviceSynchronize());
    SHOW(flags[1]);
}

CASE(ipc_between_processes)
{
    cudaIpcMemHandle_t handle;
    int ends[2], *device;
    MUST(pipe(ends));
    if (fork() == 0) {
        MUST(read(ends[0], &handle, sizeof(handle)) != sizeof(handle));
        MUST(cudaIpcOpenMemHandle((void **)&device, handle, cudaIpcMemLazyEnablePeerAccess));
        add<<<1, 1>>>(device, 12);
        MUST(cudaDeviceSynchronize());
        exit(0);
    }
    device = device_zero();
    MUST(cudaDeviceSynchronize());
    MUST(cudaIpcGetMemHandle(&handle, device));
    MUST(write(ends[1], &handle, sizeof(handle)) != sizeof(handle));
    wait(nullptr);
    SHOW(read_int(device));
}

int main(int, char **argv)
{
    setvbuf(stdout, nullptr, _IOLBF, 0);
    cases.at(argv[1])();
    puts("done");
}
