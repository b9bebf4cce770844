/* A driver whose GPU is a thread. It has enough of the API for the cases, and behaves as the real
 * one was seen to in them. All streams share one queue. */
#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC visibility push(hidden)

#define REQUIRE(condition, error)                                                                  \
    if (!(condition)) {                                                                            \
        return CUDA_ERROR_##error;                                                                 \
    }
#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult tried = (call);                                                                   \
        if (tried != CUDA_SUCCESS) {                                                               \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

struct operation {
    void (*run)(struct operation *);
    void *pointers[2];
    size_t size;
    char arguments[512];
};

enum allocation_kind { UNKNOWN, DEVICE, MANAGED, PINNED, REGISTERED };

extern _Atomic CUresult sticky_error;

CUresult check_initialised(void);
CUresult check_context(void);
CUresult submit(CUstream stream, struct operation operation);
bool is_capturing(CUstream stream);
CUresult finish(void);
enum allocation_kind kind_of(uintptr_t address, size_t size);
void add_allocation(void *start, size_t size, enum allocation_kind kind);
void free_all(void);
void run_store_destructors(void);

#pragma GCC visibility pop
