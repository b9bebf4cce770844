/* Memory that the caller places. A handle is only a size. */
#include "test_driver.h"

#include <sys/mman.h>

enum { PAGE = 2 << 20, RESERVATION_GRAIN = 32 << 20, MAX_MAPPINGS = 1024 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    uintptr_t start;
    size_t size;
} mappings[MAX_MAPPINGS];

/* A range may span mappings that touch. */
bool is_mapped(uintptr_t address, size_t size)
{
    for (size_t i = 0; i < MAX_MAPPINGS; i++) {
        size_t left = mappings[i].start + mappings[i].size - address;
        if (address - mappings[i].start < mappings[i].size) {
            return size <= left || is_mapped(address + left, size - left);
        }
    }
    return false;
}

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    *size = PAGE;
    return check_initialised();
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment,
                             CUdeviceptr wanted, unsigned long long flags)
{
    TRY(check_initialised());
    REQUIRE(size > 0 && size % PAGE == 0, INVALID_VALUE);
    bool is_honoured = wanted && wanted % RESERVATION_GRAIN == 0 && !getenv("TEST_NO_WISHES");
    char *found = mmap(is_honoured ? (void *)wanted : NULL, size + (is_honoured ? 0 : PAGE),
                       PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(found != MAP_FAILED, OUT_OF_MEMORY);
    *address = (uintptr_t)found + (-(uintptr_t)found % PAGE);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    return check_initialised();
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    REQUIRE(size > 0 && size % PAGE == 0 && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
                properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE,
            INVALID_VALUE);
    size_t *kept = malloc(sizeof(*kept));
    *kept = size;
    *handle = (uintptr_t)kept;
    return check_initialised();
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    free((void *)handle);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    REQUIRE(address % PAGE == 0 && size == *(size_t *)handle && !is_mapped(address, 1),
            INVALID_VALUE);
    pthread_mutex_lock(&lock);
    size_t place = 0;
    while (mappings[place].size) {
        place++;
    }
    mappings[place].start = address;
    mappings[place].size = size;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    REQUIRE(is_mapped(address, size) && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            INVALID_VALUE);
    mprotect((void *)address, size, PROT_READ | PROT_WRITE);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    REQUIRE(is_mapped(address, size), INVALID_VALUE);
    for (size_t i = 0; i < MAX_MAPPINGS; i++) {
        mappings[i].size = mappings[i].start - address < size ? 0 : mappings[i].size;
    }
    mmap((void *)address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    return CUDA_SUCCESS;
}

/* For tests of a call that cannot be recorded. */
CUresult cuMulticastAddDevice(CUmemGenericAllocationHandle group, CUdevice device)
{
    return check_context();
}
