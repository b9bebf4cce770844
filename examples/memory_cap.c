/* Lets a process allocate no more than GPU_MEMORY_CAP_MIB, and tells it that the GPU has no more.
 * Contexts, modules and CUDA arrays are not counted, and neither is a reset's freeing of memory.
 *
 *   cc -shared -fPIC -I$(cupatch path include) -I$CUDA_HOME/include memory_cap.c -o cap.so
 *   GPU_MEMORY_CAP_MIB=4096 cupatch run --hook cap.so -- python train.py
 */
#include <cupatch.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A device address, or a handle from cuMemCreate. */
struct allocation {
    unsigned long long key;
    size_t size;
    struct allocation *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;
static size_t cap;
static size_t used;

__attribute__((constructor)) static void read_cap(void)
{
    const char *text = getenv("GPU_MEMORY_CAP_MIB");
    char *end = NULL;
    long mebibytes = text ? strtol(text, &end, 10) : 0;
    if (mebibytes <= 0 || mebibytes > 1L << 40 || *end) {
        fprintf(stderr, "memory_cap: set GPU_MEMORY_CAP_MIB to a number of mebibytes.\n");
        _exit(EXIT_FAILURE);
    }
    cap = (size_t)mebibytes << 20;
}

/* The room is taken before the call, so that two threads cannot both have the last of it. */
static CUresult allocate(struct cupatch_call *call, const unsigned long long *key, size_t size)
{
    struct allocation *allocation = malloc(sizeof(*allocation));
    pthread_mutex_lock(&lock);
    size_t taken = allocation && size <= cap - used ? size : 0;
    used += taken;
    pthread_mutex_unlock(&lock);

    CUresult result = allocation && taken == size ? cupatch_next(call) : CUDA_ERROR_OUT_OF_MEMORY;
    pthread_mutex_lock(&lock);
    if (result == CUDA_SUCCESS) {
        *allocation = (struct allocation){*key, size, allocations};
        allocations = allocation;
    } else {
        used -= taken;
        free(allocation);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

static CUresult release(struct cupatch_call *call, unsigned long long key)
{
    CUresult result = cupatch_next(call);
    pthread_mutex_lock(&lock);
    /* The oldest, since another thread may have been given the same address by now. */
    struct allocation **oldest = NULL;
    for (struct allocation **link = &allocations; *link; link = &(*link)->next) {
        oldest = (*link)->key == key ? link : oldest;
    }
    if (result == CUDA_SUCCESS && oldest) {
        struct allocation *allocation = *oldest;
        *oldest = allocation->next;
        used -= allocation->size;
        free(allocation);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

CUPATCH_HOOK(cuMemAlloc)
{
    return allocate(call, args->dptr, args->bytesize);
}

CUPATCH_HOOK(cuMemAllocPitch)
{
    return allocate(call, args->dptr, args->WidthInBytes * args->Height);
}

CUPATCH_HOOK(cuMemAllocManaged)
{
    return allocate(call, args->dptr, args->bytesize);
}

CUPATCH_HOOK(cuMemAllocAsync)
{
    return allocate(call, args->dptr, args->bytesize);
}

CUPATCH_HOOK(cuMemAllocFromPoolAsync)
{
    return allocate(call, args->dptr, args->bytesize);
}

CUPATCH_HOOK(cuMemCreate)
{
    return allocate(call, args->handle, args->size);
}

CUPATCH_HOOK(cuMemFree)
{
    return release(call, args->dptr);
}

CUPATCH_HOOK(cuMemFreeAsync)
{
    return release(call, args->dptr);
}

CUPATCH_HOOK(cuMemRelease)
{
    return release(call, args->handle);
}

/* Frameworks size their pools by this. */
CUPATCH_HOOK(cuMemGetInfo)
{
    CUresult result = cupatch_next(call);
    pthread_mutex_lock(&lock);
    if (result == CUDA_SUCCESS && args->free && *args->free > cap - used) {
        *args->free = cap - used;
    }
    if (result == CUDA_SUCCESS && args->total && *args->total > cap) {
        *args->total = cap;
    }
    pthread_mutex_unlock(&lock);
    return result;
}
