/* Arrays, which are plain rows here, and the linear copies that take them. */
#include "copies.h"

static size_t bytes_in(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    default:
        return 4;
    }
}

CUresult cuArray3DCreate(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    TRY(check_context());
    REQUIRE(shape->Width > 0 && shape->NumChannels > 0, INVALID_VALUE);
    REQUIRE(shape->Flags == 0, NOT_SUPPORTED);
    size_t element_bytes = bytes_in(shape->Format) * shape->NumChannels;
    struct CUarray_st made = {
        element_bytes, shape->Width * element_bytes, shape->Height ?: 1, shape->Depth ?: 1, NULL,
        *shape};
    made.bytes = calloc(made.row_bytes, made.height * made.depth);
    REQUIRE(made.bytes, OUT_OF_MEMORY);
    *array = duplicate(&made, sizeof(made));
    return CUDA_SUCCESS;
}

CUresult cuArray3DGetDescriptor(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray array)
{
    REQUIRE(array, INVALID_HANDLE);
    *shape = array->shape;
    return CUDA_SUCCESS;
}

CUresult cuArrayDestroy(CUarray array)
{
    REQUIRE(array, INVALID_HANDLE);
    TRY(finish_context(current_context()));
    free(array->bytes);
    free(array);
    return CUDA_SUCCESS;
}

CUresult array_side(struct side *side, const struct box *box, CUarray array, size_t x_bytes,
                    size_t y, size_t z)
{
    REQUIRE(array, INVALID_HANDLE);
    REQUIRE(x_bytes + box->width <= array->row_bytes && y + box->height <= array->height &&
                z + box->depth <= array->depth,
            INVALID_VALUE);
    char *start = array->bytes + (z * array->height + y) * array->row_bytes + x_bytes;
    *side = (struct side){(uintptr_t)start, array->row_bytes, array->row_bytes * array->height,
                          CU_MEMORYTYPE_ARRAY};
    return CUDA_SUCCESS;
}

static CUresult copy_with_host(CUarray array, size_t offset, const void *host, size_t size,
                               bool goes_to_array, enum manner manner, CUstream stream)
{
    struct side on_host = {(uintptr_t)host, .type = CU_MEMORYTYPE_HOST};
    struct box box = linear_box(on_host, on_host, size);
    if (size > 0) {
        TRY(array_side(goes_to_array ? &box.to : &box.from, &box, array, offset, 0, 0));
    }
    return copy_box(box, manner, stream);
}

CUresult cuMemcpyHtoA(CUarray to, size_t offset, const void *from, size_t size)
{
    return copy_with_host(to, offset, from, size, true, SYNCHRONOUS, NULL);
}

CUresult cuMemcpyHtoAAsync(CUarray to, size_t offset, const void *from, size_t size,
                           CUstream stream)
{
    return copy_with_host(to, offset, from, size, true, ASYNCHRONOUS, stream);
}

CUresult cuMemcpyAtoH(void *to, CUarray from, size_t offset, size_t size)
{
    return copy_with_host(from, offset, to, size, false, SYNCHRONOUS, NULL);
}

CUresult cuMemcpyAtoHAsync(void *to, CUarray from, size_t offset, size_t size, CUstream stream)
{
    return copy_with_host(from, offset, to, size, false, ASYNCHRONOUS, stream);
}

/* They are only numbers here. A real driver's depend on timing, for which the variable stands. */
static bool has_texture[1 << 13];

CUresult cuTexObjectCreate(CUtexObject *texture, const CUDA_RESOURCE_DESC *resource,
                           const CUDA_TEXTURE_DESC *reading, const CUDA_RESOURCE_VIEW_DESC *view)
{
    (void)resource, (void)reading, (void)view;
    TRY(check_context());
    size_t number = (size_t)atoi(getenv("TEST_FIRST_TEXTURE") ?: "1");
    while (number < sizeof(has_texture) && has_texture[number]) {
        number++;
    }
    REQUIRE(number < sizeof(has_texture), OUT_OF_MEMORY);
    has_texture[ *texture = number] = true;
    return CUDA_SUCCESS;
}

CUresult cuTexObjectDestroy(CUtexObject texture)
{
    REQUIRE(texture < sizeof(has_texture) && has_texture[texture], INVALID_VALUE);
    has_texture[texture] = false;
    return CUDA_SUCCESS;
}
