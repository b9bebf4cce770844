#include "common/own_memory.h"

#include "common/mappings.h"
#include "common/util.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

/* The kernel checks what is written to a pipe. Each piece fits an empty one. */
static bool read_through_pipe(char *destination, uintptr_t source, size_t size)
{
    enum { PIECE_BYTES = 4096 };
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
        return false;
    }
    bool copied = true;
    for (size_t done = 0; copied && done < size; done += PIECE_BYTES) {
        size_t piece = smaller(size - done, PIECE_BYTES);
        copied = write(ends[1], (const void *)(source + done), piece) == (ssize_t)piece &&
                 read(ends[0], destination + done, piece) == (ssize_t)piece;
    }
    close(ends[0]);
    close(ends[1]);
    return copied;
}

bool own_memory_read(void *destination, uintptr_t source, size_t size)
{
    int saved_errno = errno;
    struct iovec to = {destination, size};
    struct iovec from = {(void *)source, size};
    ssize_t copied = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
    /* Some sandboxes forbid that call. */
    bool succeeded = copied == (ssize_t)size || (copied < 0 && errno != EFAULT &&
                                                 read_through_pipe(destination, source, size));
    errno = saved_errno;
    return succeeded;
}

bool own_memory_gather(const struct iovec *rooms, const struct iovec *places, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += places[i].iov_len;
    }
    int saved_errno = errno;
    ssize_t copied = process_vm_readv(getpid(), rooms, count, places, count, 0);
    errno = saved_errno;
    return copied == (ssize_t)size;
}

static bool extend_readable(const struct mapping *mapping, void *context)
{
    uintptr_t *readable_end = context;
    if (mapping->start <= *readable_end && mapping->protection & PROT_READ) {
        *readable_end = larger(*readable_end, mapping->end);
    }
    return mapping->start <= *readable_end;
}

bool own_memory_is_readable(uintptr_t start, size_t size)
{
    /* From Linux 5.14 on. Before, the best quick check finds only holes. */
    enum { POPULATE_READ = 22 };
    uintptr_t end;
    if (__builtin_add_overflow(start, size, &end)) {
        return false;
    }
    int saved_errno = errno;
    void *first = (void *)page_floor(start);
    bool is_readable = madvise(first, end - (uintptr_t)first, POPULATE_READ) == 0 ||
                       (madvise(first, 0, POPULATE_READ) != 0 &&
                        msync(first, end - (uintptr_t)first, MS_ASYNC) == 0);
    /* Both also fail for a device's memory, which can be read all the same. */
    is_readable = is_readable || !mappings_visit(extend_readable, &start) || start >= end;
    errno = saved_errno;
    return is_readable;
}
