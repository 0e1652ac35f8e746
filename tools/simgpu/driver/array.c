/* Arrays and mipmaps. They take memory, but nothing can be copied into them. */
#include "sim.h"

static uint64_t channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 0;
    }
}

static uint64_t side_at(uint64_t side, unsigned level)
{
    return side >> level ? side >> level : 1;
}

static CUresult create(void **out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    if (!out || !shape || !channel_bytes(shape->Format) || shape->NumChannels - 1 > 3 ||
        shape->Width == 0 || (shape->Width | shape->Height | shape->Depth) >> 18)
        return CUDA_ERROR_INVALID_VALUE;

    unsigned deep = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP) ? 0 : 1;
    uint64_t elements = 0, longest = shape->Width | shape->Height | deep * shape->Depth;
    for (unsigned level = 0; level == 0 || (level < levels && longest >> level); level++)
        elements += side_at(shape->Width, level) * side_at(shape->Height, level) *
                    side_at(shape->Depth, deep * level);

    uint64_t size = elements * shape->NumChannels * channel_bytes(shape->Format);
    struct sim_range *range = sim_heap_take(SIM_ARRAY, sim_current()->device, size);
    if (!range)
        return CUDA_ERROR_OUT_OF_MEMORY;
    range->context = sim_current();
    *out = (void *)range->addr;
    return CUDA_SUCCESS;
}

static CUresult destroy(const void *handle)
{
    struct sim_range *range = sim_heap_overlapping((uintptr_t)handle, 1);
    return range && range->kind == SIM_ARRAY && !range->free_pending ? sim_free_after_wait(range)
                                                                     : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuArrayCreate_v2(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    if (!shape)
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_ARRAY3D_DESCRIPTOR solid = {shape->Width, shape->Height, .Format = shape->Format,
                                     .NumChannels = shape->NumChannels};
    return create((void **)out, &solid, 1);
}

CUresult cuArray3DCreate_v2(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    return create((void **)out, shape, 1);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    return create((void **)out, shape, levels);
}

CUresult cuArrayDestroy(CUarray array)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    return destroy(array);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    return destroy(array);
}
