/* A module is any text that names a kernel `add`. It has every kernel that is registered. */
#include "functions.h"

struct CUlinkState_st {
    char *log;
    char *text;
};

static CUresult compile(const char *text, char *log)
{
    if (log && !strstr(text, "add")) {
        strcpy(log, "syntax error");
    }
    return strstr(text, "add") ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

static void find_entries(CUmodule module, const char *text)
{
    char name[64];
    while ((text = strstr(text, ".entry ")) && sscanf(text++, ".entry %63[a-z_]", name) == 1) {
        if (function_named(module, name)) {
            APPEND(module->entries, module->entry_count, function_named(module, name));
        }
    }
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int count,
                            CUjit_option *options, void **values)
{
    TRY(check_context());
    *module = new_module(current_context());
    find_entries(*module, image);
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
    char text[1 << 16];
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
    TRY(check_initialised());
    *mode = getenv("CUDA_MODULE_LOADING") ? CU_MODULE_EAGER_LOADING : CU_MODULE_LAZY_LOADING;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    CUfunction found = function_named(module, name);
    REQUIRE(found, NOT_FOUND);
    *function = found;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name)
{
    struct allocation variable = variable_named(name);
    REQUIRE(variable.kind != UNKNOWN, NOT_FOUND);
    add_allocation(variable);
    if (address) {
        *address = variable.start;
    }
    if (size) {
        *size = variable.size;
    }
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

CUresult cuModuleGetFunctionCount(unsigned int *count, CUmodule module)
{
    *count = module->entry_count;
    return CUDA_SUCCESS;
}

/* Beyond those that the text declares, a kernel that the program has never named. */
CUresult cuModuleEnumerateFunctions(CUfunction *found, unsigned int count, CUmodule module)
{
    for (unsigned int i = 0; i < count; i++) {
        found[i] = i < module->entry_count ? module->entries[i] : function_named(module, "nothing");
    }
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *fatbin)
{
    return cuModuleLoadData(module, "add");
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options,
                           void **jit_values, unsigned int jit_count, CUlibraryOption *options,
                           void **values, unsigned int count)
{
    TRY(check_initialised());
    *library = (CUlibrary)new_module(NULL);
    find_entries((CUmodule)*library, image);
    if (count > 0 && options[0] == CU_LIBRARY_BINARY_IS_PRESERVED) {
        ((CUmodule)*library)->preserved = image;
        memcpy(((CUmodule)*library)->start, image, sizeof(((CUmodule)*library)->start));
    }
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernelCount(unsigned int *count, CUlibrary library)
{
    return cuModuleGetFunctionCount(count, (CUmodule)library);
}

CUresult cuLibraryEnumerateKernels(CUkernel *found, unsigned int count, CUlibrary library)
{
    CUmodule module = (CUmodule)library;
    for (size_t i = 0; i < least(count, module->entry_count); i++) {
        found[i] = &module->entries[i]->kernel;
    }
    return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary library)
{
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    CUfunction function;
    CUmodule module = (CUmodule)library;
    REQUIRE(!module->preserved || !memcmp(module->preserved, module->start, sizeof(module->start)),
            INVALID_IMAGE);
    TRY(cuModuleGetFunction(&function, module, name));
    *kernel = &function->kernel;
    return CUDA_SUCCESS;
}
