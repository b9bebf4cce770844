/* The hand-written visitors that api/visitors.py names. Those that end in _reply run only after
 * a call that succeeded. */
#ifndef CUPATCH_FAMILIES_H
#define CUPATCH_FAMILIES_H

#include "forwarder/codec/codec.h"

/* codec_copies.c. A copy's source must be visited before its destination. */
void codec_host_memory(struct codec *c, void *slot, size_t size, enum codec_direction direction);
void codec_device_operand(struct codec *c, CUdeviceptr address, enum codec_direction direction);
void codec_copy_2d(struct codec *c, void *slot);
void codec_copy_3d(struct codec *c, void *slot);
void codec_copy_3d_peer(struct codec *c, void *slot);
void codec_copy_node(struct codec *c, void *slot);
void codec_copy_node_members(struct codec *c, CUDA_MEMCPY3D *copy);
struct batch_attributes {
    const CUmemcpyAttributes *list;
    const size_t *first_copies;
    size_t count;
};
void codec_begin_batched_copy(struct codec *c, const CUmemcpyAttributes *attributes,
                              CUdeviceptr destination);
void codec_copy_batch(struct codec *c, void *sources_slot, void *destinations_slot,
                      const size_t *sizes, size_t count, struct batch_attributes attributes);
void codec_copy_3d_batch(struct codec *c, void *slot, size_t count);

/* codec_launches.c. `extra_slot` may be NULL. */
void codec_kernel_arguments(struct codec *c, CUfunction function, void *slot, void *extra_slot);
void codec_kernel_arguments_reply(struct codec *c, CUfunction function, void *slot,
                                  void *extra_slot);
enum { MAX_GRID_X = INT32_MAX, MAX_GRID_Y_Z = UINT16_MAX };
void codec_grid_extent(struct codec *c, unsigned int *extent, unsigned int limit);
bool codec_attribute_holds_event(CUlaunchAttributeID id);
/* Of its value. The rest of the union is left unset, and would make each launch look new. */
size_t codec_attribute_size(const CUlaunchAttribute *attribute);
void codec_launch_config(struct codec *c, void *slot);
void codec_launch_list(struct codec *c, void *slot, size_t count);
void codec_layout_reply(struct codec *c, const uint32_t *count, const uint32_t **sizes);

/* codec_graphs.c */
void codec_kernel_node_v1(struct codec *c, void *slot);
void codec_kernel_node(struct codec *c, void *slot);
void codec_host_node(struct codec *c, void *slot);
void codec_batch_node(struct codec *c, void *slot);
void codec_alloc_node(struct codec *c, void *slot);
void codec_any_node(struct codec *c, void *slot);
void codec_kernel_node_v1_reply(struct codec *c, CUDA_KERNEL_NODE_PARAMS_v1 *node);
void codec_kernel_node_reply(struct codec *c, CUDA_KERNEL_NODE_PARAMS *node);
void codec_host_node_reply(struct codec *c, CUDA_HOST_NODE_PARAMS *node);
void codec_batch_node_reply(struct codec *c, CUDA_BATCH_MEM_OP_NODE_PARAMS *node);
void codec_alloc_node_reply(struct codec *c, CUDA_MEM_ALLOC_NODE_PARAMS *node);
void codec_any_node_reply(struct codec *c, CUgraphNodeParams *node);
void codec_added_node_reply(struct codec *c, CUgraphNodeParams *node);
void codec_dependency_count(struct codec *c, size_t **count, bool has_list);
void codec_node_attribute(struct codec *c, void *slot, CUkernelNodeAttrID attribute);
void codec_dependencies_reply(struct codec *c, const CUstreamCaptureStatus *status,
                              const CUgraphNode **nodes, const CUgraphEdgeData **edges,
                              const size_t *count);

/* codec_images.c */
size_t codec_image_size(struct codec *c, const char *image);
void codec_image(struct codec *c, void *slot);
void codec_lasting_image(struct codec *c, void *slot);
void codec_link_input(struct codec *c, void *slot, size_t size);
void codec_input_file(struct codec *c, void *slot);
void codec_output_file(struct codec *c, void *slot);
/* `failure` is what the driver returns if the file cannot be written. */
void codec_output_file_reply(struct codec *c, const char *path, CUresult failure);

/* codec_jit.c */
void codec_jit_options(struct codec *c, unsigned int count, void *options_slot, void *values_slot);
/* Before the image that the options are for. */
void codec_note_jit_target(struct codec *c, unsigned int count, const CUjit_option *options);
void codec_library_options(struct codec *c, unsigned int *count, void *options_slot,
                           void *values_slot, bool is_from_memory);
void codec_link_logs(struct codec *c, CUlinkState state);
void codec_link_create_reply(struct codec *c, const CUlinkState *state);
void codec_link_complete_reply(struct codec *c, CUlinkState state, void **cubin,
                               const size_t *size);
void codec_link_destroy_reply(struct codec *c, CUlinkState state);

/* codec_attributes.c */
size_t codec_pointer_attribute_size(CUpointer_attribute attribute);
size_t codec_pool_attribute_size(CUmemPool_attribute attribute);
void codec_pointer_attributes(struct codec *c, void *slot, const CUpointer_attribute *attributes,
                              size_t count);
void codec_range_attributes(struct codec *c, void *slot, const size_t *sizes, size_t count);
void codec_shareable_handle(struct codec *c, void *slot);
void codec_context_parameters(struct codec *c, void *slot);
void codec_nvml_structure(struct codec *c, void *slot, size_t declared_size);

#endif
