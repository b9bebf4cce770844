/* What a client needs in order to judge a kernel's launches, and to answer questions about it. The
 * driver loads a kernel when it is asked these, as its first launch would. */
#ifndef CUPATCH_KERNEL_FACTS_H
#define CUPATCH_KERNEL_FACTS_H

#include "common/buffer.h"
#include "forwarder/api/api.h"

/* For a CUfunction or a CUkernel, in the current context. */
void kernel_facts_add(struct buffer *facts, void *handle);

/* For its kernel, if it has only one. Compilers at run time make such modules, and the program uses
 * them at once. */
void kernel_facts_add_module(struct buffer *facts, CUmodule module);
void kernel_facts_add_library(struct buffer *facts, CUlibrary library);

#endif
