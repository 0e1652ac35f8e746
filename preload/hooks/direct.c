/* Pitched and managed memory, and arrays: the driver serves them, and the ledger counts them. */
#include "alloc/direct.h"
#include "driver/array_size.h"

#include <string.h>

#define PITCH_UNIT 512

struct pitched {
    CUdeviceptr *out;
    size_t *pitch, width, height;
    unsigned element_size;
};

static CUresult forward_pitched(const void *arguments, uint64_t *id)
{
    const struct pitched *call = arguments;
    CUresult result = gp_driver()->cuMemAllocPitch_v2(call->out, call->pitch, call->width,
                                                      call->height, call->element_size);
    *id = result == CUDA_SUCCESS && call->out ? *call->out : 0;
    return result;
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                            unsigned element_size)
{
    uint64_t size = gp_size_product(gp_round_up(gp_min(width, GP_SIZE_MAX), PITCH_UNIT), height);
    return gp_direct_alloc_in_context((struct gp_direct_request){
        .route = GP_PITCHED,
        .call.api = GP_API_MEM_ALLOC_PITCH,
        .size = out && pitch ? size : 0,
        .forward = forward_pitched,
        .arguments = &(struct pitched){out, pitch, width, height, element_size},
    });
}

struct managed {
    CUdeviceptr *out;
    size_t size;
    unsigned flags;
};

static CUresult forward_managed(const void *arguments, uint64_t *id)
{
    const struct managed *call = arguments;
    CUresult result = gp_driver()->cuMemAllocManaged(call->out, call->size, call->flags);
    *id = result == CUDA_SUCCESS && call->out ? *call->out : 0;
    return result;
}

CUresult cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags)
{
    return gp_direct_alloc_in_context((struct gp_direct_request){
        .route = GP_MANAGED,
        .call.api = GP_API_MEM_ALLOC_MANAGED,
        .size = out ? size : 0,
        .forward = forward_managed,
        .arguments = &(struct managed){out, size, flags},
    });
}

struct array {
    enum gp_api api; /* which tells the types of the next two */
    void *out;
    const void *shape;
    unsigned levels;
};

static CUresult forward_array(const void *arguments, uint64_t *id)
{
    const struct array *call = arguments;
    CUresult result;

    if (call->api == GP_API_ARRAY_CREATE)
        result = gp_driver()->cuArrayCreate_v2(call->out, call->shape);
    else if (call->api == GP_API_ARRAY_3D_CREATE)
        result = gp_driver()->cuArray3DCreate_v2(call->out, call->shape);
    else
        result = gp_driver()->cuMipmappedArrayCreate(call->out, call->shape, call->levels);
    if (result == CUDA_SUCCESS && call->out)
        memcpy(id, call->out, sizeof *id);
    return result;
}

static CUresult create_array(struct array call, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    return gp_direct_alloc_in_context((struct gp_direct_request){
        .route = GP_ARRAY,
        .call.api = call.api,
        .size = call.out && shape ? gp_array_size(shape, call.levels) : 0,
        .forward = forward_array,
        .arguments = &call,
    });
}

CUresult cuArrayCreate_v2(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    CUDA_ARRAY3D_DESCRIPTOR solid = {0};
    if (shape)
        solid = (CUDA_ARRAY3D_DESCRIPTOR){shape->Width, shape->Height, .Format = shape->Format,
                                          .NumChannels = shape->NumChannels};
    return create_array((struct array){GP_API_ARRAY_CREATE, out, shape, 1}, &solid);
}

CUresult cuArray3DCreate_v2(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    return create_array((struct array){GP_API_ARRAY_3D_CREATE, out, shape, 1}, shape);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels)
{
    return create_array((struct array){GP_API_MIPMAP_CREATE, out, shape, levels}, shape);
}

CUresult cuArrayDestroy(CUarray array)
{
    struct gp_direct_key key = gp_direct_begin_free((uintptr_t)array, true);
    return gp_direct_end_free(key, (struct gp_call){.api = GP_API_ARRAY_DESTROY},
                              gp_driver()->cuArrayDestroy(array));
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    struct gp_direct_key key = gp_direct_begin_free((uintptr_t)array, true);
    return gp_direct_end_free(key, (struct gp_call){.api = GP_API_MIPMAP_DESTROY},
                              gp_driver()->cuMipmappedArrayDestroy(array));
}
