#include "util.h"

#include <errno.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

void *tree_find_or_add(void **tree, const void *wanted, size_t size,
                       int (*compare)(const void *, const void *))
{
    void **node = (void **)tfind(wanted, tree, compare);
    if (node) {
        return *node;
    }
    void *copy = malloc(size);
    if (copy && !tsearch(memcpy(copy, wanted, size), tree, compare)) {
        free(copy);
        return NULL;
    }
    return copy;
}

int unix_socket_to(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0) {
        int error = errno;
        close(fd);
        errno = error;
        return -1;
    }
    return fd;
}

bool write_fully(int fd, const void *data, size_t size)
{
    const char *next = data;
    while (size > 0) {
        ssize_t written = write(fd, next, size);
        if (written < 0 && errno != EINTR) {
            return false;
        }
        if (written > 0) {
            next += written;
            size -= (size_t)written;
        }
    }
    return true;
}

void warn(const char *format, ...)
{
    int saved_errno = errno;
    char line[2048] = "cupatch: ";
    size_t length = strlen(line);

    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof(line) - length - 1, format, arguments);
    va_end(arguments);

    /* Names come from files and programs, and must not drive the terminal. */
    for (; line[length]; length++) {
        if ((unsigned char)line[length] < ' ' || line[length] == '\x7f') {
            line[length] = '?';
        }
    }
    line[length] = '\n';
    write_fully(STDERR_FILENO, line, length + 1);
    errno = saved_errno;
}
