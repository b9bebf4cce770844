#ifndef CUPATCH_DEFAULT_STREAM_H
#define CUPATCH_DEFAULT_STREAM_H

#include "forwarder/api/api.h"
#include "generated/function_table.h"

/* The stream that a function uses when it is given this one, which may be null. */
static inline CUstream stream_or_default(uint32_t function, CUstream stream)
{
    if (stream) {
        return stream;
    }
    return function_table[function].per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

#endif
