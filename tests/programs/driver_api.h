/* The few functions that every driver answers without a GPU. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuDriverGetVersion(int *version);
int cuGetErrorName(int error, const char **name);

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition);                        \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

typedef int version_function(int *);
typedef int lookup_function(const char *, void **, int, uint64_t, int *);

static inline void call_times(version_function *function, int times)
{
    for (int i = 0; i < times; i++) {
        int version = 0;
        CHECK(function(&version) == 0 && version >= 11000);
    }
}
