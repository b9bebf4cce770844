#include "trace_socket.h"

#include "trace_format.h"
#include "util.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>

static int connection = -1;
static ino_t identity;

/* Programs close descriptors that they did not open, and the number then means something else. */
static bool is_still_ours(void)
{
    struct stat status;
    errno = EBADF;
    return fstat(connection, &status) == 0 && S_ISSOCK(status.st_mode) && status.st_ino == identity;
}

bool trace_socket_open(const char *path)
{
    struct stat status;
    connection = unix_socket_to(path);
    if (connection < 0 || fstat(connection, &status) != 0) {
        return false;
    }
    identity = status.st_ino;
    return true;
}

void trace_socket_close(void)
{
    if (is_still_ours()) {
        close(connection);
    }
    connection = -1;
}

bool trace_socket_write(const void *bytes, size_t size)
{
    for (const char *next = bytes; size > 0;) {
        ssize_t sent = send(connection, next, size, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) {
            return false;
        }
        next += sent > 0 ? sent : 0;
        size -= sent > 0 ? (size_t)sent : 0;
    }
    return true;
}

bool trace_socket_send(uint32_t thread, const void *record, size_t size, bool awaits_answer)
{
    struct trace_chunk chunk = {TRACE_CHUNK_MARK, thread, sizeof(chunk) + size};
    if (!is_still_ours() || !trace_socket_write(&chunk, sizeof(chunk)) ||
        !trace_socket_write(record, size)) {
        return false;
    }
    ssize_t received = 1;
    for (char answer;
         awaits_answer && (received = recv(connection, &answer, 1, 0)) < 0 && errno == EINTR;) {
    }
    errno = received == 0 ? EPIPE : errno;
    return received == 1;
}
