/* Pinned allocations, and memory of the program's own that it registers or lends. */
#include "common/util.h"
#include "forwarder/memory/pinned_allocator.h"
#include "forwarder/remote/worker/address_space.h"
#include "forwarder/remote/worker/client_memory.h"
#include "forwarder/remote/worker/dormant_memory.h"
#include "forwarder/remote/worker/driver.h"
#include "forwarder/remote/worker/worker.h"
#include "generated/worker_entries.h"

#include <sys/mman.h>

static bool map_pinned(size_t size, struct region *region)
{
    size = page_ceiling(size);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return false;
    }
    memory_prefer_huge_pages(memory, size);
    bool is_shared = client_memory_shared_file >= 0;
    *region = (struct region){.start = (uintptr_t)memory,
                              .end = (uintptr_t)memory + size,
                              .kind = is_shared ? REGION_SHARED : REGION_PINNED};
    if (is_shared && !memory_share(region->start, region->end, client_memory_shared_file)) {
        munmap(memory, size);
        return false;
    }
    dormant_memory_map(region);
    return true;
}

static bool add_pinned(struct region *region)
{
    SCOPED_LOCK(&worker_exchange.send_lock);
    return client_memory_add(region);
}

static struct region find_pinned(uintptr_t address)
{
    struct region region = mirror_find(&worker_mirror, address);
    return region.kind == REGION_SHARED || region.kind == REGION_PINNED ? region
                                                                        : (struct region){0};
}

/* The driver's own pinned memory could not be shared with the client. */
static const struct pinned_allocator allocator = {
    .driver = driver_code,
    .map = map_pinned,
    .unmap = client_memory_unmap,
    .add = add_pinned,
    .remove = client_memory_drop,
    .find = find_pinned,
    .view_unregistered = dormant_memory_unregistered,
};

CUresult worker_cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags)
{
    CUresult result;
    return pinned_allocate(&allocator, pp, bytesize, Flags, &result)
               ? result
               : DRIVER(cuMemHostAlloc)(pp, bytesize, Flags);
}

CUresult worker_cuMemAllocHost_v2(void **pp, size_t bytesize)
{
    return worker_cuMemHostAlloc(pp, bytesize, 0);
}

CUresult worker_cuMemFreeHost(void *p)
{
    CUresult result;
    return pinned_free(&allocator, p, &result) ? result
                                               : DRIVER(cuMemFreeHost)(dormant_memory_view_of(p));
}

CUresult worker_cuMemHostGetFlags(unsigned int *pFlags, void *p)
{
    CUresult result = DRIVER(cuMemHostGetFlags)(pFlags, dormant_memory_view_of(p));
    if (result == CUDA_SUCCESS) {
        pinned_correct_flags(&allocator, p, pFlags);
    }
    return result;
}

static CUresult explain_clash(const char *what)
{
    warn("%s cannot be forwarded: by chance, the worker uses those addresses itself. Run the "
         "program again, with address randomisation on.",
         what);
    return CUDA_ERROR_NOT_SUPPORTED;
}

static bool overlaps_reachable_region(uintptr_t start, uintptr_t end)
{
    struct region region = mirror_next(&worker_mirror, start);
    while (region.kind == REGION_BORROWED && region.start < end) {
        region = mirror_next(&worker_mirror, region.end);
    }
    return region.kind != REGION_NONE && region.start < end;
}

/* Borrowed memory there goes first, since another thread's changes to it may still be arriving. */
static bool add_clients_own(struct region *region)
{
    return mirror_clear(&worker_mirror, (struct address_range){region->start, region->end}) &&
           memory_open_zeroed(region->start, region->end) && client_memory_add(region);
}

/* The driver copies borrowed memory with the CPU, at the program's addresses. */
static bool add_registered(struct region *region)
{
    enum {
        PLAIN_FLAGS = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                      CU_MEMHOSTREGISTER_READ_ONLY
    };
    SCOPED_LOCK(&worker_exchange.send_lock);
    struct region other = mirror_next(&worker_mirror, region->start);
    if (region->allocation_flags & ~(unsigned int)PLAIN_FLAGS ||
        (other.kind != REGION_NONE && other.start < region->end) || !dormant_memory_map(region)) {
        return add_clients_own(region);
    }
    if (!client_memory_add(region)) {
        client_memory_unmap(*region);
        return false;
    }
    return true;
}

CUresult worker_cuMemHostRegister_v2(void *p, size_t bytesize, unsigned int Flags)
{
    CUresult result;
    if (pinned_refuse_register(&allocator, p, &result)) {
        return result;
    }
    uintptr_t start = (uintptr_t)p;
    /* The driver refuses all of these, in its own words. */
    if (!p || bytesize == 0 || !lies_within(start, bytesize, 0, ADDRESS_SPACE_END)) {
        return DRIVER(cuMemHostRegister_v2)(p, bytesize, Flags);
    }
    if (overlaps_reachable_region(start, start + bytesize)) {
        dormant_memory_wake(start, start + bytesize);
        return DRIVER(cuMemHostRegister_v2)(p, bytesize, Flags);
    }
    if (!address_space_claim(start, bytesize)) {
        return explain_clash("cuMemHostRegister");
    }
    struct region region = {.start = start,
                            .end = start + bytesize,
                            .kind = REGION_REGISTERED,
                            .allocation_flags = Flags};
    if (!add_registered(&region)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    result = DRIVER(cuMemHostRegister_v2)((void *)(start + region.view_offset), bytesize, Flags);
    if (result != CUDA_SUCCESS) {
        client_memory_drop(region);
    }
    return result;
}

CUresult worker_cuMemHostRegister(void *p, size_t bytesize, unsigned int Flags)
{
    return worker_cuMemHostRegister_v2(p, bytesize, Flags);
}

CUresult worker_cuMemHostUnregister(void *p)
{
    CUresult result;
    if (pinned_refuse_unregister(&allocator, p, &result)) {
        return result;
    }
    struct region region = mirror_find(&worker_mirror, (uintptr_t)p);
    result = DRIVER(cuMemHostUnregister)(dormant_memory_view_of(p));
    if (result == CUDA_SUCCESS && region.kind == REGION_REGISTERED &&
        region.start == (uintptr_t)p) {
        if (region.view_offset) {
            dormant_memory_unregistered(&region);
        }
        client_memory_drop(region);
    }
    return result;
}

CUresult worker_cupatchBorrow(uint64_t address, size_t size)
{
    if (!address_space_claim(address, size)) {
        return explain_clash("a graph's or a batch's copy of pageable memory");
    }
    dormant_memory_wake(address, address + size);
    SCOPED_LOCK(&worker_exchange.send_lock);
    struct region whole = {.start = address, .end = address + size, .kind = REGION_BORROWED};
    return client_memory_cover(whole, add_clients_own) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}
