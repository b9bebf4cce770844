/* Gives each launch the number of its kernel's name (core/kernel_registry.h), and writes that name
 * to the trace. Zero stands for a kernel whose name is not known. */
#ifndef CUPATCH_KERNEL_NAMES_H
#define CUPATCH_KERNEL_NAMES_H

#include "forwarder/core/tap.h"

/* After any call that the driver has seen has succeeded. */
void kernel_names_observe(uint32_t function, const void *arguments);

/* Unless `is_current`, it may be out of date. */
uint32_t kernel_name_before_launch(CUfunction handle, bool *is_current);
/* May ask the driver, which is safe only once it has accepted the handle. */
uint32_t kernel_name_after_launch(const struct route *route, CUfunction handle);

/* Zero unless it is current, and the trace has it. */
uint32_t kernel_name_if_written(CUfunction handle);

#endif
