/* Calls cuDriverGetVersion by the route that argv[1] names, and prints the counts that it should
 * give. With a second argument, cuGetProcAddress is first fetched through itself. */
#include "driver_api.h"

#include <pthread.h>

enum { CALLS = 1000, THREADS = 16, WAVES = 3, THREAD_CALLS = 20000 };

static version_function *volatile stored = cuDriverGetVersion;

static void *open_symbol(const char *name)
{
    void *symbol = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    CHECK(symbol);
    return symbol;
}

static void *look_up(lookup_function *lookup, const char *name, int version)
{
    void *function = NULL;
    CHECK(lookup(name, &function, version, 0, NULL) == 0 && function);
    return function;
}

static void *in_thread(void *unused)
{
    call_times(stored, THREAD_CALLS);
    return unused;
}

static void in_threads(void)
{
    for (int wave = 0; wave < WAVES; wave++) {
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++) {
            CHECK(pthread_create(&threads[i], NULL, in_thread, NULL) == 0);
        }
        for (int i = 0; i < THREADS; i++) {
            pthread_join(threads[i], NULL);
        }
    }
}

int main(int argc, char **argv)
{
    int calls = CALLS;
    printf("{");
    if (strcmp(argv[1], "address") == 0) {
        call_times(stored, CALLS);
    } else if (strcmp(argv[1], "dlsym") == 0) {
        call_times(open_symbol("cuDriverGetVersion"), CALLS / 2);
        call_times(dlsym(RTLD_DEFAULT, "cuDriverGetVersion"), CALLS / 2);
    } else if (strcmp(argv[1], "threads") == 0) {
        in_threads();
        calls = WAVES * THREADS * THREAD_CALLS;
    } else {
        lookup_function *lookup = open_symbol(argv[1]);
        int version = strstr(argv[1], "_v2") ? 12000 : 11030;
        if (argc > 2) {
            lookup = look_up(lookup, "cuGetProcAddress", version);
        }
        call_times(look_up(lookup, "cuDriverGetVersion", version), CALLS);
        printf("\"%s\": %d, ", argv[1], argc > 2 ? 2 : 1);
    }
    printf("\"cuDriverGetVersion\": %d}\n", calls);
}
