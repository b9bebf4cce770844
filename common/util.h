/* Small helpers that all of the C code shares. */
#ifndef CUPATCH_UTIL_H
#define CUPATCH_UTIL_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
/* The other models call into the loader, which may allocate. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
/* Between a program's calls the processor forgets this code. So what runs for each launch is kept
 * in one place, and its rare branches are moved out of the way. */
#define HOT __attribute__((section("hot_text")))
#define UNLIKELY(condition) __builtin_expect(!!(condition), false)
#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

static inline void close_on_leaving(const int *fd)
{
    if (*fd >= 0) {
        close(*fd);
    }
}

static inline void unlock_on_leaving(pthread_mutex_t *const *mutex)
{
    pthread_mutex_unlock(*mutex);
}

static inline void release_on_leaving(pthread_rwlock_t *const *lock)
{
    pthread_rwlock_unlock(*lock);
}

#define SCOPED_FD __attribute__((cleanup(close_on_leaving)))
#define JOIN_TOKENS(a, b) a##b
#define UNIQUE_NAME(prefix, line) JOIN_TOKENS(prefix, line)
#define SCOPED_LOCK(mutex)                                                                         \
    pthread_mutex_t *const UNIQUE_NAME(held_, __LINE__)                                            \
        __attribute__((cleanup(unlock_on_leaving), unused)) = (pthread_mutex_lock(mutex), (mutex))
#define SCOPED_ACCESS(lock, take)                                                                  \
    pthread_rwlock_t *const UNIQUE_NAME(held_, __LINE__)                                           \
        __attribute__((cleanup(release_on_leaving), unused)) = (take(lock), (lock))
#define SCOPED_READING(lock) SCOPED_ACCESS(lock, pthread_rwlock_rdlock)
#define SCOPED_WRITING(lock) SCOPED_ACCESS(lock, pthread_rwlock_wrlock)

static inline size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* SIZE_MAX if the result would be larger. */
static inline size_t saturated_product(size_t a, size_t b)
{
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t hash_of_pointer(const void *pointer)
{
    return (uintptr_t)pointer * 0x9e3779b97f4a7c15U >> 32;
}

static inline bool lies_within(uintptr_t start, size_t size, uintptr_t low, uintptr_t high)
{
    return start >= low && start <= high && size <= high - start;
}

static inline bool same_text(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* A variable's value; an empty one counts as unset. */
static inline const char *setting(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static inline bool is_switched_on(const char *name)
{
    const char *value = setting(name);
    return value && same_text(value, "1");
}

static inline bool is_under_valgrind(void)
{
    const char *preloaded = getenv("LD_PRELOAD");
    return preloaded && strstr(preloaded, "vgpreload_core");
}

static inline uintptr_t page_floor(uintptr_t address)
{
    return address & ~((uintptr_t)getpagesize() - 1);
}

static inline uintptr_t page_ceiling(uintptr_t address)
{
    return page_floor(address + (uintptr_t)getpagesize() - 1);
}

/* A tsearch tree's own copy of `wanted`, which is added if it is new. NULL if memory has run out.
 */
void *tree_find_or_add(void **tree, const void *wanted, size_t size,
                       int (*compare)(const void *, const void *));

/* A connected socket, or -1 with errno set. */
int unix_socket_to(const char *path);

/* Writes all of it, or returns false with errno set. It raises neither SIGXFSZ nor SIGPIPE. */
bool write_fully(int fd, const void *data, size_t size);

/* One line on stderr, beginning "cupatch: ". Keeps errno, and does not use stdio's streams. */
void warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
