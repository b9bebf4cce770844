/* cases MODULE NAME runs a case; with no arguments, lists them. */
#include "cases.h"

CUcontext context;
CUmodule module;
CUstream stream;
const char *module_path;

static struct {
    const char *name;
    void (*run)(void);
} cases[128];
static int case_count;

void add_case(const char *name, void (*run)(void))
{
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

void *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    char *bytes = calloc(1, 1 << 22);
    *size = file ? fread(bytes, 1, (1 << 22) - 1, file) : 0;
    return bytes;
}

void open_context(void)
{
    size_t size;
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuCtxSetCurrent(context));
    MUST(cuModuleLoadData(&module, read_file(module_path, &size)));
    MUST(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
}

CUfunction kernel(const char *name)
{
    CUfunction function;
    MUST(cuModuleGetFunction(&function, module, name));
    return function;
}

CUdeviceptr device_zeros(size_t size)
{
    CUdeviceptr address;
    MUST(cuMemAlloc(&address, size));
    MUST(cuMemsetD8(address, 0, size));
    return address;
}

void *pinned_zeros(size_t size)
{
    void *address;
    MUST(cuMemHostAlloc(&address, size, CU_MEMHOSTALLOC_DEVICEMAP));
    return memset(address, 0, size);
}

int read_int(CUdeviceptr address)
{
    int value;
    MUST(cuMemcpyDtoH(&value, address, sizeof(value)));
    return value;
}

unsigned long checksum(const void *bytes, size_t size)
{
    unsigned long sum = 0;
    for (size_t i = 0; i < size; i++) {
        sum = sum * 31 + ((const unsigned char *)bytes)[i];
    }
    return sum;
}

void fill_pattern(void *bytes, size_t size, unsigned int seed)
{
    for (size_t i = 0; i < size; i++) {
        seed = seed * 1664525 + 1013904223;
        ((unsigned char *)bytes)[i] = seed >> 24;
    }
}

void in_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    pthread_create(&thread, NULL, run, argument);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
    module_path = argv[argc > 1];
    for (int i = 0; i < case_count; i++) {
        if (argc < 3) {
            puts(cases[i].name);
        } else if (strcmp(cases[i].name, argv[2]) == 0) {
            if (strncmp(argv[2], "uninitialised", 13) != 0) {
                open_context();
            }
            cases[i].run();
            puts("done");
            return 0;
        }
    }
    return argc >= 3;
}
