#include "forwarder/remote/worker/fact_finding.h"

#include "forwarder/api/driver_log.h"
#include "forwarder/api/facts.h"
#include "forwarder/remote/worker/dormant_memory.h"
#include "forwarder/remote/worker/driver.h"
#include "forwarder/remote/worker/fact_list.h"
#include "forwarder/remote/worker/kernel_facts.h"
#include "generated/worker_entries.h"

static bool ask_limit(int32_t *value, CUdevice_attribute attribute, CUdevice device)
{
    return ASK_DRIVER(cuDeviceGetAttribute, value, attribute, device);
}

/* A context that has been reset is still current, but has no limits. */
static void add_context(struct buffer *facts)
{
    CUcontext context = NULL;
    struct context_fact fact = {0};
    bool is_known = ASK_DRIVER(cuCtxGetCurrent, &context);
    if (context) {
        fact.context = (uintptr_t)context;
        is_known = ASK_DRIVER(cuCtxGetDevice, &fact.device) &&
                   ASK_DRIVER(cuCtxGetLimit, &fact.stack_size, CU_LIMIT_STACK_SIZE) &&
                   ask_limit(&fact.max_shared_bytes,
                             CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, fact.device);
    }
    for (unsigned int i = 0; context && is_known && i < 3; i++) {
        is_known =
            ask_limit(&fact.max_grid[i], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + i, fact.device) &&
            ask_limit(&fact.max_block[i], CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + i, fact.device);
    }
    if (is_known) {
        fact_list_add(facts, FACT_CONTEXT, &fact, sizeof(fact));
    }
}

static void add_stream(struct buffer *facts, CUstream stream)
{
    CUcontext context = NULL;
    if (stream > CU_STREAM_PER_THREAD && ASK_DRIVER(cuStreamGetCtx, stream, &context)) {
        struct stream_fact fact = {(uintptr_t)stream, (uintptr_t)context};
        fact_list_add(facts, FACT_STREAM, &fact, sizeof(fact));
    }
}

/* It asks about a region's view, if there is one. To ask as the program would wakes the region. */
static void add_memory(struct buffer *facts, uint64_t address)
{
    uint64_t in_view = (uintptr_t)dormant_memory_view_of((void *)address);
    struct {
        uint64_t type, is_managed, access, device, start, size, mapping_start, mapping_size;
    } found = {0};
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,       CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_ACCESS_FLAGS,      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,  CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    void *values[] = {&found.type,  &found.is_managed, &found.access,        &found.device,
                      &found.start, &found.size,       &found.mapping_start, &found.mapping_size};
    if (!ASK_DRIVER(cuPointerGetAttributes, ARRAY_LENGTH(values), attributes, values, in_view) ||
        found.is_managed || found.access != CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE ||
        (found.type != CU_MEMORYTYPE_HOST && found.type != CU_MEMORYTYPE_DEVICE)) {
        return;
    }
    uint64_t start = larger(found.start, found.mapping_start);
    uint64_t end = smaller(found.start + found.size, found.mapping_start + found.mapping_size);
    if (lies_within(in_view, 1, start, end)) {
        struct memory_fact fact = {address - (in_view - start), end - start, (int32_t)found.device,
                                   found.type == CU_MEMORYTYPE_HOST};
        fact_list_add(facts, FACT_MEMORY, &fact, sizeof(fact));
    }
}

static void add_operands(struct buffer *facts, const struct invocation *call)
{
    const struct function_facts *function = &function_facts[call->header.function];
    if (function->allocates.kind != MEMORY_NONE) {
        add_memory(facts, argument_value(function->allocates.address, call->arguments));
    } else if (function->check == CHECK_SET_ACCESS) {
        add_memory(facts, (uintptr_t)slot_get(call->arguments));
    } else if (check_is_copy(function->check) || check_fill_bytes(function->check)) {
        struct linear_copy copy;
        memcpy(&copy, call->arguments, sizeof(copy));
        add_memory(facts, (uintptr_t)copy.operands[COPY_DESTINATION]);
        if (check_is_copy(function->check)) {
            add_memory(facts, (uintptr_t)copy.operands[COPY_SOURCE]);
        }
    }
}

/* What a load has given is behind its first argument. */
static void add_kernels(struct buffer *facts, const struct invocation *call)
{
    const struct function_facts *function = &function_facts[call->header.function];
    uint64_t kernel = argument_value(function->finds_kernel.handle, call->arguments);
    kernel = kernel ? kernel : argument_value(function->takes.kernel, call->arguments);
    if (kernel) {
        kernel_facts_add(facts, (void *)kernel);
    } else if (function->check == CHECK_LOAD_MODULE) {
        kernel_facts_add_module(facts, slot_get(slot_get(call->arguments)));
    } else if (function->check == CHECK_LOAD_LIBRARY) {
        kernel_facts_add_library(facts, slot_get(slot_get(call->arguments)));
    }
}

static void add_device_attributes(struct buffer *facts, CUdevice device)
{
    for (CUdevice_attribute i = 1; i < CU_DEVICE_ATTRIBUTE_MAX; i++) {
        ANSWER_AHEAD(facts, cuDeviceGetAttribute, &(int){0}, i, device);
    }
}

static void add_cluster_widths(struct buffer *facts, const struct invocation *call)
{
    enum { WIDEST_ASKED = 32 };
    const struct arguments_cuOccupancyMaxActiveClusters *query = (const void *)call->arguments;
    CUlaunchConfig config = query->config ? *query->config : (CUlaunchConfig){0};
    if (config.numAttrs != 1 || !config.attrs ||
        config.attrs->id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
        return;
    }
    CUlaunchAttribute cluster = *config.attrs;
    config.attrs = &cluster;
    for (config.gridDimX = 1; config.gridDimX <= WIDEST_ASKED; config.gridDimX++) {
        cluster.value.clusterDim.x = config.gridDimX;
        ANSWER_AHEAD(facts, cuOccupancyMaxActiveClusters, &(int){0}, query->func, &config);
    }
}

static void add_spares(struct buffer *facts, const struct invocation *call)
{
    void *handle = NULL;
    struct invocation again = {.header.function = call->header.function};
    memcpy(again.arguments, call->arguments, sizeof(again.arguments));
    slot_set(again.arguments, (void *)&handle);
    size_t count = smaller(call->header.extra_number, MAX_SPARES);
    for (size_t i = 0; i < count && invocation_run(&again) == CUDA_SUCCESS; i++) {
        fact_list_add(facts, FACT_SPARE, (void *)&handle, sizeof(handle));
    }
}

bool fact_finding_append(const struct invocation *call, struct buffer *reply)
{
    const struct function_facts *function = &function_facts[call->header.function];
    unsigned int extras = call->header.extras;
    SCOPED_OWN_QUESTION;
    SCOPED_RELAXED_CAPTURE(driver_code);
    SCOPED_BUFFER(facts);
    if (extras & EXTRA_CONTEXT) {
        add_context(&facts);
    }
    if (extras & EXTRA_STREAM) {
        add_stream(&facts, call->codec.work_stream
                               ? call->codec.work_stream
                               : (CUstream)argument_value(function->takes.stream, call->arguments));
    }
    if (extras & EXTRA_MEMORY) {
        add_operands(&facts, call);
    }
    if (extras & EXTRA_KERNELS) {
        add_kernels(&facts, call);
    }
    if (extras & EXTRA_SERIES && function->check == CHECK_DEVICE_ATTRIBUTE) {
        const struct arguments_cuDeviceGetAttribute *query = (const void *)call->arguments;
        add_device_attributes(&facts, query->dev);
    }
    if (extras & EXTRA_SERIES && function->check == CHECK_CLUSTER_OCCUPANCY) {
        add_cluster_widths(&facts, call);
    }
    if (extras & EXTRA_SPARES && check_creates_handle(function->check)) {
        add_spares(&facts, call);
    }
    uint64_t size = facts.size;
    char *end = size > 0 ? buffer_extend(reply, size + sizeof(size)) : NULL;
    if (end) {
        memcpy(mempcpy(end, facts.data, size), &size, sizeof(size));
    }
    return end != NULL;
}
