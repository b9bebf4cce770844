/* Values whose size depends on another argument, or on their own content. */
#include "forwarder/codec/families.h"

size_t codec_pointer_attribute_size(CUpointer_attribute attribute)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
        return sizeof(CUDA_POINTER_ATTRIBUTE_P2P_TOKENS);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return sizeof(uint64_t);
    default:
        return sizeof(int);
    }
}

size_t codec_pool_attribute_size(CUmemPool_attribute attribute)
{
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
    case CU_MEMPOOL_ATTR_MAX_POOL_SIZE:
        return sizeof(cuuint64_t);
    default:
        return sizeof(int);
    }
}

void codec_pointer_attributes(struct codec *c, void *slot, const CUpointer_attribute *attributes,
                              size_t count)
{
    /* The answer does not depend on where the program wants it. */
    void **values =
        codec_array(c, slot, c->mode == CODEC_KEY ? 0 : count, sizeof(*values), CODEC_IN);
    for (size_t i = 0; values && i < count; i++) {
        size_t size = attributes ? codec_pointer_attribute_size(attributes[i]) : 0;
        codec_array(c, (void *)&values[i], size, 1, CODEC_IN_OUT);
    }
}

void codec_range_attributes(struct codec *c, void *slot, const size_t *sizes, size_t count)
{
    void **values = codec_array(c, slot, count, sizeof(*values), CODEC_IN);
    for (size_t i = 0; values && i < count; i++) {
        codec_array(c, (void *)&values[i], sizes ? sizes[i] : 0, 1, CODEC_IN_OUT);
    }
}

void codec_shareable_handle(struct codec *c, void *slot)
{
    codec_array(c, slot, 1, SHAREABLE_HANDLE_BYTES, CODEC_IN_OUT);
}

void codec_context_parameters(struct codec *c, void *slot)
{
    CUctxCreateParams *parameters = codec_array(c, slot, 1, sizeof(*parameters), CODEC_IN);
    if (!parameters) {
        return;
    }
    int count = parameters->numExecAffinityParams;
    codec_array(c, (void *)&parameters->execAffinityParams, count > 0 ? (size_t)count : 0,
                sizeof(CUexecAffinityParam), CODEC_IN);
    if (parameters->cigParams) {
        codec_unsupported(c, "graphics interop needs the GPU on this machine");
    }
}

/* The caller's version of such a structure may be older or newer than the header's. Its first
 * member holds a version number in the top byte, and the size below it. */
void codec_nvml_structure(struct codec *c, void *slot, size_t declared_size)
{
    const unsigned int *version = codec_decodes(c) ? NULL : slot_get(slot);
    size_t size = declared_size;
    if (version && *version >> 24 != 0) {
        size = larger(*version & 0xffffff, sizeof(*version));
    }
    codec_array(c, slot, codec_number(c, size), 1, CODEC_IN_OUT);
}
