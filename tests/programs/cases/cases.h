/* Small programs whose output must be the same natively and remotely. Each runs in a process of its
 * own, with a context and the module of kernels.h. */
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call)                                                                                 \
    do {                                                                                           \
        CUresult must_result = (call);                                                             \
        if (must_result != CUDA_SUCCESS) {                                                         \
            printf("FAILED line %d: %s = %d\n", __LINE__, #call, must_result);                     \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

#define SHOW(expression) printf("%s = %lld\n", #expression, (long long)(expression))

#define CASE(name)                                                                                 \
    static void case_##name(void);                                                                 \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        add_case(#name, case_##name);                                                              \
    }                                                                                              \
    static void case_##name(void)

#define LAUNCH(name, stream, ...)                                                                  \
    cuLaunchKernel(kernel(name), 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){__VA_ARGS__}, NULL)
#define INT(value) (&(int){value})

extern CUcontext context;
extern CUmodule module;
extern CUstream stream;
extern const char *module_path;

void add_case(const char *name, void (*run)(void));
void open_context(void);
CUfunction kernel(const char *name);
CUdeviceptr device_zeros(size_t size);
void *pinned_zeros(size_t size);
int read_int(CUdeviceptr address);
unsigned long checksum(const void *bytes, size_t size);
void fill_pattern(void *bytes, size_t size, unsigned int seed);
void *read_file(const char *path, size_t *size);
void in_thread(void *(*run)(void *), void *argument);
