#include "cases.h"
#include "kernels.h"

#include <errno.h>
#include <stddef.h>

CASE(invalid_launch_fails_at_that_call)
{
    CUfunction nothing = kernel("nothing");
    for (int i = 0; i < 5; i++) {
        MUST(cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    }
    SHOW(cuLaunchKernel(nothing, 1, 1, 1, 4096, 1, 1, 0, stream, NULL, NULL));
    for (unsigned int rows = 65531; rows < 65540; rows += 2) {
        SHOW(cuLaunchKernel(nothing, 1, rows, 1, 1, 1, 1, 0, stream, NULL, NULL));
    }
    SHOW(cuLaunchKernel(nothing, 0, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    SHOW(cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 1 << 20, stream, NULL, NULL));
    SHOW(cuLaunchKernel(kernel("add"), 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    SHOW(cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){NULL}, NULL));
    MUST(cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    MUST(cuCtxSetCurrent(NULL));
    SHOW(cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    MUST(cuCtxSetCurrent(context));
    SHOW(cuStreamSynchronize(stream));
}

CASE(launch_follows_the_kernels_attributes)
{
    CUfunction nothing = kernel("nothing");
    int limits[] = {65536, 65536, 65536, 1024, 1024, 65536, 1 << 30, 1 << 30};
    for (int i = 0; i < 8; i++) {
        SHOW(cuFuncSetAttribute(nothing, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                limits[i]));
        SHOW(cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 60000, stream, NULL, NULL));
    }
}

CASE(copy_to_freed_memory_fails_at_that_call)
{
    CUdeviceptr device = device_zeros(64 << 20);
    for (int i = 0; i < 3; i++) {
        MUST(cuMemsetD8Async(device, 1, 64, stream));
    }
    MUST(cuMemFree(device));
    SHOW(cuMemsetD8Async(device, 1, 64, stream));
    SHOW(cuStreamSynchronize(stream));
}

CASE(fault_is_sticky_until_reset)
{
    CUdeviceptr good = device_zeros(4);
    CUdeviceptr bad = 8;
    CUfunction add = kernel("add");
    MUST(LAUNCH("add", stream, &good, INT(1), INT(1)));
    MUST(LAUNCH("add", stream, &bad, INT(1), INT(1)));
    SHOW(cuStreamSynchronize(stream));
    SHOW(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&good, INT(1), INT(1)}, NULL));
    SHOW(cuMemAlloc(&good, 4));
    SHOW(cuCtxSynchronize());
    CUdevice device;
    SHOW(cuCtxGetDevice(&device));
}

CASE(program_goes_on_after_reset)
{
    for (int round = 0; round < 3; round++) {
        int *host = pinned_zeros(1 << 20);
        for (int i = 0; i < 10; i++) {
            MUST(LAUNCH("add", stream, &host, INT(1), INT(round + 1)));
        }
        MUST(cuStreamSynchronize(stream));
        SHOW(host[0]);
        static char large[6 << 20];
        CUdeviceptr device = device_zeros(sizeof(large));
        fill_pattern(large, sizeof(large), round);
        MUST(cuMemcpyHtoDAsync(device, large, sizeof(large), stream));
        MUST(cuMemcpyDtoH(memset(large, 0, sizeof(large)), device, sizeof(large)));
        SHOW(checksum(large, sizeof(large)));
        unsigned int flags;
        int active;
        MUST(cuDevicePrimaryCtxGetState(0, &flags, &active));
        SHOW(active);
        MUST(cuDevicePrimaryCtxReset(0));
        MUST(cuDevicePrimaryCtxGetState(0, &flags, &active));
        SHOW(active);
        open_context();
    }
}

CASE(arguments_arrive_intact)
{
    struct {
        char small;
        struct wide wide;
        short medium;
        double real;
        double *result;
    } packed = {7, {{0}}, -300, 0.25, pinned_zeros(8)};
    size_t size = sizeof(packed);
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    void *list[] = {&packed.small, &packed.wide, &packed.medium, &packed.real, &packed.result};
    CUlaunchAttribute priority = {.id = CU_LAUNCH_ATTRIBUTE_PRIORITY};
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, stream, &priority, 1};
    for (int i = 0; i < 12; i++) {
        packed.wide.values[39 - i] = 1000 + i;
        void **by_list = i % 2 ? list : NULL;
        void **by_extra = i % 2 ? NULL : extra;
        MUST(i % 4 < 2
                 ? cuLaunchKernel(kernel("mix"), 1, 1, 1, 1, 1, 1, 0, stream, by_list, by_extra)
                 : cuLaunchKernelEx(&config, kernel("mix"), by_list, by_extra));
        packed.real += 1;
        MUST(cuStreamSynchronize(stream));
        printf("%.2f\n", *packed.result);
    }
}

CASE(constant_data)
{
    CUdeviceptr address;
    size_t size;
    int values[4] = {1, 1, 1, 1};
    CUdeviceptr device = device_zeros(sizeof(values));
    MUST(cuModuleGetGlobal(&address, &size, module, "factors"));
    SHOW(size);
    SHOW(read_int(address + 12));
    MUST(cuMemcpyHtoD(address + 4, (int[]){50, 60}, 8));
    MUST(cuMemcpyHtoD(device, values, sizeof(values)));
    MUST(LAUNCH("scale", NULL, &device));
    MUST(cuMemcpyDtoH(values, device, sizeof(values)));
    printf("%d %d %d %d\n", values[0], values[1], values[2], values[3]);
    SHOW(cuModuleGetGlobal(&address, NULL, module, "missing"));
}

CASE(kernel_output_keeps_its_place)
{
    puts("before");
    MUST(LAUNCH("greet", stream, INT(1)));
    MUST(LAUNCH("greet", stream, INT(2)));
    MUST(cuCtxSynchronize());
    puts("after");
}

CASE(many_launches_keep_their_order_and_errno)
{
    CUdeviceptr device = device_zeros(16);
    CUfunction add = kernel("add");
    for (int i = 0; i < 20000; i++) {
        MUST(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&device, INT(4), &i},
                            NULL));
    }
    SHOW(read_int(device));
    CUdevice current;
    errno = 1234;
    MUST(cuCtxGetDevice(&current));
    SHOW(errno);
}

CASE(modules_from_files)
{
    CUmodule other;
    CUfunction function;
    const char *name;
    SHOW(cuModuleLoad(&other, "/no/such/module"));
    MUST(cuModuleLoad(&other, module_path));
    MUST(cuModuleGetFunction(&function, other, "add"));
    MUST(cuFuncGetName(&name, function));
    puts(name);
    MUST(cuModuleUnload(other));
}

CASE(compiler_logs_come_back)
{
    char log[4096] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)sizeof(log)};
    char bad[] = ".version 7.0\n.target sm_70\nnonsense;";
    CUmodule other;
    SHOW(cuModuleLoadDataEx(&other, bad, 2, options, values));
    printf("%s %zu %d\n", log, (size_t)values[1], values[0] == log);

    CUlinkState link;
    size_t size;
    void *image = read_file(module_path, &size);
    memset(log, 0, sizeof(log));
    values[1] = (void *)sizeof(log);
    MUST(cuLinkCreate(2, options, values, &link));
    SHOW(cuLinkAddData(link, CU_JIT_INPUT_PTX, bad, sizeof(bad), "bad", 0, NULL, NULL));
    puts(log);
    MUST(cuLinkDestroy(link));

    MUST(cuLinkCreate(0, NULL, NULL, &link));
    MUST(cuLinkAddData(link, CU_JIT_INPUT_PTX, image, size + 1, "good", 0, NULL, NULL));
    MUST(cuLinkComplete(link, &image, &size));
    MUST(cuModuleLoadData(&module, image));
    MUST(cuLinkDestroy(link));
    CUdeviceptr device = device_zeros(4);
    MUST(LAUNCH("add", stream, &device, INT(1), INT(9)));
    SHOW(read_int(device));
}
