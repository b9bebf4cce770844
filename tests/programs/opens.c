/* Opens, calls and closes each library named in turn. After "keep" they stay open, and after
 * "apart" each gets a namespace of its own. "cd" changes directory. */
#include "driver_api.h"

#include <unistd.h>

int main(int argc, char **argv)
{
    int keep = 0;
    int apart = 0;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "keep") == 0) {
            keep = 1;
        } else if (strcmp(argv[i], "apart") == 0) {
            apart = 1;
        } else if (strcmp(argv[i], "cd") == 0) {
            CHECK(chdir("/") == 0);
        } else {
            void *driver =
                apart ? dlmopen(LM_ID_NEWLM, argv[i], RTLD_LAZY) : dlopen(argv[i], RTLD_LAZY);
            if (!driver) {
                puts(dlerror());
                return 3;
            }
            int version;
            CHECK(((version_function *)dlsym(driver, "cuDriverGetVersion"))(&version) == 0);
            printf("%d\n", version);
            CHECK(keep || dlclose(driver) == 0);
        }
    }
}
