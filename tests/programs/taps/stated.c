/* Each mode makes calls, and prints the trace that they should give. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define STATE(call, ...) ((void)(call), printf(__VA_ARGS__), puts(""), fflush(stdout))

static const char PTX[] = ".version 7.0\n.target sm_70\n.address_size 64\n// add\n"
                          ".visible .entry _Z4tidyIiEvv(){ret;}";

/* A real driver answers these with or without a GPU, since cuInit has not been called. */
static void uninitialised(void)
{
    int version;
    STATE(cuDriverGetVersion(&version), "cuDriverGetVersion(driverVersion=[%d]) = CUDA_SUCCESS",
          version);
    STATE(cuDriverGetVersion(NULL),
          "cuDriverGetVersion(driverVersion=NULL) = CUDA_ERROR_INVALID_VALUE");
    const char *text;
    STATE(cuGetErrorName(CUDA_ERROR_NOT_READY, &text),
          "cuGetErrorName(error=CUDA_ERROR_NOT_READY, pStr=[\"CUDA_ERROR_NOT_READY\"]) = "
          "CUDA_SUCCESS");
    CUevent event;
    STATE(cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | 0x100),
          "cuEventCreate(phEvent=%p, Flags=CU_EVENT_BLOCKING_SYNC|CU_EVENT_DISABLE_TIMING|0x100) = "
          "CUDA_ERROR_NOT_INITIALIZED",
          (void *)&event);
    STATE(cuTexRefSetMipmapLevelBias(NULL, 1.5f),
          "cuTexRefSetMipmapLevelBias(hTexRef=NULL, bias=1.5) = CUDA_ERROR_NOT_INITIALIZED");
    CUdeviceptr address;
    STATE(cuIpcOpenMemHandle(&address, (CUipcMemHandle){{1}}, 0),
          "cuIpcOpenMemHandle_v2(pdptr=%p, handle={reserved=<01%0126d>}, Flags=0) = "
          "CUDA_ERROR_INVALID_VALUE",
          (void *)&address, 0);
    CUDA_ARRAY_DESCRIPTOR shape = {4, 5, CU_AD_FORMAT_HALF, 2};
    STATE(cuArrayCreate(NULL, &shape),
          "cuArrayCreate_v2(pHandle=NULL, pAllocateArray={Width=4, Height=5, "
          "Format=CU_AD_FORMAT_HALF, NumChannels=2}) = CUDA_ERROR_NOT_INITIALIZED");

    STATE(cuTexObjectCreate((void *)8, (void *)16, NULL, NULL),
          "cuTexObjectCreate(pTexObject=0x8, pResDesc=0x10, pTexDesc=NULL, pResViewDesc=NULL) = "
          "CUDA_ERROR_NOT_INITIALIZED");
    char *page = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(page + 4096, 4096, PROT_NONE);
    strcpy(page + 4090, "a\033\"\xff\n");
    STATE(cuModuleLoad(NULL, page + 4090),
          "cuModuleLoad(module=NULL, fname=\"a\\x1b\\\"\\\\xff\\n\") = CUDA_ERROR_NOT_INITIALIZED");
    page[4095] = 'x';
    STATE(cuModuleLoad(NULL, page + 4090),
          "cuModuleLoad(module=NULL, fname=%p) = CUDA_ERROR_NOT_INITIALIZED", page + 4090);
    STATE(cuMemSetAccess(0, 0, (void *)(page + 4088), 1UL << 60),
          "cuMemSetAccess(ptr=NULL, size=0, desc=%p, count=%lu) = CUDA_ERROR_NOT_INITIALIZED",
          page + 4088, 1UL << 60);
}

static void with_gpu(void)
{
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUstream stream;
    CUdeviceptr device;
    void *host;
    char name[100];
    STATE(cuInit(0), "cuInit(Flags=0) = CUDA_SUCCESS");
    STATE(cuDeviceGetName(name, 100, 0),
          "cuDeviceGetName(name=[\"%s\"], len=100, dev=0) = CUDA_SUCCESS", name);
    STATE(cuDevicePrimaryCtxRetain(&context, 0),
          "cuDevicePrimaryCtxRetain(pctx=[%p], dev=0) = CUDA_SUCCESS", (void *)context);
    STATE(cuCtxSetCurrent(context), "cuCtxSetCurrent(ctx=%p) = CUDA_SUCCESS", (void *)context);
    STATE(cuMemAlloc(&device, 1 << 20),
          "cuMemAlloc_v2(dptr=[%#llx], bytesize=1048576) = CUDA_SUCCESS", device);
    STATE(cuMemHostAlloc(&host, 64, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
          "cuMemHostAlloc(pp=[%p], bytesize=64, "
          "Flags=CU_MEMHOSTALLOC_PORTABLE|CU_MEMHOSTALLOC_DEVICEMAP) = CUDA_SUCCESS",
          host);
    STATE(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING),
          "cuStreamCreate(phStream=[%p], Flags=CU_STREAM_NON_BLOCKING) = CUDA_SUCCESS",
          (void *)stream);
    STATE(cuModuleLoadData(&module, PTX), "cuModuleLoadData(module=[%p], image=%p) = CUDA_SUCCESS",
          (void *)module, PTX);
    STATE(cuModuleGetFunction(&kernel, module, "_Z4tidyIiEvv"),
          "cuModuleGetFunction(hfunc=[%p], hmod=%p, name=\"_Z4tidyIiEvv\") = CUDA_SUCCESS",
          (void *)kernel, (void *)module);
    for (unsigned int threads = 32; threads <= 2048; threads *= 64) {
        STATE(cuLaunchKernel(kernel, 2, 3, 4, threads, 1, 1, 0, stream, NULL, NULL),
              "cuLaunchKernel(f=%p <void tidy<int>()>, grid=(2, 3, 4), block=(%u, 1, 1), "
              "sharedMemBytes=0, hStream=%p, kernelParams=NULL, extra=NULL) = %s",
              (void *)kernel, threads, (void *)stream,
              threads == 32 ? "CUDA_SUCCESS" : "CUDA_ERROR_INVALID_VALUE");
    }
    CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PRIORITY, .value.priority = -1};
    CUlaunchConfig config = {5, 1, 1, 6, 1, 1, 0, NULL, &attribute, 1};
    STATE(cuLaunchKernelEx(&config, kernel, NULL, NULL),
          "cuLaunchKernelEx(config={grid=(5, 1, 1), block=(6, 1, 1), sharedMemBytes=0, "
          "hStream=NULL, attrs=[{id=CU_LAUNCH_ATTRIBUTE_PRIORITY, value={priority=-1}}], "
          "numAttrs=1}, f=%p <void tidy<int>()>, kernelParams=NULL, extra=NULL) = CUDA_SUCCESS",
          (void *)kernel);
    STATE(cuCtxSynchronize(), "cuCtxSynchronize() = CUDA_SUCCESS");
}

int main(int argc, char **argv)
{
    strcmp(argv[argc - 1], "gpu") == 0 ? with_gpu() : uninitialised();
}
