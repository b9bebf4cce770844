/* Stands for a framework such as PyTorch, on the test driver. */
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static CUcontext context;
static CUfunction work_kernel;
static CUfunction empty_kernel;
static CUdeviceptr tensor;

void start(void)
{
    CUmodule module;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuModuleLoadData(&module, "add");
    cuModuleGetFunction(&work_kernel, module, "work");
    cuModuleGetFunction(&empty_kernel, module, "nothing");
    cuMemAlloc(&tensor, 4 << 20);
    /* A first launch is timed only from its call's end, so later ones get the exact times. */
    cuLaunchKernel(work_kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&(int){0}}, NULL);
}

int work_in(CUstream stream, int microseconds)
{
    int nanoseconds = 1000 * microseconds;
    return cuLaunchKernel(work_kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&nanoseconds}, NULL);
}

int work(int microseconds)
{
    return work_in(NULL, microseconds);
}

void tiny(void)
{
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, NULL, NULL, 0};
    cuLaunchKernelEx(&config, empty_kernel, NULL, NULL);
}

struct job {
    int microseconds;
    void (*hook)(void);
};

static void *run_job(void *argument)
{
    const struct job *job = argument;
    cuCtxSetCurrent(context);
    work(job->microseconds);
    if (job->hook) {
        job->hook();
        work(job->microseconds);
    }
    return NULL;
}

void backward(int microseconds, void (*hook)(void))
{
    pthread_t helper;
    pthread_create(&helper, NULL, run_job, &(struct job){microseconds, hook});
    pthread_join(helper, NULL);
}

static pthread_barrier_t barrier;

static void *run_jobs(void *unused)
{
    cuCtxSetCurrent(context);
    for (;;) {
        pthread_barrier_wait(&barrier);
        for (int i = 0; i < 3; i++) {
            work(1);
        }
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

/* Three launches from a helper that stays, as PyTorch's does. */
void backward_in_pool(void)
{
    static pthread_t helper;
    if (!helper) {
        pthread_barrier_init(&barrier, NULL, 2);
        pthread_create(&helper, NULL, run_jobs, NULL);
    }
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
}

void item(void)
{
    int value;
    cuMemcpyDtoHAsync(&value, tensor, sizeof(value), NULL);
    cuStreamSynchronize(NULL);
}

void upload(const void *source, int size)
{
    cuMemcpyHtoDAsync(tensor, source, size, NULL);
}

void scratch(int size)
{
    CUdeviceptr memory;
    cuMemAlloc(&memory, size);
    cuMemFree(memory);
}

int range_push(const char *name)
{
    return nvtxRangePushA(name);
}

int range_pop(void)
{
    return nvtxRangePop();
}

uint64_t range_start(const char *name)
{
    return nvtxRangeStartA(name);
}

uint64_t range_start_in_domain(const char *domain, const char *name)
{
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                        .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                        .message.ascii = name};
    return nvtxDomainRangeStartEx(nvtxDomainCreateA(domain), &attributes);
}

void range_end(uint64_t id)
{
    nvtxRangeEnd(id);
}

void range_end_in_domain(const char *domain, uint64_t id)
{
    nvtxDomainRangeEnd(nvtxDomainCreateA(domain), id);
}

void work_in_each_kind_of_range(void)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                        .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                        .message.ascii = "attributes"};
    nvtxRangePushW(L"wide");
    nvtxRangePushEx(&attributes);
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    nvtxDomainRangePushEx(domain, &attributes);
    work(1);
    nvtxRangePop();
    work(1);
    nvtxDomainRangePop(domain);
    nvtxRangePop();
    work(1);
}
