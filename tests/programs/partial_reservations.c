/* Preloaded into a server under qemu. A worker reserves every gap in its address space, but qemu's
 * own memory lies in those gaps, and the host has fewer addresses. This reserves what it can. */
#include <dlfcn.h>
#include <stdint.h>
#include <sys/mman.h>

enum { PAGE = 4096 };
static const uintptr_t HOST_END = (uintptr_t)1 << 47;

static __typeof__(mmap) *real_mmap;

static void reserve(char *start, size_t size, int flags)
{
    if ((uintptr_t)start >= HOST_END || real_mmap(start, size, PROT_NONE, flags, -1, 0) == start) {
        return;
    }
    size_t half = size / 2 / PAGE * PAGE;
    if (half > 0) {
        reserve(start, half, flags);
        reserve(start + half, size - half, flags);
    }
}

void *mmap(void *start, size_t size, int protection, int flags, int fd, off_t offset)
{
    real_mmap = real_mmap ? (void *)real_mmap : dlsym(RTLD_NEXT, "mmap");
    if (protection != PROT_NONE || !(flags & MAP_FIXED_NOREPLACE)) {
        return real_mmap(start, size, protection, flags, fd, offset);
    }
    reserve(start, size, flags);
    return start;
}
