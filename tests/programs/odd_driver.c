/* A driver of shapes that no real one has yet, built with several compiler options. */
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#define SLOT(name, target) __typeof__(target) *slot_##name __attribute__((used)) = target
#pragma GCC visibility push(hidden)

static volatile int shutting_down;
static volatile int failures;

static __attribute__((noinline)) void log_failure(int status)
{
    failures += status;
}

static int answer(int *version)
{
    *version = 12000;
    return 0;
}

static int weigh(long a, long b, long c, long d, long e, long f, long g, int h, long i, double x,
                 float y, double *sum)
{
    *sum = a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * x + 11 * y;
    return errno;
}

static int identity(int value)
{
    return value;
}

SLOT(cuDriverGetVersion, answer);
SLOT(cuInit, identity);
SLOT(cuWeigh, weigh);
SLOT(cuLogsFirst, identity);
SLOT(hook, identity);
SLOT(other_hook, identity);

#pragma GCC visibility pop

int cuDriverGetVersion(int *version)
{
    return shutting_down ? 4 : slot_cuDriverGetVersion(version);
}

int cuInit(int flags)
{
    if (shutting_down) {
        return 4;
    }
    int status = slot_cuInit(flags);
    if (status != 0) {
        log_failure(status);
    }
    return status;
}

int cuWeigh(long a, long b, long c, long d, long e, long f, long g, int h, long i, double x,
            float y, double *sum)
{
    int status = slot_cuWeigh(a, b, c, d, e, f, g, h, i, x, y, sum);
    failures += status != 0;
    return status;
}

int cuLogsFirst(int value)
{
    log_failure(0);
    return slot_cuLogsFirst(value);
}

/* The rest are direct, though most call through a writable pointer. */

int cuChangesArgument(int value)
{
    return slot_hook(value * 3);
}

int cuDropsResult(int value)
{
    slot_hook(value);
    return 0;
}

int cuCallsTwo(int value)
{
    slot_hook(value);
    return slot_other_hook(value);
}

int cuOverridable(int value)
{
    return shutting_down ? slot_hook(value) : value + failures;
}

int cuCallsArgument(int (*function)(void))
{
    return function();
}

double cuSum(int count, ...)
{
    va_list numbers;
    va_start(numbers, count);
    double sum = 0;
    while (count-- > 0) {
        sum += va_arg(numbers, double);
    }
    va_end(numbers);
    return sum;
}

void cuShutDown(void)
{
    shutting_down = 1;
}

static void *volatile lookup_table[] = {cuDriverGetVersion, cuSum};

/* A private table, which nothing checks afterwards as it does cuGetProcAddress. */
void *cuFromTable(int index)
{
    return lookup_table[index];
}

/* Computes the first address where the linker allows, and does not export the second. */
extern __typeof__(cuInit) own_init __attribute__((alias("cuInit"), visibility("hidden")));

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    (void)version, (void)flags;
    *function = strcmp(name, "cuInit") == 0 ? (void *)own_init : (void *)log_failure;
    return 0;
}

void *cuUnroutedInit(void)
{
    return (void *)own_init;
}
