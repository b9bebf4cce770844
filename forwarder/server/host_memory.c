#include "host_memory.h"

#include "address_space.h"
#include "driver.h"
#include "util.h"
#include "worker.h"
#include "worker_entries.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

enum {
    ALLOC_FLAGS =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED
};

static int shared_file = -1;
static __thread sigjmp_buf *volatile escape;

static void on_fault(int number)
{
    if (escape) {
        siglongjmp(*escape, 1);
    }
    signal(number, SIG_DFL);
    raise(number);
}

/* The driver unmaps managed memory inside calls that may wait for a callback, which in turn needs
 * the mirror. So no lock can keep a comparison away from it. */
static bool read_drivers_memory(void *destination, uintptr_t source, size_t size)
{
    sigjmp_buf here;
    volatile bool copied = false;
    if (sigsetjmp(here, 0) == 0) {
        escape = &here;
        memcpy(destination, (const void *)source, size);
        copied = true;
    }
    escape = NULL;
    return copied;
}

struct mirror worker_mirror = {
    .lock = PTHREAD_RWLOCK_INITIALIZER,
    .fragile_kinds = 1U << REGION_MANAGED,
    .read_safely = read_drivers_memory,
};

void host_memory_init(int shared_memory)
{
    shared_file = shared_memory;
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGBUS, &action, NULL);
}

/* These three need the send lock, which also keeps comparisons out. */
static void announce(uintptr_t start, uintptr_t end, enum region_kind kind)
{
    struct region_change change = {start, end - start, kind};
    exchange_send(&worker_exchange, (struct message_header){.type = MESSAGE_REGION}, &change,
                  sizeof(change));
}

static bool add_region(struct region region)
{
    bool added = mirror_add(&worker_mirror, region);
    if (added) {
        announce(region.start, region.end, region.kind);
    }
    return added;
}

static void remove_region(struct region region)
{
    mirror_remove(&worker_mirror, region.start);
    announce(region.start, region.end, REGION_NONE);
    if (region.kind == REGION_SHARED) {
        fallocate(shared_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)region.start,
                  (off_t)(region.end - region.start));
    }
    if (region.kind == REGION_SHARED || region.kind == REGION_PINNED) {
        munmap((void *)region.start, region.end - region.start);
    } else if (region.kind == REGION_REGISTERED) {
        memory_close(region.start, region.end);
    }
}

static void drop(struct region region)
{
    SCOPED_LOCK(&worker_exchange.send_lock);
    /* The program keeps this memory, and with it what the GPU last wrote. */
    if (region.kind == REGION_REGISTERED) {
        mirror_send_changes(&worker_mirror, &worker_exchange, true);
    }
    if (mirror_find(&worker_mirror, region.start).twin == region.twin) {
        remove_region(region);
    }
}

static bool is_pinned(struct region region)
{
    return region.kind == REGION_SHARED || region.kind == REGION_PINNED;
}

static struct region region_starting_at(uintptr_t address)
{
    struct region region = mirror_find(&worker_mirror, address);
    return region.start == address ? region : (struct region){0};
}

static bool map_pinned(size_t size, struct region *region)
{
    /* Registering faults every page in, so more than there is would bring the host down. */
    if (size / (size_t)getpagesize() >= (size_t)sysconf(_SC_PHYS_PAGES)) {
        return false;
    }
    size = page_ceiling(size);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return false;
    }
    memory_prefer_huge_pages(memory, size);
    region->start = (uintptr_t)memory;
    region->end = region->start + size;
    region->kind = shared_file >= 0 ? REGION_SHARED : REGION_PINNED;
    SCOPED_LOCK(&worker_exchange.send_lock);
    if ((shared_file >= 0 && !memory_share(region->start, region->end, shared_file)) ||
        !add_region(*region)) {
        munmap(memory, size);
        return false;
    }
    return true;
}

/* The driver's own pinned memory could not be shared with the client, so ours is registered. */
CUresult worker_cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags)
{
    if (!pp || bytesize == 0 || Flags & ~(unsigned int)ALLOC_FLAGS) {
        return DRIVER(cuMemHostAlloc)(pp, bytesize, Flags);
    }
    struct region region = {.flags = Flags};
    if (!map_pinned(bytesize, &region)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    unsigned int register_flags =
        Flags & (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    CUresult result = DRIVER(cuMemHostRegister_v2)((void *)region.start, bytesize, register_flags);
    if (result == CUDA_SUCCESS) {
        *pp = (void *)region.start;
    } else {
        drop(region_starting_at(region.start));
    }
    return result;
}

CUresult worker_cuMemAllocHost_v2(void **pp, size_t bytesize)
{
    return worker_cuMemHostAlloc(pp, bytesize, 0);
}

static CUresult unregister(struct region region)
{
    CUresult result = DRIVER(cuMemHostUnregister)((void *)region.start);
    if (result == CUDA_SUCCESS) {
        drop(region);
    }
    return result;
}

CUresult worker_cuMemFreeHost(void *p)
{
    struct region region = region_starting_at((uintptr_t)p);
    return is_pinned(region) ? unregister(region) : DRIVER(cuMemFreeHost)(p);
}

CUresult worker_cuMemHostGetFlags(unsigned int *pFlags, void *p)
{
    CUresult result = DRIVER(cuMemHostGetFlags)(pFlags, p);
    if (result == CUDA_SUCCESS) {
        *pFlags |= mirror_find(&worker_mirror, (uintptr_t)p).flags & CU_MEMHOSTALLOC_WRITECOMBINED;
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

static bool add_clients_own(uintptr_t start, uintptr_t end, enum region_kind kind)
{
    return memory_open_zeroed(start, end) &&
           add_region((struct region){.start = start, .end = end, .kind = kind});
}

CUresult worker_cuMemHostRegister_v2(void *p, size_t bytesize, unsigned int Flags)
{
    uintptr_t start = (uintptr_t)p;
    if (is_pinned(mirror_find(&worker_mirror, start))) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    /* The driver refuses all of these, in its own words. */
    if (!p || bytesize == 0 || !lies_within(start, bytesize, 0, ADDRESS_SPACE_END) ||
        overlaps_reachable_region(start, start + bytesize)) {
        return DRIVER(cuMemHostRegister_v2)(p, bytesize, Flags);
    }
    if (!address_space_is_reserved(start, bytesize)) {
        return explain_clash("cuMemHostRegister");
    }
    {
        SCOPED_LOCK(&worker_exchange.send_lock);
        if (!add_clients_own(start, start + bytesize, REGION_REGISTERED)) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
    }
    CUresult result = DRIVER(cuMemHostRegister_v2)(p, bytesize, Flags);
    if (result != CUDA_SUCCESS) {
        drop(region_starting_at(start));
    }
    return result;
}

CUresult worker_cuMemHostRegister(void *p, size_t bytesize, unsigned int Flags)
{
    return worker_cuMemHostRegister_v2(p, bytesize, Flags);
}

CUresult worker_cuMemHostUnregister(void *p)
{
    struct region region = region_starting_at((uintptr_t)p);
    if (is_pinned(region)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    return region.kind == REGION_REGISTERED ? unregister(region) : DRIVER(cuMemHostUnregister)(p);
}

CUresult worker_cupatchBorrow(uint64_t address, size_t size)
{
    if (!address_space_is_reserved(address, size)) {
        return explain_clash("a graph's copy of pageable memory");
    }
    SCOPED_LOCK(&worker_exchange.send_lock);
    for (uintptr_t next = address, end = address + size; next < end;) {
        struct region region = mirror_next(&worker_mirror, next);
        uintptr_t gap_end = region.kind == REGION_NONE ? end : smaller(region.start, end);
        if (next < gap_end && !add_clients_own(next, gap_end, REGION_BORROWED)) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        next = region.kind == REGION_NONE ? end : region.end;
    }
    return CUDA_SUCCESS;
}

struct pointer_facts {
    unsigned int memory_type; /* zero if the driver does not know the address */
    unsigned int is_managed;
};

static struct pointer_facts facts_about(uintptr_t address)
{
    struct pointer_facts facts = {0};
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_IS_MANAGED};
    void *values[] = {&facts.memory_type, &facts.is_managed};
    if (DRIVER(cuPointerGetAttributes)(ARRAY_LENGTH(values), attributes, values, address) !=
        CUDA_SUCCESS) {
        /* After a fault nothing can be asked, and nothing has been freed. */
        facts.memory_type = CU_MEMORYTYPE_DEVICE;
    }
    return facts;
}

void host_memory_forget_freed(bool context_ended)
{
    struct region region = {0};
    while ((region = mirror_next(&worker_mirror, region.end)).kind != REGION_NONE) {
        bool in_doubt =
            region.kind == REGION_MANAGED || (context_ended && region.kind != REGION_BORROWED);
        if (in_doubt && facts_about(region.start).memory_type == 0) {
            drop(region);
        }
    }
}

/* Gives the client a mirror of memory that the driver lets the CPU touch. */
static CUresult adopt(uintptr_t start, size_t size)
{
    SCOPED_LOCK(&worker_exchange.send_lock);
    if (size == 0 || mirror_find(&worker_mirror, start).end >= start + size) {
        return CUDA_SUCCESS;
    }
    if (!add_region((struct region){.start = start, .end = start + size, .kind = REGION_MANAGED})) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    mirror_send_changes(&worker_mirror, &worker_exchange, false);
    return CUDA_SUCCESS;
}

static CUresult adopt_if_on_host(CUresult result, const CUdeviceptr *address, size_t size)
{
    if (result != CUDA_SUCCESS || !address) {
        return result;
    }
    struct pointer_facts facts = facts_about(*address);
    return facts.is_managed || facts.memory_type == CU_MEMORYTYPE_HOST ? adopt(*address, size)
                                                                       : result;
}

CUresult worker_cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned int flags)
{
    return adopt_if_on_host(DRIVER(cuMemAllocManaged)(dptr, bytesize, flags), dptr, bytesize);
}

CUresult worker_cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                        CUstream hStream)
{
    return adopt_if_on_host(DRIVER(cuMemAllocFromPoolAsync)(dptr, bytesize, pool, hStream), dptr,
                            bytesize);
}

CUresult worker_cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                             CUstream hStream)
{
    return worker_cuMemAllocFromPoolAsync(dptr, bytesize, pool,
                                          hStream ? hStream : CU_STREAM_PER_THREAD);
}

CUresult worker_cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    struct region region = region_starting_at(dptr);
    CUresult result = DRIVER(cuMemFreeAsync)(dptr, hStream);
    if (result == CUDA_SUCCESS && region.kind == REGION_MANAGED) {
        drop(region);
    }
    return result;
}

CUresult worker_cuMemFreeAsync_ptsz(CUdeviceptr dptr, CUstream hStream)
{
    return worker_cuMemFreeAsync(dptr, hStream ? hStream : CU_STREAM_PER_THREAD);
}

CUresult worker_cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc,
                               size_t count)
{
    CUresult result = DRIVER(cuMemSetAccess)(ptr, size, desc, count);
    for (size_t i = 0; result == CUDA_SUCCESS && i < count; i++) {
        if (desc[i].location.type != CU_MEM_LOCATION_TYPE_DEVICE &&
            desc[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
            result = adopt(ptr, size);
        }
    }
    return result;
}

/* A variable may be `__managed__`. Its size is needed even if the program does not ask for it. */
#define GET_VARIABLE(function, dptr, bytes, owner, name)                                           \
    size_t own_size = 0;                                                                           \
    size_t *size = (bytes) || !(dptr) ? (bytes) : &own_size;                                       \
    CUresult result = DRIVER(function)(dptr, size, owner, name);                                   \
    return adopt_if_on_host(result, dptr, size ? *size : 0)

CUresult worker_cuModuleGetGlobal_v2(CUdeviceptr *dptr, size_t *bytes, CUmodule hmod,
                                     const char *name)
{
    GET_VARIABLE(cuModuleGetGlobal_v2, dptr, bytes, hmod, name);
}

CUresult worker_cuLibraryGetGlobal(CUdeviceptr *dptr, size_t *bytes, CUlibrary library,
                                   const char *name)
{
    GET_VARIABLE(cuLibraryGetGlobal, dptr, bytes, library, name);
}

CUresult worker_cuLibraryGetManaged(CUdeviceptr *dptr, size_t *bytes, CUlibrary library,
                                    const char *name)
{
    GET_VARIABLE(cuLibraryGetManaged, dptr, bytes, library, name);
}
