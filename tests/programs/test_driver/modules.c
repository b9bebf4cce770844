/* A module is any text that names a kernel `add`; the kernels are those of kernels.h. */
#include "../cases/kernels.h"
#include "test_driver.h"

struct CUfunc_st {
    const char *name;
    size_t sizes[6];
};

struct CUlinkState_st {
    char *log;
    char *text;
};

static struct CUfunc_st functions[] = {
    {"nothing", {0}},     {"add", {8, 4, 4}},
    {"scale", {8}},       {"mix", {1, sizeof(struct wide), 2, 8, 8}},
    {"wait_for", {8}},    {"set_odd_bytes", {8, 4}},
    {"follow", {8}},      {"greet", {4}},
    {"fails_later", {4}}, {"_Z4tidyIiEvv", {0}},
};

static unsigned int shared_limit = 49152;

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    REQUIRE(value < 1 << 18, INVALID_VALUE);
    shared_limit = (unsigned int)value;
    return CUDA_SUCCESS;
}

static size_t offset_of(CUfunction function, size_t index)
{
    size_t offset = 0;
    for (size_t i = 0;; offset += function->sizes[i++]) {
        size_t alignment = function->sizes[i] < 8 ? function->sizes[i] : 8;
        offset = (offset + alignment - 1) / alignment * alignment;
        if (i == index) {
            return offset;
        }
    }
}

#define ARGUMENT(type, index) (*(type *)(launch->arguments + offset_of(function, index)))
#define IS(kernel) (strcmp(function->name, #kernel) == 0)

static void run_kernel(struct operation *launch)
{
    CUfunction function = launch->pointers[0];
    if (function->sizes[0] == 8 && kind_of(ARGUMENT(uintptr_t, 0), 1) == UNKNOWN) {
        sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
    } else if (IS(add)) {
        add(ARGUMENT(int *, 0), ARGUMENT(int, 1), ARGUMENT(int, 2));
    } else if (IS(scale)) {
        scale(ARGUMENT(int *, 0));
    } else if (IS(mix)) {
        mix(ARGUMENT(char, 0), ARGUMENT(struct wide, 1), ARGUMENT(short, 2), ARGUMENT(double, 3),
            ARGUMENT(double *, 4));
    } else if (IS(wait_for)) {
        wait_for(ARGUMENT(int *, 0));
    } else if (IS(set_odd_bytes)) {
        set_odd_bytes(ARGUMENT(char *, 0), ARGUMENT(int, 1));
    } else if (IS(follow)) {
        follow(ARGUMENT(int **, 0));
    } else if (IS(greet)) {
        greet(ARGUMENT(int, 0));
    }
}

static CUresult launch_kernel(CUfunction function, unsigned int grid, unsigned int grid_y,
                              unsigned int block, unsigned int shared, CUstream stream, void **list,
                              void **extra)
{
    TRY(check_context());
    REQUIRE(function, INVALID_HANDLE);
    REQUIRE(grid > 0 && grid_y <= 65535 && block <= 1024 && shared <= shared_limit &&
                (list || extra || !function->sizes[0]),
            INVALID_VALUE);
    struct operation launch = {run_kernel, {function}, 0, ""};
    for (size_t i = 0; list && function->sizes[i]; i++) {
        memcpy(launch.arguments + offset_of(function, i), list[i], function->sizes[i]);
    }
    if (extra) {
        memcpy(launch.arguments, extra[1], *(size_t *)extra[3]);
    }
    /* A launch that fails although its like has succeeded. */
    REQUIRE(!IS(fails_later) || !launch.arguments[0], LAUNCH_OUT_OF_RESOURCES);
    TRY(submit(stream, launch));
    return getenv("CUDA_LAUNCH_BLOCKING") ? finish() : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned int grid, unsigned int grid_y,
                        unsigned int grid_z, unsigned int block, unsigned int block_y,
                        unsigned int block_z, unsigned int shared, CUstream stream, void **list,
                        void **extra)
{
    return launch_kernel(function, grid, grid_y, block, shared, stream, list, extra);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **list,
                          void **extra)
{
    REQUIRE(config->numAttrs == 0 || config->attrs[0].id == CU_LAUNCH_ATTRIBUTE_PRIORITY,
            INVALID_VALUE);
    return launch_kernel(function, config->gridDimX, 1, config->blockDimX, 0, config->hStream, list,
                         extra);
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    REQUIRE(function && function->sizes[index], INVALID_VALUE);
    *offset = offset_of(function, index);
    *size = function->sizes[index];
    return sticky_error;
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size)
{
    return CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuFuncGetName(const char **name, CUfunction function)
{
    *name = function->name;
    return CUDA_SUCCESS;
}

static CUresult compile(const char *text, char *log)
{
    if (log && !strstr(text, "add")) {
        strcpy(log, "syntax error");
    }
    return strstr(text, "add") ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int count,
                            CUjit_option *options, void **values)
{
    TRY(check_context());
    *module = (CUmodule)functions;
    CUresult result = compile(image, count ? values[0] : NULL);
    if (count) {
        values[1] = (void *)strlen(values[0]);
    }
    return result;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    return cuModuleLoadDataEx(module, image, 0, NULL, NULL);
}

CUresult cuModuleLoad(CUmodule *module, const char *path)
{
    static char text[1 << 16];
    FILE *file = fopen(path, "r");
    REQUIRE(file, FILE_NOT_FOUND);
    text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
    fclose(file);
    return cuModuleLoadData(module, text);
}

CUresult cuModuleUnload(CUmodule module)
{
    return CUDA_SUCCESS;
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode *mode)
{
    *mode = getenv("CUDA_MODULE_LOADING") ? CU_MODULE_EAGER_LOADING : CU_MODULE_LAZY_LOADING;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    for (size_t i = 0; i < sizeof(functions) / sizeof(*functions); i++) {
        if (strcmp(functions[i].name, name) == 0) {
            *function = &functions[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name)
{
    REQUIRE(strcmp(name, "factors") == 0, NOT_FOUND);
    add_allocation(factors, sizeof(factors), DEVICE);
    *address = (CUdeviceptr)factors;
    *size = sizeof(factors);
    return CUDA_SUCCESS;
}

CUresult cuLinkCreate(unsigned int count, CUjit_option *options, void **values, CUlinkState *link)
{
    *link = calloc(1, sizeof(**link));
    (*link)->log = count ? values[0] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuLinkAddData(CUlinkState link, CUjitInputType type, void *data, size_t size,
                       const char *name, unsigned int count, CUjit_option *options, void **values)
{
    link->text = strndup(data, size);
    return compile(link->text, link->log);
}

CUresult cuLinkComplete(CUlinkState link, void **image, size_t *size)
{
    *image = link->text;
    *size = strlen(link->text) + 1;
    return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState link)
{
    free(link->text);
    free(link);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetModule(CUmodule *module, CUfunction function)
{
    *module = (CUmodule)functions;
    return CUDA_SUCCESS;
}

/* A kernel that the program has never named. */
CUresult cuModuleEnumerateFunctions(CUfunction *found, unsigned int count, CUmodule module)
{
    for (unsigned int i = 0; i < count; i++) {
        found[i] = &functions[i];
    }
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel_ptsz(CUfunction function, unsigned int grid, unsigned int grid_y,
                             unsigned int grid_z, unsigned int block, unsigned int block_y,
                             unsigned int block_z, unsigned int shared, CUstream stream,
                             void **list, void **extra)
{
    return launch_kernel(function, grid, grid_y, block, shared, stream, list, extra);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *fatbin)
{
    return cuModuleLoadData(module, "add");
}
