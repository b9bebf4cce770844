/* Somebody else's auditor, which wraps one driver function and says so on each call. */
#include <link.h>
#include <string.h>
#include <unistd.h>

static int (*wrapped)(int *);

static int wrapper(int *version)
{
    return write(STDOUT_FILENO, "wrapped\n", 8) == 8 ? wrapped(version) : -1;
}

unsigned int la_version(unsigned int version)
{
    return version;
}

unsigned int la_objopen(struct link_map *map, Lmid_t namespace, uintptr_t *cookie)
{
    (void)map, (void)namespace, (void)cookie;
    return LA_FLG_BINDTO | LA_FLG_BINDFROM;
}

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned int index, uintptr_t *from, uintptr_t *to,
                       unsigned int *flags, const char *name)
{
    (void)index, (void)from, (void)to, (void)flags;
    if (strcmp(name, "cuDriverGetVersion") != 0) {
        return symbol->st_value;
    }
    wrapped = (int (*)(int *))symbol->st_value;
    return (uintptr_t)wrapper;
}
