#include "crew.h"

#include "util.h"

#include <sched.h>
#include <signal.h>

enum { MAX_USUAL_SIZE = 8, MIN_BYTES_PER_THREAD = 1 << 19 };

bool start_thread(void *(*run)(void *), void *argument)
{
    sigset_t blocked;
    sigset_t saved;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, run, argument) == 0 && pthread_detach(thread) == 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return started;
}

size_t crew_usual_size(void)
{
    cpu_set_t cores;
    /* It fails where there are more cores than the set holds. */
    if (sched_getaffinity(0, sizeof(cores), &cores) != 0) {
        return MAX_USUAL_SIZE;
    }
    return smaller(larger((size_t)CPU_COUNT(&cores) / 2, 2), MAX_USUAL_SIZE);
}

static void take_parts(struct crew *crew)
{
    while (crew->taken < crew->parts) {
        size_t part = crew->taken++;
        pthread_mutex_unlock(&crew->lock);
        crew->work(crew->job, part);
        pthread_mutex_lock(&crew->lock);
        if (++crew->finished == crew->parts) {
            pthread_cond_signal(&crew->is_done);
        }
    }
}

static _Noreturn void *help(void *argument)
{
    struct crew *crew = argument;
    pthread_mutex_lock(&crew->lock);
    for (;;) {
        take_parts(crew);
        pthread_cond_wait(&crew->has_work, &crew->lock);
    }
}

bool crew_grow(struct crew *crew, size_t size)
{
    SCOPED_LOCK(&crew->lock);
    while (crew->helpers + 1 < size && start_thread(help, crew)) {
        crew->helpers++;
    }
    return crew->helpers + 1 >= size;
}

void crew_run(struct crew *crew, size_t parts, void (*work)(void *job, size_t part), void *job)
{
    if (parts == 1) {
        work(job, 0);
        return;
    }
    SCOPED_LOCK(&crew->lock);
    crew->work = work;
    crew->job = job;
    crew->parts = parts;
    crew->taken = crew->finished = 0;
    pthread_cond_broadcast(&crew->has_work);
    take_parts(crew);
    while (crew->finished < parts) {
        pthread_cond_wait(&crew->is_done, &crew->lock);
    }
}

size_t crew_part_start(size_t size, size_t part, size_t parts)
{
    /* Not the machine's page size: both ends must cut in the same places. */
    enum { GRAIN = 4096 };
    return part == parts ? size : size / parts / GRAIN * GRAIN * part;
}

struct move {
    char *to;
    const char *from;
    size_t size;
    size_t parts;
};

static void move_part(void *job, size_t part)
{
    const struct move *move = job;
    size_t start = crew_part_start(move->size, part, move->parts);
    memcpy(move->to + start, move->from + start,
           crew_part_start(move->size, part + 1, move->parts) - start);
}

void crew_copy(struct crew *crew, void *to, const void *from, size_t size)
{
    struct move move = {to, from, size, size / MIN_BYTES_PER_THREAD};
    if (move.parts < 2) {
        memcpy(to, from, size);
        return;
    }
    move.parts = smaller(move.parts, crew_usual_size());
    crew_grow(crew, move.parts);
    crew_run(crew, move.parts, move_part, &move);
}
