/* Copies what a call's pointers lead to into a trace's record. The pointers are the program's, and
 * may be wild: it is for the driver to answer those. */
#ifndef CUPATCH_CAPTURE_H
#define CUPATCH_CAPTURE_H

#include "codec_families.h"
#include "trace_format.h"

/* False if the memory cannot be read. */
bool capture_read(void *destination, const void *source, size_t size);

/* What a pointer points at, or zeros. */
#define PEEK(pointer)                                                                              \
    __extension__({                                                                                \
        union {                                                                                    \
            char bytes[sizeof(*(pointer))];                                                        \
            __typeof__(*(pointer)) value;                                                          \
        } peeked = {{0}};                                                                          \
        capture_read(peeked.bytes, (const void *)(pointer), sizeof(peeked.bytes));                 \
        peeked.value;                                                                              \
    })

/* Returns the length, `capacity` if the string goes on, or SIZE_MAX if it cannot be read. */
size_t capture_string(char *destination, const char *text, size_t capacity);

/* Each appends at most MAX_CAPTURE_BYTES, and returns the new end. */
char *capture_array(char *next, const void *elements, size_t count, size_t size);
char *capture_text(char *next, const char *text);

#endif
