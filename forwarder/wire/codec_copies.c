/* The host side of copies. Pageable memory travels with the call, packed; the worker has all other
 * memory at the same address. */
#include "codec_families.h"

enum carriage { BY_ADDRESS, BY_CONTENT };

static size_t span_of(const struct box *box)
{
    return ((box->depth - 1) * box->slice_pitch) + ((box->height - 1) * box->row_pitch) +
           box->width;
}

static enum carriage choose_carriage(struct codec *c, const struct box *box, bool is_null,
                                     enum codec_direction direction)
{
    if (is_null || box->width == 0 || box->height == 0 || box->depth == 0) {
        return BY_ADDRESS;
    }
    enum memory_place place = c->side->place_of((uintptr_t)box->start);
    if (direction == CODEC_IN) {
        c->source_is_host = place != PLACE_DEVICE;
    } else {
        c->copies_host_to_host |= c->source_is_host && place != PLACE_DEVICE;
    }
    if (place == PLACE_HOST && direction == CODEC_IN && c->mode == CODEC_ENCODE) {
        c->side->will_read((uintptr_t)box->start, span_of(box));
    }
    if (place == PLACE_HOST && direction == CODEC_OUT && c->side->will_write) {
        c->side->will_write((uintptr_t)box->start, span_of(box),
                            span_of(box) != box->width * box->height * box->depth);
    }
    if (place != PLACE_PAGEABLE) {
        return BY_ADDRESS;
    }
    if (c->mode == CODEC_KEY) {
        return BY_CONTENT;
    }
    if (!c->makes_graph_node && !(c->stream && c->side->is_capturing(c->stream))) {
        return BY_CONTENT;
    }
    /* A graph keeps the address, and copies each time that it runs. */
    CUresult result = c->side->borrow((uintptr_t)box->start, span_of(box));
    if (result != CUDA_SUCCESS) {
        codec_refuse(c, result, NULL);
    }
    return BY_ADDRESS;
}

/* After BY_CONTENT, the worker's box describes its packed copy. */
static enum carriage carry(struct codec *c, struct box *box, bool is_null,
                           enum codec_direction direction)
{
    enum carriage carriage =
        codec_decodes(c) ? BY_ADDRESS : choose_carriage(c, box, is_null, direction);
    if (codec_number(c, carriage) == BY_ADDRESS) {
        return BY_ADDRESS;
    }
    /* Otherwise the driver has staged a pageable source by the time that it returns. */
    c->must_wait_for_stream |= c->stream && (direction == CODEC_OUT || c->reads_source_late);
    if (c->mode != CODEC_KEY || direction == CODEC_OUT) {
        CODEC_DATA(c, DATA_COPY_SOURCE, codec_box(c, box, direction));
    }
    return BY_CONTENT;
}

void codec_host_memory(struct codec *c, void *slot, size_t size, enum codec_direction direction)
{
    struct box box = {slot_get(slot), size, 1, 1, size, size};
    /* Where pageable bytes came from makes no difference to the call. */
    if (carry(c, &box, box.start == NULL, direction) == BY_ADDRESS) {
        codec_value(c, (void *)&box.start, sizeof(box.start));
    }
    if (codec_decodes(c)) {
        slot_set(slot, box.start);
    }
}

/* One side of a 2D or 3D copy. A 2D copy has no `z` or `rows`. */
struct operand {
    CUmemorytype type;
    void *host_slot;
    void *device_slot;
    size_t *x;
    size_t *y;
    size_t *z;
    size_t *pitch;
    size_t *rows;
};

static void visit_operand(struct codec *c, struct operand operand, struct box box,
                          enum codec_direction direction)
{
    if (operand.type != CU_MEMORYTYPE_HOST && operand.type != CU_MEMORYTYPE_UNIFIED) {
        c->source_is_host &= direction != CODEC_IN;
        return;
    }
    void *slot = operand.type == CU_MEMORYTYPE_HOST ? operand.host_slot : operand.device_slot;
    uintptr_t base = (uintptr_t)slot_get(slot);
    box.row_pitch = *operand.pitch ? *operand.pitch : box.width;
    size_t rows = operand.rows && *operand.rows ? *operand.rows : box.height;
    box.slice_pitch = box.row_pitch * rows;
    box.start = (char *)(base + *operand.x + (*operand.y * box.row_pitch) +
                         (operand.z ? *operand.z * box.slice_pitch : 0));

    /* The driver will only see the packed form, so what it would refuse is refused here. */
    bool rows_overlap = (box.height > 1 || box.depth > 1) && box.row_pitch < box.width;
    bool slices_overlap = box.depth > 1 && rows < box.height;
    if (!codec_decodes(c) && (rows_overlap || slices_overlap)) {
        codec_refuse(c, CUDA_ERROR_INVALID_VALUE, NULL);
    }
    if (codec_ok(c) && carry(c, &box, base == 0, direction) == BY_CONTENT && codec_decodes(c)) {
        slot_set(slot, box.start);
        *operand.x = *operand.y = 0;
        *operand.pitch = box.width;
        if (operand.z) {
            *operand.z = 0;
            *operand.rows = box.height;
        }
    }
}

#define OPERAND(copy, side, z, rows)                                                               \
    ((struct operand){(copy)->side##MemoryType, (void *)&(copy)->side##Host,                       \
                      &(copy)->side##Device, &(copy)->side##XInBytes, &(copy)->side##Y, z,         \
                      &(copy)->side##Pitch, rows})

#define VISIT_3D(c, copy)                                                                          \
    do {                                                                                           \
        struct box box = {NULL, (copy)->WidthInBytes, (copy)->Height, (copy)->Depth, 0, 0};        \
        visit_operand(c, OPERAND(copy, src, &(copy)->srcZ, &(copy)->srcHeight), box, CODEC_IN);    \
        visit_operand(c, OPERAND(copy, dst, &(copy)->dstZ, &(copy)->dstHeight), box, CODEC_OUT);   \
    } while (0)

void codec_copy_2d(struct codec *c, void *slot)
{
    CUDA_MEMCPY2D *copy = codec_array(c, slot, 1, sizeof(*copy), CODEC_IN);
    if (copy) {
        struct box box = {NULL, copy->WidthInBytes, copy->Height, 1, 0, 0};
        visit_operand(c, OPERAND(copy, src, NULL, NULL), box, CODEC_IN);
        visit_operand(c, OPERAND(copy, dst, NULL, NULL), box, CODEC_OUT);
    }
}

void codec_copy_3d(struct codec *c, void *slot)
{
    CUDA_MEMCPY3D *copy = codec_array(c, slot, 1, sizeof(*copy), CODEC_IN);
    if (copy) {
        VISIT_3D(c, copy);
    }
}

void codec_copy_3d_peer(struct codec *c, void *slot)
{
    CUDA_MEMCPY3D_PEER *copy = codec_array(c, slot, 1, sizeof(*copy), CODEC_IN);
    if (copy) {
        VISIT_3D(c, copy);
    }
}

void codec_copy_node(struct codec *c, void *slot)
{
    c->makes_graph_node = true;
    codec_copy_3d(c, slot);
}

void codec_copy_node_members(struct codec *c, CUDA_MEMCPY3D *copy)
{
    c->makes_graph_node = true;
    VISIT_3D(c, copy);
}

void codec_copy_batch(struct codec *c, void *sources_slot, void *destinations_slot,
                      const size_t *sizes, size_t count)
{
    CUdeviceptr *sources = codec_array(c, sources_slot, count, sizeof(*sources), CODEC_IN);
    CUdeviceptr *destinations =
        codec_array(c, destinations_slot, count, sizeof(*sources), CODEC_IN);
    for (size_t i = 0; sources && destinations && sizes && i < count; i++) {
        codec_host_memory(c, &sources[i], sizes[i], CODEC_IN);
        codec_host_memory(c, &destinations[i], sizes[i], CODEC_OUT);
    }
}

static void visit_batch_operand(struct codec *c, const CUDA_MEMCPY3D_BATCH_OP *copy,
                                CUmemcpy3DOperand *side, enum codec_direction direction)
{
    if (side->type != CU_MEMCPY_OPERAND_TYPE_POINTER) {
        return;
    }
    size_t x = 0;
    size_t y = 0;
    size_t z = 0;
    struct operand operand = {
        CU_MEMORYTYPE_UNIFIED,    NULL, &side->op.ptr.ptr, &x, &y, &z, &side->op.ptr.rowLength,
        &side->op.ptr.layerHeight};
    if (copy->src.type == copy->dst.type) {
        struct box box = {NULL, copy->extent.width, copy->extent.height, copy->extent.depth, 0, 0};
        visit_operand(c, operand, box, direction);
    } else if (!codec_decodes(c) && c->side->place_of(side->op.ptr.ptr) == PLACE_PAGEABLE) {
        /* The extent is then in the array's elements, whose size only the driver knows. */
        codec_unsupported(c, "a batch cannot copy between an array and pageable memory; pin it");
    }
}

void codec_copy_3d_batch(struct codec *c, void *slot, size_t count)
{
    CUDA_MEMCPY3D_BATCH_OP *copies = codec_array(c, slot, count, sizeof(*copies), CODEC_IN);
    for (size_t i = 0; copies && i < count; i++) {
        visit_batch_operand(c, &copies[i], &copies[i].src, CODEC_IN);
        visit_batch_operand(c, &copies[i], &copies[i].dst, CODEC_OUT);
    }
}
