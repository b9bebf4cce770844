/* Calls each function that stdin names twice, and prints its results. Without a GPU the
 * driver refuses nearly all, but a few first follow one of their first two arguments. */
#include "driver_api.h"

typedef int any_function(void *, void *, long, long, long, long, long, long, long, long, long, long,
                         long, long, long, long);

int main(void)
{
    static char room[2][4096];
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    for (char name[128]; scanf("%127s", name) == 1;) {
        any_function *function = dlsym(driver, name);
        CHECK(function);
        /* Unlike other handles, a linker's is not checked before it is followed. */
        void *first = strncmp(name, "cuLink", 6) == 0 ? NULL : room[0];
        printf("%s", name);
        for (int i = 0; i < 2; i++) {
            fflush(stdout);
            memset(room, 0, sizeof(room));
            printf(" %d", function(first, room[1], 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
        }
        printf("\n");
    }
}
