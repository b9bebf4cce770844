#include "util.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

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
