#include "driver/array_size.h"

/* These flags' arrays have no memory of their own; it is mapped in from cuMemCreate's. */
#define UNBACKED (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)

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
        return gp_size_product(8, channels);
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return gp_size_product(32, channels);
    default: /* which is also the most that a video format takes */
        return gp_size_product(16, channels);
    }
}

uint64_t gp_array_size(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    if (shape->Flags & UNBACKED || shape->Width == 0)
        return 0;
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t width = shape->Width, height = gp_max(shape->Height, 1),
             depth = gp_max(shape->Depth, 1);
    uint64_t elements = gp_size_product(gp_size_product(width, height), depth);

    for (unsigned level = 1; level < levels && (width > 1 || height > 1 || (depth > 1 && !layered));
         level++) {
        width = gp_max(width / 2, 1);
        height = gp_max(height / 2, 1);
        depth = layered ? depth : gp_max(depth / 2, 1);
        elements += gp_size_product(gp_size_product(width, height), depth);
    }
    return (gp_size_product(elements, bits_per_element(shape->Format, shape->NumChannels)) + 7) / 8;
}
