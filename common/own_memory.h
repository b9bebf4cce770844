#ifndef CUPATCH_OWN_MEMORY_H
#define CUPATCH_OWN_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

/* Copies from this process's memory, or returns false where there is none. Keeps errno. */
bool own_memory_read(void *destination, uintptr_t source, size_t size);

/* The same for several places in one system call. It may also fail where that call is forbidden. */
bool own_memory_gather(const struct iovec *rooms, const struct iovec *places, size_t count);

/* Whether all of a range can be read, without reading it. */
bool own_memory_is_readable(uintptr_t start, size_t size);

#endif
