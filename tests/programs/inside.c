/* Says what it runs on: glibc's version, its user, and each driver file that is mapped. With an
 * argument, it then waits for a line of input, and starts again. */
#include "driver_api.h"

#include <gnu/libc-version.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int version = 0;
    CHECK(cuDriverGetVersion(&version) == 0);
    printf("%s %d %d", gnu_get_libc_version(), getuid(), version);
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096];
    while (fgets(line, sizeof(line), maps)) {
        if (strstr(line, "/libcuda.so")) {
            printf(" %s", strtok(strchr(line, '/'), " \n"));
        }
    }
    printf("\n");
    fflush(stdout);
    if (argc > 1 && fgets(line, sizeof(line), stdin)) {
        return execl(argv[0], argv[0], NULL);
    }
}
