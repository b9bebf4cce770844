#include "trace_file.h"

#include "crew.h"
#include "guard.h"
#include "util.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum { MIN_CHUNK_BYTES = 1 << 13, MIN_SPARE_BYTES = 1 << 15, MAX_CHUNK_BYTES = 1 << 20 };
/* Linux 5.14; before that, each page faults when it is first written. */
enum { POPULATE_WRITE = 23, POPULATE_STEP_BYTES = 1 << 16 };

static const char *file_path; /* NULL while none is open */
static unsigned int openings;
static ino_t identity;
static off_t file_size;

/* New pages are most of what a traced call costs, so a thread gets the next chunk ready. Until it
 * is taken, the file has it as an empty chunk of names. */
static struct spare {
    bool has_thread;
    sem_t wanted;
    size_t wanted_size;
    struct chunk chunk;
} spare;

/* The descriptor is not kept, because programs close and reuse those that they did not open. */
static int reopen(void)
{
    struct stat now;
    int fd = open(file_path, O_RDWR | O_CLOEXEC);
    if (fd >= 0 && (fstat(fd, &now) != 0 || now.st_ino != identity || now.st_size < file_size)) {
        close(fd);
        errno = ESTALE;
        return -1;
    }
    return fd;
}

/* With the blocks in hand, a full disk cannot kill the program with SIGBUS. */
static bool extend(int fd, size_t size)
{
    struct rlimit limit;
    bool is_over_limit =
        getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)file_size + size > limit.rlim_cur;
    errno = is_over_limit ? EFBIG : posix_fallocate(fd, file_size, (off_t)size);
    return errno == 0;
}

bool trace_file_open(const char *path, const struct trace_header *header)
{
    struct stat status;
    SCOPED_FD int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    file_size = 0;
    if (fd < 0 || fstat(fd, &status) != 0 || !extend(fd, header->size) ||
        !write_fully(fd, header, sizeof(*header)) ||
        !write_fully(fd, trace_schema, trace_schema_size)) {
        return false;
    }
    file_path = path;
    identity = status.st_ino;
    file_size = header->size;
    return true;
}

static bool append_chunk(struct chunk *chunk, size_t size)
{
    SCOPED_FD int fd = reopen();
    char *start = fd >= 0 && extend(fd, size)
                      ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, file_size)
                      : MAP_FAILED;
    if (start == MAP_FAILED) {
        return false;
    }
    *(struct trace_chunk *)start = (struct trace_chunk){TRACE_CHUNK_MARK, 0, size};
    *chunk = (struct chunk){start, start + sizeof(struct trace_chunk), start + size, size};
    file_size += (off_t)size;
    return true;
}

static void populate(const struct chunk *chunk)
{
    /* In steps, since the program's own mmap and brk wait for each. */
    for (char *next = chunk->start; next < chunk->end; next += POPULATE_STEP_BYTES) {
        madvise(next, smaller(POPULATE_STEP_BYTES, (size_t)(chunk->end - next)), POPULATE_WRITE);
    }
}

void trace_file_leave(struct chunk *chunk)
{
    if (chunk->start) {
        munmap(chunk->start, (size_t)(chunk->end - chunk->start));
    }
    chunk->start = chunk->next = chunk->end = NULL;
}

static void prepare_spare(void)
{
    struct chunk chunk;
    unsigned int opening;
    {
        SCOPED_GUARD;
        opening = openings;
        if (!file_path || spare.chunk.start || !append_chunk(&chunk, spare.wanted_size)) {
            return;
        }
    }
    populate(&chunk);
    SCOPED_GUARD;
    if (opening == openings) {
        spare.chunk = chunk;
    } else {
        trace_file_leave(&chunk);
    }
}

static _Noreturn void *prepare_spares(void *unused)
{
    (void)unused;
    for (;;) {
        sem_wait(&spare.wanted);
        prepare_spare();
    }
}

static void ask_for_spare(size_t size)
{
    spare.has_thread = spare.has_thread ||
                       (sem_init(&spare.wanted, 0, 0) == 0 && start_thread(prepare_spares, NULL));
    spare.wanted_size = size;
    if (spare.has_thread) {
        sem_post(&spare.wanted);
    }
}

bool trace_file_renew(struct chunk *chunk, uint32_t thread, size_t room)
{
    /* Each is a quarter of all before it, so a short trace stays small. */
    size_t earlier = chunk->total_size;
    size_t size = page_ceiling(smaller(larger(earlier / 4, MIN_CHUNK_BYTES), MAX_CHUNK_BYTES));
    bool is_busy = thread != 0 && size >= MIN_SPARE_BYTES;
    if (is_busy && room <= (size_t)(spare.chunk.end - spare.chunk.next)) {
        *chunk = spare.chunk;
        spare.chunk = (struct chunk){0};
    } else if (append_chunk(chunk, larger(size, page_ceiling(sizeof(struct trace_chunk) + room)))) {
        populate(chunk);
    } else {
        return false;
    }
    chunk->total_size += earlier;
    ((struct trace_chunk *)chunk->start)->thread = thread;
    if (is_busy) {
        ask_for_spare(size);
    }
    return true;
}

void trace_file_note_failure(void)
{
    SCOPED_FD int fd = file_path ? reopen() : -1;
    if (fd >= 0) {
        (void)!pwrite(fd, &(uint32_t){1}, sizeof(uint32_t),
                      offsetof(struct trace_header, stopped_early));
        (void)!ftruncate(fd, file_size);
    }
}

void trace_file_close(void)
{
    trace_file_leave(&spare.chunk);
    file_path = NULL;
    openings++;
}

void trace_file_restart_in_child(void)
{
    spare.has_thread = false;
}
