/* Pitched and managed memory, and arrays: the driver serves them, and the ledger counts them. */
#include "alloc/direct.h"
#include "driver/driver.h"

#define PITCH_UNIT 512

/* These flags' arrays have no memory of their own; it is mapped in from cuMemCreate's. */
#define UNBACKED (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)

static uint64_t times(uint64_t a, uint64_t b)
{
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? GP_SIZE_MAX : gp_min(product, GP_SIZE_MAX);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                            unsigned element_size)
{
    uint64_t size = times(gp_round_up(gp_min(width, GP_SIZE_MAX), PITCH_UNIT), height);
    struct gp_claim claim =
        gp_claim_here(GP_PITCHED, GP_API_MEM_ALLOC_PITCH, out && pitch ? size : 0);
    while (gp_claim_attempt(&claim))
        claim.result = gp_driver()->cuMemAllocPitch_v2(out, pitch, width, height, element_size);
    return gp_claim_settle(&claim, claim.result || !out ? 0 : *out);
}

CUresult cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags)
{
    struct gp_claim claim = gp_claim_here(GP_MANAGED, GP_API_MEM_ALLOC_MANAGED, out ? size : 0);
    while (gp_claim_attempt(&claim))
        claim.result = gp_driver()->cuMemAllocManaged(out, size, flags);
    return gp_claim_settle(&claim, claim.result || !out ? 0 : *out);
}

static uint64_t bits_per_element(CUarray_format format, unsigned channels)
{
    switch (format) {
    case CU_AD_FORMAT_BC1_UNORM ... CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM ... CU_AD_FORMAT_BC4_SNORM:
        return 4;
    case CU_AD_FORMAT_BC2_UNORM ... CU_AD_FORMAT_BC3_UNORM_SRGB:
    case CU_AD_FORMAT_BC5_UNORM ... CU_AD_FORMAT_BC7_UNORM_SRGB:
        return 8;
    case CU_AD_FORMAT_NV12:
        return 12;
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case CU_AD_FORMAT_UNORM_INT8X1 ... CU_AD_FORMAT_UNORM_INT8X4:
    case CU_AD_FORMAT_SNORM_INT8X1 ... CU_AD_FORMAT_SNORM_INT8X4:
        return times(8, channels);
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return times(32, channels);
    default: /* which is also the most that a video format takes */
        return times(16, channels);
    }
}

/* The driver does not say what an array takes. This leaves out the padding of its tiles. */
static uint64_t array_size(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    if (shape->Flags & UNBACKED || shape->Width == 0)
        return 0;
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t width = shape->Width, height = gp_max(shape->Height, 1),
             depth = gp_max(shape->Depth, 1);
    uint64_t elements = times(times(width, height), depth);

    for (unsigned level = 1; level < levels && (width > 1 || height > 1 || (depth > 1 && !layered));
         level++) {
        width = gp_max(width / 2, 1);
        height = gp_max(height / 2, 1);
        depth = layered ? depth : gp_max(depth / 2, 1);
        elements += times(times(width, height), depth);
    }
    return (times(elements, bits_per_element(shape->Format, shape->NumChannels)) + 7) / 8;
}

CUresult cuArrayCreate_v2(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    CUDA_ARRAY3D_DESCRIPTOR solid = {0};
    if (out && shape)
        solid = (CUDA_ARRAY3D_DESCRIPTOR){shape->Width, shape->Height, .Format = shape->Format,
                                          .NumChannels = shape->NumChannels};

    struct gp_claim claim = gp_claim_here(GP_ARRAY, GP_API_ARRAY_CREATE, array_size(&solid, 1));
    while (gp_claim_attempt(&claim))
        claim.result = gp_driver()->cuArrayCreate_v2(out, shape);
    return gp_claim_settle(&claim, claim.result || !out ? 0 : (uintptr_t)*out);
}

CUresult cuArray3DCreate_v2(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    uint64_t size = out && shape ? array_size(shape, 1) : 0;
    struct gp_claim claim = gp_claim_here(GP_ARRAY, GP_API_ARRAY_3D_CREATE, size);
    while (gp_claim_attempt(&claim))
        claim.result = gp_driver()->cuArray3DCreate_v2(out, shape);
    return gp_claim_settle(&claim, claim.result || !out ? 0 : (uintptr_t)*out);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels)
{
    uint64_t size = out && shape ? array_size(shape, levels) : 0;
    struct gp_claim claim = gp_claim_here(GP_ARRAY, GP_API_MIPMAP_CREATE, size);
    while (gp_claim_attempt(&claim))
        claim.result = gp_driver()->cuMipmappedArrayCreate(out, shape, levels);
    return gp_claim_settle(&claim, claim.result || !out ? 0 : (uintptr_t)*out);
}

CUresult cuArrayDestroy(CUarray array)
{
    struct gp_parting parting = gp_parting_of((uintptr_t)array, true);
    return gp_parting_end(parting, (struct gp_call){.api = GP_API_ARRAY_DESTROY},
                          gp_driver()->cuArrayDestroy(array));
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    struct gp_parting parting = gp_parting_of((uintptr_t)array, true);
    return gp_parting_end(parting, (struct gp_call){.api = GP_API_MIPMAP_DESTROY},
                          gp_driver()->cuMipmappedArrayDestroy(array));
}
