/* For each name on stdin: whether dlsym finds it, and what each cuGetProcAddress answers for each
 * version and flag. A function is shown as the export that has its address. */
#include "driver_api.h"

static char names[4096][128];
static void *addresses[4096];
static int count;

static const char *name_of(void *function)
{
    for (int i = 0; function && i < count; i++) {
        if (addresses[i] == function) {
            return names[i];
        }
    }
    return function == NULL ? "null" : function == (void *)1 ? "untouched" : "hidden";
}

static void ask(lookup_function *lookup, const char *name, int flags)
{
    char last[256] = "";
    for (int version = 0; version <= 14000; version += version % 1000 == 90 ? 910 : 10) {
        void *function = (void *)1;
        int status = -1;
        int result = lookup(name, &function, version, (uint64_t)flags, &status);
        char answer[256];
        snprintf(answer, sizeof(answer), "%d %d %s", result, status, name_of(function));
        if (strcmp(answer, last) != 0) {
            printf("%s flags %d from %d: %s\n", name, flags, version, answer);
            strcpy(last, answer);
        }
    }
}

int main(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    for (; scanf("%127s", names[count]) == 1; count++) {
        addresses[count] = dlsym(driver, names[count]);
        printf("dlsym %s: %s\n", names[count], addresses[count] ? "found" : "missing");
    }
    const char *lookups[] = {"cuGetProcAddress", "cuGetProcAddress_v2"};
    for (int which = 0; which < 2; which++) {
        lookup_function *lookup = dlsym(driver, lookups[which]);
        for (int i = 0; lookup && i < count; i++) {
            for (int flags = 0; flags <= 3; flags++) {
                ask(lookup, names[i], flags);
            }
        }
    }
}
