/* Prints the CPU time of one cheap driver call, in nanoseconds, with argv[1] threads calling.
 * Time is per thread, so that more threads than cores do not inflate it. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CALLS = 2000000, MAX_THREADS = 64 };

int cuDriverGetVersion(int *version);

static pthread_barrier_t start;

static double thread_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void *measure(void *result)
{
    int version;
    cuDriverGetVersion(&version);
    pthread_barrier_wait(&start);
    double before = thread_nanoseconds();
    for (int i = 0; i < CALLS; i++) {
        cuDriverGetVersion(&version);
    }
    *(double *)result = (thread_nanoseconds() - before) / CALLS;
    return NULL;
}

int main(int argc, char **argv)
{
    int count = argc > 1 ? atoi(argv[1]) : 0;
    if (count == 0) {
        int version;
        return cuDriverGetVersion(&version);
    }
    pthread_t threads[MAX_THREADS];
    double results[MAX_THREADS];
    double sum = 0;
    pthread_barrier_init(&start, NULL, (unsigned)count);
    for (int i = 0; i < count; i++) {
        pthread_create(&threads[i], NULL, measure, &results[i]);
    }
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        sum += results[i];
    }
    printf("%f\n", sum / count);
}
