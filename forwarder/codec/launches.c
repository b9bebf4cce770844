/* Kernel arguments and launch settings. */
#include "forwarder/codec/families.h"

/* The driver takes 32,764 bytes of arguments at most. */
enum { MAX_KERNEL_ARGUMENTS = 1 << 15 };
enum { MAX_CLUSTER_BLOCKS = 16 };

struct packed_arguments {
    void *list[5];
    size_t size;
};

/* A library's kernel can be launched with no context current, but cannot be asked about then. */
static CUresult ask_layout(struct codec *c, CUfunction function, uint32_t *count,
                           const uint32_t **sizes)
{
    CUresult result = c->side->kernel_layout(function, count, sizes);
    if (result != CUDA_ERROR_INVALID_CONTEXT) {
        return result;
    }
    driver_code_finder *driver = c->side->driver_code;
    CUcontext context = c->kernel_context;
    if (!context && (uintptr_t)c->work_stream > (uintptr_t)CU_STREAM_PER_THREAD) {
        CALL_THROUGH(driver, cuStreamGetCtx, c->work_stream, &context);
    }
    if (context && CALL_THROUGH(driver, cuCtxPushCurrent_v2, context) == CUDA_SUCCESS) {
        result = c->side->kernel_layout(function, count, sizes);
        CALL_THROUGH(driver, cuCtxPopCurrent_v2, &context);
    }
    return result;
}

/* Only the driver knows how many arguments a kernel has, and how large each is. */
static size_t argument_count(struct codec *c, CUfunction function, const uint32_t **sizes)
{
    uint32_t count = 0;
    *sizes = NULL;
    if (!codec_decodes(c) && codec_ok(c)) {
        CUresult result = ask_layout(c, function, &count, sizes);
        if (result != CUDA_SUCCESS) {
            bool is_too_old = c->data_items && result == CUDA_ERROR_NOT_SUPPORTED;
            codec_refuse(c, result, is_too_old ? "that takes driver 550 or later" : NULL);
        }
    }
    size_t agreed = codec_number(c, count);
    if (agreed > MAX_KERNEL_ARGUMENTS) {
        codec_malformed(c);
    }
    return codec_ok(c) ? agreed : 0;
}

static void visit_list(struct codec *c, CUfunction function, void *slot)
{
    if (!codec_presence(c, slot) || c->mode == CODEC_KEY) {
        return;
    }
    const uint32_t *sizes;
    size_t count = argument_count(c, function, &sizes);
    if (codec_decodes(c)) {
        slot_set(slot, codec_allocate(c, count * sizeof(void *)));
    }
    void **values = slot_get(slot);
    for (size_t i = 0; values && i < count; i++) {
        CODEC_DATA(c, DATA_KERNEL_ARGUMENT,
                   codec_blob(c, (void *)&values[i], sizes ? sizes[i] : 0));
    }
}

static void read_extra(struct codec *c, void *const *extra, void **bytes, size_t *size)
{
    for (; extra[0] != CU_LAUNCH_PARAM_END && codec_ok(c); extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
            *bytes = extra[1];
        } else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) {
            *size = extra[1] ? *(const size_t *)extra[1] : 0;
        } else {
            codec_unsupported(c, "its `extra` list has an entry that cuda.h does not describe");
            break;
        }
    }
}

static void fill_extra(struct packed_arguments *packed, void *bytes, size_t size)
{
    *packed =
        (struct packed_arguments){{CU_LAUNCH_PARAM_BUFFER_POINTER, bytes,
                                   CU_LAUNCH_PARAM_BUFFER_SIZE, &packed->size, CU_LAUNCH_PARAM_END},
                                  size};
}

static void visit_extra(struct codec *c, void *slot)
{
    if (!codec_presence(c, slot)) {
        return;
    }
    void *bytes = NULL;
    size_t size = 0;
    if (!codec_decodes(c)) {
        read_extra(c, slot_get(slot), &bytes, &size);
    }
    size = codec_number(c, size);
    CODEC_DATA(c, DATA_KERNEL_ARGUMENT,
               codec_array(c, (void *)&bytes, c->mode == CODEC_KEY ? 0 : size, 1, CODEC_IN));
    if (codec_decodes(c)) {
        struct packed_arguments *packed = codec_allocate(c, sizeof(*packed));
        if (packed) {
            fill_extra(packed, bytes, size);
        }
        slot_set(slot, packed);
    }
}

void codec_kernel_arguments(struct codec *c, CUfunction function, void *slot, void *extra_slot)
{
    visit_list(c, function, slot);
    if (extra_slot) {
        visit_extra(c, extra_slot);
    }
}

static void return_extra(struct codec *c, void *slot)
{
    void *bytes = NULL;
    size_t size = 0;
    void *const *extra = (void *const *)codec_number(c, (uintptr_t)slot_get(slot));
    if (!extra) {
        return;
    }
    if (!codec_decodes(c)) {
        read_extra(c, extra, &bytes, &size);
    }
    size = codec_number(c, size);
    codec_returned(c, (void *)&bytes, size);
    if (codec_decodes(c)) {
        struct packed_arguments *packed = codec_stand_in(c, (uintptr_t)extra, sizeof(*packed));
        if (packed) {
            fill_extra(packed, bytes, size);
        }
        slot_set(slot, packed);
    }
}

void codec_kernel_arguments_reply(struct codec *c, CUfunction function, void *slot,
                                  void *extra_slot)
{
    uint64_t list_address = codec_number(c, (uintptr_t)slot_get(slot));
    if (list_address) {
        const uint32_t *sizes;
        size_t count = argument_count(c, function, &sizes);
        if (codec_decodes(c)) {
            slot_set(slot, codec_stand_in(c, list_address, count * sizeof(void *)));
        }
        void **values = slot_get(slot);
        for (size_t i = 0; values && i < count; i++) {
            void *value = values[i];
            codec_returned(c, (void *)&value, codec_number(c, sizes ? sizes[i] : 0));
            /* Another thread may be reading the list. */
            if (values[i] != value) {
                values[i] = value;
            }
        }
    }
    return_extra(c, extra_slot);
}

void codec_layout_reply(struct codec *c, const uint32_t *count, const uint32_t **sizes)
{
    if (count && sizes) {
        codec_returned(c, (void *)sizes, *count * sizeof(**sizes));
    }
}

/* Within its limit, a grid's extent only matters in that a cluster's must divide it. */
void codec_grid_extent(struct codec *c, unsigned int *extent, unsigned int limit)
{
    if (c->mode != CODEC_KEY) {
        codec_value(c, extent, sizeof(*extent));
        return;
    }
    uint64_t divisors = 0;
    if (*extent > 0 && *extent <= limit) {
        for (unsigned int cluster = 1; cluster <= MAX_CLUSTER_BLOCKS; cluster++) {
            divisors |= (uint64_t)(*extent % cluster == 0) << cluster;
        }
    }
    codec_number(c, divisors);
}

bool codec_attribute_holds_event(CUlaunchAttributeID id)
{
    return id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT ||
           id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT;
}

size_t codec_attribute_size(const CUlaunchAttribute *attribute)
{
    switch (attribute->id) {
    case CU_LAUNCH_ATTRIBUTE_IGNORE:
        return 0;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION:
        return sizeof(attribute->value.clusterDim);
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
        return sizeof(attribute->value.memSyncDomainMap);
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
        return sizeof(int);
    default:
        return sizeof(attribute->value);
    }
}

static void launch_config_key(struct codec *c, CUlaunchConfig *config)
{
    bool is_cooperative = false;
    codec_number(c, config->numAttrs);
    for (size_t i = 0; config->attrs && i < config->numAttrs; i++) {
        CUlaunchAttribute *attribute = &config->attrs[i];
        codec_number(c, attribute->id);
        codec_value(c, &attribute->value, codec_attribute_size(attribute));
        /* A query may be about a cluster that is wider than any that could be launched. */
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION &&
            attribute->value.clusterDim.x > MAX_CLUSTER_BLOCKS) {
            codec_number(c, config->gridDimX % attribute->value.clusterDim.x);
        }
        is_cooperative |=
            attribute->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && attribute->value.cooperative;
        /* The call must be awaited: the first has an output, and an event may be gone. */
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE ||
            codec_attribute_holds_event(attribute->id)) {
            codec_add_output(c, attribute, 0);
        }
    }
    codec_grid_extent(c, &config->gridDimX, MAX_GRID_X);
    codec_grid_extent(c, &config->gridDimY, MAX_GRID_Y_Z);
    codec_grid_extent(c, &config->gridDimZ, MAX_GRID_Y_Z);
    /* All blocks of a cooperative launch must fit the GPU at once. */
    size_t first = is_cooperative ? 0 : offsetof(CUlaunchConfig, blockDimX);
    codec_value(c, (char *)config + first,
                offsetof(CUlaunchConfig, sharedMemBytes) + sizeof(config->sharedMemBytes) - first);
    codec_number(c, (uintptr_t)config->hStream);
}

void codec_launch_config(struct codec *c, void *slot)
{
    if (c->mode == CODEC_KEY && slot_get(slot)) {
        launch_config_key(c, slot_get(slot));
        return;
    }
    CUlaunchConfig *config = codec_array(c, slot, 1, sizeof(*config), CODEC_IN);
    if (!config) {
        return;
    }
    CUlaunchAttribute *attributes =
        codec_array(c, (void *)&config->attrs, config->numAttrs, sizeof(*attributes), CODEC_IN);
    for (size_t i = 0; attributes && i < config->numAttrs; i++) {
        c->has_hidden_event |= codec_attribute_holds_event(attributes[i].id);
        if (attributes[i].id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE) {
            CUgraphDeviceNode *node = &attributes[i].value.deviceUpdatableKernelNode.devNode;
            codec_add_output(c, (void *)node, sizeof(CUgraphDeviceNode));
        }
    }
}

void codec_launch_list(struct codec *c, void *slot, size_t count)
{
    CUDA_LAUNCH_PARAMS *launches = codec_array(c, slot, count, sizeof(*launches), CODEC_IN);
    for (size_t i = 0; launches && i < count; i++) {
        visit_list(c, launches[i].function, (void *)&launches[i].kernelParams);
    }
}
