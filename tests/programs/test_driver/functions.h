/* The registered kernels. Each module has a function of its own for each. */
#pragma once

#include "streams.h"

#pragma GCC visibility push(hidden)

struct code {
    const struct code *next;
    const char *name;
    void (*run)(void **arguments);
    size_t count;
    size_t sizes[MAX_KERNEL_ARGUMENTS];
    size_t offsets[MAX_KERNEL_ARGUMENTS];
    size_t total_size;
};

/* A launch takes either kind of handle, so both begin with the function. */
struct CUkern_st {
    CUfunction function;
    _Atomic int shared_limit;
};

struct CUfunc_st {
    CUfunction itself;
    struct CUkern_st kernel;
    CUfunction next;
    CUmodule module;
    const struct code *code;
    /* Negative until it is set, and then it overrides the kernel's. */
    _Atomic int shared_limit;
    /* Zero, or what it has been set to. */
    _Atomic int cluster_width;
    _Atomic int carveout;
};

/* It is never freed. A library is one too, which belongs to no context. */
struct CUmod_st {
    CUcontext context;
    CUfunction functions;
    /* Those that its text declares as PTX does. */
    CUfunction *entries;
    size_t entry_count;
    /* An image that the driver has been told it may read later, and how it began. */
    const void *preserved;
    char start[4];
};

CUmodule new_module(CUcontext context);
CUfunction function_named(CUmodule module, const char *name);
/* Checks a launch but for its stream, and gives its operation to the caller. */
CUresult prepare_launch(const CUDA_KERNEL_NODE_PARAMS *node, CUcontext context,
                        struct operation **operation);
struct allocation variable_named(const char *name);

#pragma GCC visibility pop
