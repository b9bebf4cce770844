/* A driver with two GPUs and no memory, which only keeps the books as NVIDIA's documentation
 * describes them. It never refuses for lack of room, so each such refusal is the server's. */
#include "../test_driver/test_driver.h"

#include <stdatomic.h>

#define GPU_BYTES ((size_t)16 << 30)
enum { GPUS = 2, POOL_STEP = 32 << 20, MAX_NODES = 16 };

struct CUctx_st {
    CUdevice gpu;
    int users;
    bool is_active;
};

struct CUmemPoolHandle_st {
    size_t used;
    size_t reserved;
};

struct CUgraphNode_st {
    CUgraphNodeType type;
    CUDA_MEM_ALLOC_NODE_PARAMS allocation;
    CUgraph child;
    bool is_freed;
};

struct CUgraph_st {
    size_t count;
    struct CUgraphNode_st nodes[MAX_NODES];
};

struct CUstream_st {
    CUcontext context;
    CUgraph capture;
};

/* An address, a handle and an array are each one of these. */
struct block {
    size_t size;
    CUmemoryPool pool;
};

static struct CUctx_st primaries[GPUS] = {{.gpu = 0}, {.gpu = 1}};
static struct CUmemPoolHandle_st default_pools[GPUS];
static struct CUmemPoolHandle_st graph_pool;
static __thread CUcontext stack[4];
static __thread int depth;
static CUmemGenericAllocationHandle last_mapped;

#define SUCCEEDS(name, ...)                                                                        \
    CUresult name(__VA_ARGS__)                                                                     \
    {                                                                                              \
        return CUDA_SUCCESS;                                                                       \
    }
#define DOES(action, name, ...)                                                                    \
    CUresult name(__VA_ARGS__)                                                                     \
    {                                                                                              \
        action;                                                                                    \
        return CUDA_SUCCESS;                                                                       \
    }

/* Its address is far from any other's, as a GPU's are. */
static struct block blocks[1 << 16];
static atomic_size_t block_count;
#define BLOCK(address) (&blocks[((uintptr_t)(address) >> 34) - 1])

static CUresult new_block(void *address, size_t size, CUmemoryPool pool)
{
    REQUIRE(size > 0, INVALID_VALUE);
    uint64_t value = ++block_count << 34;
    *BLOCK(value) = (struct block){.size = size, .pool = pool};
    memcpy(address, &value, sizeof(value));
    return CUDA_SUCCESS;
}

static size_t in_steps(size_t size)
{
    return (size + POOL_STEP - 1) / POOL_STEP * POOL_STEP;
}

static void use(CUmemoryPool pool, size_t size)
{
    pool->used += size;
    pool->reserved = pool->used > pool->reserved ? in_steps(pool->used) : pool->reserved;
}

// clang-format off
SUCCEEDS(cuInit, unsigned int flags)
DOES(*version = 13020, cuDriverGetVersion, int *version)
DOES(*count = GPUS, cuDeviceGetCount, int *count)
DOES(snprintf(name, length, "Ledger"), cuDeviceGetName, char *name, int length, CUdevice gpu)
#undef cuDeviceGetUuid
DOES(memset(uuid, gpu, sizeof(*uuid)), cuDeviceGetUuid, CUuuid *uuid, CUdevice gpu)
DOES(*bytes = GPU_BYTES, cuDeviceTotalMem, size_t *bytes, CUdevice gpu)
DOES(*left = *total = GPU_BYTES, cuMemGetInfo, size_t *left, size_t *total)

DOES((*out = &primaries[gpu])->users++; (*out)->is_active = true,
     cuDevicePrimaryCtxRetain, CUcontext *out, CUdevice gpu)
DOES(primaries[gpu].is_active = --primaries[gpu].users > 0, cuDevicePrimaryCtxRelease, CUdevice gpu)
DOES(primaries[gpu].is_active = false, cuDevicePrimaryCtxReset, CUdevice gpu)
DOES(*active = primaries[gpu].is_active,
     cuDevicePrimaryCtxGetState, CUdevice gpu, unsigned int *flags, int *active)
DOES((stack[++depth] = *out = calloc(1, sizeof(**out)))->gpu = gpu,
     cuCtxCreate, CUcontext *out, CUctxCreateParams *parameters, unsigned int flags, CUdevice gpu)
DOES(depth -= stack[depth] == context, cuCtxDestroy, CUcontext context)
DOES(stack[depth] = context, cuCtxSetCurrent, CUcontext context)
DOES(stack[++depth] = context, cuCtxPushCurrent, CUcontext context)
DOES(*context = stack[depth--], cuCtxPopCurrent, CUcontext *context)
DOES(*context = stack[depth], cuCtxGetCurrent, CUcontext *context)
DOES(REQUIRE(stack[depth], INVALID_CONTEXT); *gpu = stack[depth]->gpu,
     cuCtxGetDevice, CUdevice *gpu)
SUCCEEDS(cuCtxSetLimit, CUlimit limit, size_t value)

DOES((*out = calloc(1, sizeof(**out)))->context = stack[depth],
     cuStreamCreate, CUstream *out, unsigned int flags)
DOES(*context = stream->context, cuStreamGetCtx, CUstream stream, CUcontext *context)
SUCCEEDS(cuStreamSynchronize, CUstream stream)
DOES(stream->capture = calloc(1, sizeof(*stream->capture)),
     cuStreamBeginCapture, CUstream stream, CUstreamCaptureMode mode)
DOES(*status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE,
     cuStreamIsCapturing, CUstream stream, CUstreamCaptureStatus *status)
DOES(*graph = stream->capture; stream->capture = NULL,
     cuStreamEndCapture, CUstream stream, CUgraph *graph)

DOES(TRY(new_block(out, size, NULL)), cuMemAlloc, CUdeviceptr *out, size_t size)
DOES(TRY(new_block(out, size, NULL)),
     cuMemAllocManaged, CUdeviceptr *out, size_t size, unsigned int flags)
DOES(*pitch = (width + 511) / 512 * 512; TRY(new_block(out, *pitch * height, NULL)),
     cuMemAllocPitch, CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
     unsigned int element)
DOES(REQUIRE(address % GPU_BYTES == 0, INVALID_VALUE); struct block *block = BLOCK(address);
     if (block->pool) { block->pool->used -= block->size; }, cuMemFree, CUdeviceptr address)
SUCCEEDS(cuPointerGetAttributes,
         unsigned int count, CUpointer_attribute *attributes, void **values, CUdeviceptr address)

DOES(*pool = &default_pools[gpu], cuDeviceGetMemPool, CUmemoryPool *pool, CUdevice gpu)
DOES(*pool = calloc(1, sizeof(**pool)),
     cuMemPoolCreate, CUmemoryPool *pool, const CUmemPoolProps *props)
DOES(memset(pool, 0xff, sizeof(*pool)), cuMemPoolDestroy, CUmemoryPool pool)
SUCCEEDS(cuMemPoolSetAttribute, CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
DOES(*(size_t *)value = pool->reserved,
     cuMemPoolGetAttribute, CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
DOES(pool->reserved = in_steps(pool->used), cuMemPoolTrimTo, CUmemoryPool pool, size_t least)
DOES(use(pool, size); TRY(new_block(out, size, pool)),
     cuMemAllocFromPoolAsync, CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream)

DOES(TRY(new_block(out, size, NULL)), cuMemCreate, CUmemGenericAllocationHandle *out, size_t size,
     const CUmemAllocationProp *props, unsigned long long flags)
SUCCEEDS(cuMemRelease, CUmemGenericAllocationHandle handle)
DOES(TRY(new_block(out, size, NULL)), cuMemAddressReserve, CUdeviceptr *out, size_t size,
     size_t alignment, CUdeviceptr wanted, unsigned long long flags)
DOES(last_mapped = handle, cuMemMap, CUdeviceptr address, size_t size, size_t offset,
     CUmemGenericAllocationHandle handle, unsigned long long flags)
SUCCEEDS(cuMemUnmap, CUdeviceptr address, size_t size)
DOES(*handle = last_mapped,
     cuMemRetainAllocationHandle, CUmemGenericAllocationHandle *handle, void *address)
SUCCEEDS(cuMemMapArrayAsync, CUarrayMapInfo *tiles, unsigned int count, CUstream stream)

/* Every element is one byte. Mipmaps play a GPU that cannot defer mapping. */
DOES(TRY(new_block(out, shape->Width * shape->Height, NULL)),
     cuArrayCreate, CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape)
DOES(TRY(new_block(out, shape->Width * shape->Height * (shape->Depth ?: 1), NULL)),
     cuArray3DCreate, CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape)
DOES(REQUIRE(shape->Flags == 0, NOT_SUPPORTED); TRY(new_block(out, 1, NULL)),
     cuMipmappedArrayCreate,
     CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned int levels)
DOES(needs->size = BLOCK(array)->size,
     cuArrayGetMemoryRequirements, CUDA_ARRAY_MEMORY_REQUIREMENTS *needs, CUarray array,
     CUdevice gpu)
SUCCEEDS(cuArrayDestroy, CUarray array)
SUCCEEDS(cuMipmappedArrayDestroy, CUmipmappedArray mipmap)

DOES(*graph = calloc(1, sizeof(**graph)), cuGraphCreate, CUgraph *graph, unsigned int flags)
SUCCEEDS(cuGraphDestroy, CUgraph graph)
DOES(for (size_t i = 0; nodes && i < *count; i++) { nodes[i] = &graph->nodes[i]; }
     *count = graph->count,
     cuGraphGetNodes, CUgraph graph, CUgraphNode *nodes, size_t *count)
DOES(*type = node->type, cuGraphNodeGetType, CUgraphNode node, CUgraphNodeType *type)
DOES(*out = node->allocation,
     cuGraphMemAllocNodeGetParams, CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *out)
DOES(*out = node->child, cuGraphChildGraphNodeGetGraph, CUgraphNode node, CUgraph *out)
DOES(*(*out = &graph->nodes[graph->count++]) =
         ((struct CUgraphNode_st){.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = child}),
     cuGraphAddChildGraphNode, CUgraphNode *out, CUgraph graph, const CUgraphNode *after,
     size_t count,
     CUgraph child)
DOES(*out = (CUgraphExec)graph,
     cuGraphInstantiate, CUgraphExec *out, CUgraph graph, unsigned long long flags)
SUCCEEDS(cuGraphExecUpdate, CUgraphExec executable, CUgraph graph,
     CUgraphExecUpdateResultInfo *info)
SUCCEEDS(cuGraphExecDestroy, CUgraphExec executable)
DOES(*(size_t *)value = graph_pool.reserved,
     cuDeviceGetGraphMemAttribute, CUdevice gpu, CUgraphMem_attribute attribute, void *value)
DOES(cuMemPoolTrimTo(&graph_pool, 0), cuDeviceGraphMemTrim, CUdevice gpu)
// clang-format on

/* It takes the address of an allocation that the graph has freed, if there is one. */
CUresult cuGraphAddMemAllocNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after,
                                size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *allocation)
{
    CUgraphNode node = *out = &graph->nodes[graph->count++];
    if (node > graph->nodes && node[-1].is_freed) {
        allocation->dptr = node[-1].allocation.dptr;
    } else {
        TRY(new_block(&allocation->dptr, allocation->bytesize, &graph_pool));
    }
    *node =
        (struct CUgraphNode_st){.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .allocation = *allocation};
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *out, size_t size, CUstream stream)
{
    if (!stream->capture) {
        return cuMemAllocFromPoolAsync(out, size, &default_pools[stream->context->gpu], stream);
    }
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {
        .poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, {stream->context->gpu}},
        .bytesize = size};
    TRY(cuGraphAddMemAllocNode(&(CUgraphNode){0}, stream->capture, NULL, 0, &allocation));
    *out = allocation.dptr;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    if (!stream->capture) {
        return cuMemFree(address);
    }
    stream->capture->nodes[stream->capture->count - 1].is_freed = true;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    CUgraph graph = (CUgraph)executable;
    for (CUgraphNode node = graph->nodes; node < graph->nodes + graph->count; node++) {
        use(&graph_pool, node->allocation.bytesize);
        graph_pool.used -= node->is_freed ? node->allocation.bytesize : 0;
    }
    return CUDA_SUCCESS;
}
