/* client NAME runs a check on a server whose memory limit is 128 MiB, and prints "ok". Each check
 * starts with all of the limit free, and must leave it so. Names that begin with `stand_in` need
 * driver.c; the others run on a GPU too. */
#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define LIMIT (128 * MIB)
/* One fits, and two do not. */
#define PIECE (96 * MIB)

#define EXPECT(expression, expected)                                                               \
    do {                                                                                           \
        long long found = (long long)(expression);                                                 \
        if (found != (long long)(expected)) {                                                      \
            printf("line %d: %s is %lld, not %s\n", __LINE__, #expression, found, #expected);      \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define WORKS(call) EXPECT(call, CUDA_SUCCESS)
#define REFUSED(call) EXPECT(call, CUDA_ERROR_OUT_OF_MEMORY)

static void (*wanted_check)(void);
#define CHECK(name)                                                                                \
    static void check_##name(void);                                                                \
    __attribute__((constructor)) static void offer_##name(int argc, char **argv)                   \
    {                                                                                              \
        wanted_check = argc == 2 && strcmp(argv[1], #name) == 0 ? check_##name : wanted_check;     \
    }                                                                                              \
    static void check_##name(void)

/* `take` gets about a PIECE into `thing`, and `give` gives that back. */
#define WAY(name, type, take, give)                                                                \
    CHECK(name)                                                                                    \
    {                                                                                              \
        type thing;                                                                                \
        WORKS(take);                                                                               \
        type first = thing;                                                                        \
        EXPECT(room() <= LIMIT - PIECE, 1);                                                        \
        REFUSED(take);                                                                             \
        REFUSED(try_plain(PIECE));                                                                 \
        thing = first;                                                                             \
        WORKS(give);                                                                               \
    }

static const CUmemLocation ON_GPU = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
static CUcontext primary;
static CUstream stream;

static size_t room(void)
{
    size_t left;
    size_t total;
    WORKS(cuMemGetInfo(&left, &total));
    EXPECT(total, LIMIT);
    return left;
}

static CUresult try_plain(size_t size)
{
    CUdeviceptr address;
    return cuMemAlloc(&address, size) ?: cuMemFree(address);
}

static void open_primary(void)
{
    WORKS(cuDevicePrimaryCtxRetain(&primary, 0));
    WORKS(cuCtxSetCurrent(primary));
    WORKS(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
}

static CUresult create(CUmemGenericAllocationHandle *handle, size_t size)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = ON_GPU};
    return cuMemCreate(handle, size, &properties, 0);
}

/* It keeps what is freed. */
static CUmemoryPool new_pool(CUmemLocation location)
{
    CUmemoryPool pool;
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
    WORKS(cuMemPoolCreate(&pool, &properties));
    WORKS(
        cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){UINT64_MAX}));
    return pool;
}

static size_t reserved_by(CUmemoryPool pool)
{
    cuuint64_t reserved;
    WORKS(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
    return reserved;
}

static CUgraph allocating_graph(size_t size, CUdeviceptr *address)
{
    CUgraph graph;
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {
        .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = ON_GPU},
        .bytesize = size};
    WORKS(cuGraphCreate(&graph, 0));
    WORKS(cuGraphAddMemAllocNode(&(CUgraphNode){0}, graph, NULL, 0, &allocation));
    *address = allocation.dptr;
    return graph;
}

static CUgraph graph_of(size_t size)
{
    return allocating_graph(size, &(CUdeviceptr){0});
}

/* Its allocations come one after another. */
static CUgraph captured_graph(int allocations)
{
    CUgraph graph;
    WORKS(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < allocations; i++) {
        CUdeviceptr address;
        WORKS(cuMemAllocAsync(&address, PIECE, stream));
        WORKS(cuMemFreeAsync(address, stream));
    }
    WORKS(cuStreamEndCapture(stream, &graph));
    return graph;
}

static const CUDA_ARRAY_DESCRIPTOR SHEET = {8192, 12288, CU_AD_FORMAT_UNSIGNED_INT8, 1};
static const CUDA_ARRAY3D_DESCRIPTOR BOX = {512, 512, 384, CU_AD_FORMAT_UNSIGNED_INT8, 1, 0};
static const CUDA_ARRAY3D_DESCRIPTOR FLOATS = {4096, 6144, 0, CU_AD_FORMAT_FLOAT, 1, 0};

WAY(plain, CUdeviceptr, cuMemAlloc(&thing, PIECE), cuMemFree(thing))
WAY(managed, CUdeviceptr, cuMemAllocManaged(&thing, PIECE, CU_MEM_ATTACH_GLOBAL), cuMemFree(thing))
/* Nearly all of it is padding. */
WAY(pitched, CUdeviceptr, cuMemAllocPitch(&thing, &(size_t){0}, 4, PIECE / 512, 4),
    cuMemFree(thing))
WAY(ordered, CUdeviceptr, cuMemAllocAsync(&thing, PIECE, stream), cuMemFreeAsync(thing, stream))
WAY(ordered_then_plain_free, CUdeviceptr, cuMemAllocAsync(&thing, PIECE, stream),
    cuStreamSynchronize(stream) ?: cuMemFree(thing))
WAY(pooled, CUdeviceptr, cuMemAllocFromPoolAsync(&thing, PIECE, new_pool(ON_GPU), stream),
    cuMemFreeAsync(thing, stream))
WAY(created, CUmemGenericAllocationHandle, create(&thing, PIECE), cuMemRelease(thing))
WAY(array, CUarray, cuArrayCreate(&thing, &SHEET), cuArrayDestroy(thing))
WAY(array_3d, CUarray, cuArray3DCreate(&thing, &BOX), cuArrayDestroy(thing))
WAY(mipmap, CUmipmappedArray, cuMipmappedArrayCreate(&thing, &FLOATS, 1),
    cuMipmappedArrayDestroy(thing))
WAY(graph_node, CUgraphExec, cuGraphInstantiate(&thing, graph_of(PIECE), 0),
    cuGraphExecDestroy(thing))
WAY(captured, CUgraphExec, cuGraphInstantiate(&thing, captured_graph(1), 0),
    cuGraphLaunch(thing, stream) ?: cuStreamSynchronize(stream) ?: cuGraphExecDestroy(thing))

CHECK(questions_and_edges)
{
    size_t total;
    CUdeviceptr address;
    WORKS(cuDeviceTotalMem(&total, 0));
    EXPECT(total, LIMIT);
    REFUSED(try_plain(LIMIT + 1));
    REFUSED(try_plain(SIZE_MAX));
    REFUSED(cuMemAllocPitch(&address, &total, (size_t)1 << 32, (size_t)1 << 32, 4));
    WORKS(cuMemAlloc(&address, PIECE));
    EXPECT(cuMemFree(address + 512), CUDA_ERROR_INVALID_VALUE);
    EXPECT(room(), LIMIT - PIECE);
    WORKS(cuMemFree(address));
}

CHECK(pool_reuses_its_cache_or_gives_it_up)
{
    CUmemoryPool pool = new_pool(ON_GPU);
    for (int round = 0; round < 3; round++) {
        CUdeviceptr address;
        WORKS(cuMemAllocFromPoolAsync(&address, PIECE, pool, stream));
        WORKS(cuMemFreeAsync(address, stream));
    }
    WORKS(cuStreamSynchronize(stream));
    EXPECT(room(), LIMIT - reserved_by(pool));
    EXPECT(reserved_by(pool) >= PIECE, 1);
    WORKS(try_plain(PIECE));
    EXPECT(reserved_by(pool), 0);
    WORKS(cuMemPoolDestroy(pool));
}

CHECK(mapping_outlives_its_handle)
{
    CUdeviceptr address;
    CUmemGenericAllocationHandle handle;
    WORKS(cuMemAddressReserve(&address, PIECE, 0, 0, 0));
    for (size_t offset = 0; offset < PIECE; offset += PIECE / 2) {
        WORKS(create(&handle, PIECE / 2));
        WORKS(cuMemMap(address + offset, PIECE / 2, 0, handle, 0));
        WORKS(cuMemRelease(handle));
    }
    EXPECT(room(), LIMIT - PIECE);
    WORKS(cuMemRetainAllocationHandle(&handle, (void *)(address + (PIECE / 2))));
    WORKS(cuMemUnmap(address, PIECE));
    EXPECT(room(), LIMIT - (PIECE / 2));
    WORKS(cuMemRelease(handle));
}

CHECK(graph_reuses_its_addresses)
{
    CUgraphExec executable;
    WORKS(cuGraphInstantiate(&executable, captured_graph(3), 0));
    EXPECT(room(), LIMIT - PIECE);
    WORKS(cuGraphExecDestroy(executable));
}

CHECK(allocation_outlives_its_graph)
{
    CUdeviceptr address;
    CUgraphExec executable;
    WORKS(cuGraphInstantiate(&executable, allocating_graph(PIECE, &address), 0));
    WORKS(cuGraphLaunch(executable, stream));
    WORKS(cuStreamSynchronize(stream));
    WORKS(cuGraphExecDestroy(executable));
    REFUSED(try_plain(PIECE));
    WORKS(cuMemFree(address));
}

CHECK(heap)
{
    REFUSED(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 2 * PIECE));
    WORKS(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, PIECE));
    WORKS(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, LIMIT));
    WORKS(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 8 * MIB));
    EXPECT(room(), LIMIT - (8 * MIB));
    WORKS(cuDevicePrimaryCtxReset(0));
    open_primary();
}

/* All but the handle belongs to the context. */
static CUmemGenericAllocationHandle lasting_handle;
static void take_some_of_each(void)
{
    CUDA_ARRAY_DESCRIPTOR small = {1024, 1024, CU_AD_FORMAT_UNSIGNED_INT8, 1};
    WORKS(cuMemAlloc(&(CUdeviceptr){0}, 32 * MIB));
    WORKS(cuArrayCreate(&(CUarray){0}, &small));
    WORKS(create(&lasting_handle, 32 * MIB));
}

static void outlasted(void)
{
    EXPECT(room(), LIMIT - (32 * MIB));
    WORKS(cuMemRelease(lasting_handle));
}

CHECK(reset)
{
    take_some_of_each();
    WORKS(cuDevicePrimaryCtxReset(0));
    open_primary();
    outlasted();
}

CHECK(last_release)
{
    take_some_of_each();
    size_t left = room();
    WORKS(cuDevicePrimaryCtxRetain(&primary, 0));
    WORKS(cuDevicePrimaryCtxRelease(0));
    EXPECT(room(), left);
    WORKS(cuDevicePrimaryCtxRelease(0));
    open_primary();
    outlasted();
}

CHECK(destroyed_context)
{
    CUdeviceptr kept;
    CUcontext other;
    WORKS(cuMemAlloc(&kept, 2 * MIB));
    WORKS(cuCtxCreate(&other, NULL, 0, 0));
    take_some_of_each();
    WORKS(cuCtxDestroy(other));
    WORKS(cuCtxSetCurrent(primary));
    EXPECT(room(), LIMIT - (34 * MIB));
    WORKS(cuMemFree(kept));
    outlasted();
}

static atomic_int holders;
static void *contend(void *unused)
{
    WORKS(cuCtxSetCurrent(primary));
    for (int round = 0; round < 100; round++) {
        CUdeviceptr address;
        if (cuMemAlloc(&address, PIECE) == CUDA_SUCCESS) {
            EXPECT(++holders, 1);
            EXPECT(room() <= LIMIT - PIECE, 1);
            holders--;
            WORKS(cuMemFree(address));
        }
    }
    return unused;
}

CHECK(threads_never_share_the_last_room)
{
    pthread_t threads[4];
    for (size_t i = 0; i < 4; i++) {
        pthread_create(&threads[i], NULL, contend, NULL);
    }
    for (size_t i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
    }
}

CHECK(stand_in_each_gpu_has_its_own_limit)
{
    CUcontext second;
    CUstream there;
    CUdeviceptr address;
    WORKS(cuDevicePrimaryCtxRetain(&second, 1));
    WORKS(cuCtxSetCurrent(second));
    WORKS(cuStreamCreate(&there, CU_STREAM_NON_BLOCKING));
    WORKS(cuMemAlloc(&address, PIECE));
    WORKS(cuCtxSetCurrent(primary));
    EXPECT(room(), LIMIT);
    REFUSED(cuMemAllocAsync(&address, PIECE, there));
    CUmemoryPool pool = new_pool((CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 1});
    REFUSED(cuMemAllocFromPoolAsync(&address, PIECE, pool, stream));
}

CHECK(stand_in_host_pool_and_failure_cost_nothing)
{
    CUdeviceptr address;
    CUmemoryPool pool = new_pool((CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST_NUMA});
    WORKS(cuMemAllocFromPoolAsync(&address, 2 * PIECE, pool, stream));
    CUDA_ARRAY3D_DESCRIPTOR odd = FLOATS;
    odd.Flags = CUDA_ARRAY3D_CUBEMAP;
    EXPECT(cuMipmappedArrayCreate(&(CUmipmappedArray){0}, &odd, 1), CUDA_ERROR_NOT_SUPPORTED);
}

CHECK(stand_in_child_graph_and_update)
{
    CUgraph parent;
    CUgraphExec executable;
    CUgraphExecUpdateResultInfo info = {0};
    WORKS(cuGraphCreate(&parent, 0));
    WORKS(cuGraphAddChildGraphNode(&(CUgraphNode){0}, parent, NULL, 0, graph_of(PIECE)));
    WORKS(cuGraphInstantiate(&executable, parent, 0));
    EXPECT(room(), LIMIT - PIECE);
    WORKS(cuGraphExecUpdate(executable, graph_of(LIMIT), &info));
    EXPECT(room(), 0);
    REFUSED(cuGraphExecUpdate(executable, graph_of(2 * PIECE), &info));
    EXPECT(info.result, CU_GRAPH_EXEC_UPDATE_ERROR);
    WORKS(cuGraphExecDestroy(executable));
}

CHECK(stand_in_array_keeps_its_tiles)
{
    CUarrayMapInfo tiles = {.memOperationType = CU_MEM_OPERATION_TYPE_MAP};
    CUDA_ARRAY3D_DESCRIPTOR deferred = BOX;
    deferred.Flags = CUDA_ARRAY3D_DEFERRED_MAPPING;
    WORKS(cuArray3DCreate(&tiles.resource.array, &deferred));
    WORKS(create(&tiles.memHandle.memHandle, PIECE));
    WORKS(cuMemMapArrayAsync(&tiles, 1, stream));
    WORKS(cuMemRelease(tiles.memHandle.memHandle));
    EXPECT(room(), LIMIT - PIECE);
    WORKS(cuArrayDestroy(tiles.resource.array));
}

int main(void)
{
    EXPECT(wanted_check != NULL, 1);
    WORKS(cuInit(0));
    open_primary();
    EXPECT(room(), LIMIT);
    wanted_check();
    WORKS(cuStreamSynchronize(stream));
    WORKS(try_plain(LIMIT));
    EXPECT(room(), LIMIT);
    puts("ok");
    return 0;
}
