#include "own_memory.h"

#include "util.h"

#include <errno.h>
#include <fcntl.h>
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
