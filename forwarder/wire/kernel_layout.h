#ifndef CUPATCH_KERNEL_LAYOUT_H
#define CUPATCH_KERNEL_LAYOUT_H

#include "api.h"
#include "buffer.h"

/* Appends the size of each of a kernel's arguments, as a uint32_t. The first two are the driver's
 * cuFuncGetParamInfo and cuKernelGetParamInfo; before 550 it has neither. */
CUresult kernel_layout_ask(void *function_query, void *kernel_query, CUfunction function,
                           struct buffer *sizes);

#endif
