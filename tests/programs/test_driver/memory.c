#include "test_driver.h"

#include <sys/mman.h>

bool is_mapped(uintptr_t address, size_t size);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation {
    uintptr_t start;
    size_t size;
    enum allocation_kind kind;
    unsigned int flags;
} allocations[256];

static struct allocation *find(uintptr_t address)
{
    static struct allocation none;
    for (struct allocation *next = allocations; next < allocations + 256; next++) {
        if (next->kind != UNKNOWN && address - next->start < next->size) {
            return next;
        }
    }
    return &none;
}

enum allocation_kind kind_of(uintptr_t address, size_t size)
{
    struct allocation *found = find(address);
    if (found->kind == UNKNOWN && is_mapped(address, size)) {
        return DEVICE;
    }
    return address + size <= found->start + found->size ? found->kind : UNKNOWN;
}

void add_allocation(void *start, size_t size, enum allocation_kind kind)
{
    pthread_mutex_lock(&lock);
    struct allocation *place = allocations;
    while (place->kind != UNKNOWN) {
        place++;
    }
    *place = (struct allocation){(uintptr_t)start, size, kind, CU_MEMHOSTALLOC_DEVICEMAP};
    pthread_mutex_unlock(&lock);
}

static CUresult allocate(void *address, size_t size, enum allocation_kind kind)
{
    TRY(check_context());
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(memory != MAP_FAILED, OUT_OF_MEMORY);
    add_allocation(memory, size, kind);
    memcpy(address, &memory, sizeof(memory));
    return CUDA_SUCCESS;
}

/* The addresses stay reserved, so that a use after a free is seen. */
static void release(struct allocation *allocation)
{
    if (allocation->kind != REGISTERED && allocation->start % 4096 == 0) {
        mmap((void *)allocation->start, allocation->size, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    }
    allocation->kind = UNKNOWN;
}

static CUresult release_if(uintptr_t address, enum allocation_kind kind, CUresult refusal)
{
    TRY(finish());
    if (find(address)->kind != kind || find(address)->start != address) {
        return refusal;
    }
    release(find(address));
    return CUDA_SUCCESS;
}

void free_all(void)
{
    for (size_t i = 0; i < 256; i++) {
        if (allocations[i].kind != UNKNOWN) {
            release(&allocations[i]);
        }
    }
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    extern __thread bool in_callback;
    REQUIRE(!in_callback, NOT_PERMITTED);
    return allocate(address, size, DEVICE);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned int flags)
{
    return allocate(address, size, MANAGED);
}

CUresult cuMemFree(CUdeviceptr address)
{
    return release_if(address, kind_of(address, 1) == MANAGED ? MANAGED : DEVICE,
                      CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned int flags)
{
    TRY(allocate(address, size, PINNED));
    find((uintptr_t)*address)->flags |= flags & CU_MEMHOSTALLOC_WRITECOMBINED;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address)
{
    return address ? release_if((uintptr_t)address, PINNED, CUDA_ERROR_INVALID_VALUE)
                   : CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *address, size_t size, unsigned int flags)
{
    TRY(check_context());
    REQUIRE(kind_of((uintptr_t)address, 1) != REGISTERED, HOST_MEMORY_ALREADY_REGISTERED);
    REQUIRE(kind_of((uintptr_t)address, 1) == UNKNOWN, INVALID_VALUE);
    add_allocation(address, size, REGISTERED);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address)
{
    REQUIRE(kind_of((uintptr_t)address, 1) != PINNED, INVALID_VALUE);
    return release_if((uintptr_t)address, REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

CUresult cuMemHostGetFlags(unsigned int *flags, void *address)
{
    *flags = find((uintptr_t)address)->flags;
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *device, void *address, unsigned int flags)
{
    *device = (CUdeviceptr)address;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    enum allocation_kind kind = kind_of(address, 1);
    unsigned int type = kind == UNKNOWN  ? 0
                        : kind >= PINNED ? CU_MEMORYTYPE_HOST
                                         : CU_MEMORYTYPE_DEVICE;
    for (unsigned int i = 0; i < count; i++) {
        *(unsigned int *)values[i] =
            attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED ? kind == MANAGED : type;
    }
    return CUDA_SUCCESS;
}

static void run_copy(struct operation *copy)
{
    memmove(copy->pointers[0], copy->pointers[1], copy->size);
}

/* As natively, a copy with pageable memory is over when the call returns, unless it is captured. */
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    REQUIRE(size == 0 || (to && from), INVALID_VALUE);
    TRY(submit(stream, (struct operation){run_copy, {(void *)to, (void *)from}, size, ""}));
    bool is_pageable = kind_of(to, 1) == UNKNOWN || kind_of(from, 1) == UNKNOWN;
    return is_pageable && !is_capturing(stream) ? finish() : CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    REQUIRE(size == 0 || kind_of(to, size) != UNKNOWN, INVALID_VALUE);
    return cuMemcpyAsync(to, (CUdeviceptr)from, size, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    REQUIRE(kind_of(from, size) != UNKNOWN, INVALID_VALUE);
    return cuMemcpyAsync((CUdeviceptr)to, from, size, stream);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return cuMemcpyAsync(to, from, size, NULL) ?: finish();
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size)
{
    return cuMemcpyHtoDAsync(to, from, size, NULL) ?: finish();
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size)
{
    return cuMemcpyDtoHAsync(to, from, size, NULL) ?: finish();
}

#define ROW(copy, side, y, z)                                                                      \
    (((copy)->side##MemoryType == CU_MEMORYTYPE_HOST ? (CUdeviceptr)(copy)->side##Host             \
                                                     : (copy)->side##Device) +                     \
     (((copy)->side##Z + (z)) * (copy)->side##Height + (copy)->side##Y + (y)) *                    \
         (copy)->side##Pitch +                                                                     \
     (copy)->side##XInBytes)

CUresult cuMemcpy3D(const CUDA_MEMCPY3D *copy)
{
    REQUIRE(copy->srcPitch >= copy->WidthInBytes && copy->dstPitch >= copy->WidthInBytes,
            INVALID_VALUE);
    for (size_t z = 0; z < copy->Depth; z++) {
        for (size_t y = 0; y < copy->Height; y++) {
            TRY(cuMemcpy(ROW(copy, dst, y, z), ROW(copy, src, y, z), copy->WidthInBytes));
        }
    }
    return CUDA_SUCCESS;
}

#define SIDE(side)                                                                                 \
    .side##XInBytes = copy->side##XInBytes, .side##Y = copy->side##Y,                              \
    .side##MemoryType = copy->side##MemoryType, .side##Host = copy->side##Host,                    \
    .side##Device = copy->side##Device, .side##Pitch = copy->side##Pitch

CUresult cuMemcpy2D(const CUDA_MEMCPY2D *copy)
{
    return cuMemcpy3D(&(CUDA_MEMCPY3D){SIDE(src), SIDE(dst), .WidthInBytes = copy->WidthInBytes,
                                       .Height = copy->Height, .Depth = 1});
}

static void run_set(struct operation *set)
{
    memset(set->pointers[0], set->arguments[0], set->size);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream stream)
{
    REQUIRE(kind_of(address, size) != UNKNOWN, INVALID_VALUE);
    return submit(stream, (struct operation){run_set, {(void *)address}, size, {(char)value}});
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t size)
{
    return cuMemsetD8Async(address, value, size, NULL);
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    *available = *total = 1UL << 34;
    return check_context();
}
