/* Arrays and mipmaps. The runtime's handles are the driver's. */
#include "runtime.h"

struct cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                                   enum cudaChannelFormatKind kind)
{
    return (struct cudaChannelFormatDesc){x, y, z, w, kind};
}

/* Only an element's size matters here. One that is not valid gets no channels. */
static CUDA_ARRAY3D_DESCRIPTOR shape_of(const struct cudaChannelFormatDesc *element,
                                        struct cudaExtent extent, unsigned flags)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {extent.width, extent.height, extent.depth, .Flags = flags};

    if (element && (element->x == 8 || element->x == 16 || element->x == 32)) {
        shape.Format = CU_AD_FORMAT_UNSIGNED_INT8 + element->x / 16;
        shape.NumChannels = (element->x + element->y + element->z + element->w) / element->x;
    }
    return shape;
}

cudaError_t cudaMalloc3DArray(cudaArray_t *out, const struct cudaChannelFormatDesc *element,
                              struct cudaExtent extent, unsigned flags)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(element, extent, flags);
    return SIM_RUN(sim_legacy.cuArray3DCreate((CUarray *)out, &shape));
}

cudaError_t cudaMallocArray(cudaArray_t *out, const struct cudaChannelFormatDesc *element,
                            size_t width, size_t height, unsigned flags)
{
    return cudaMalloc3DArray(out, element, (struct cudaExtent){width, height, 0}, flags);
}

cudaError_t cudaMallocMipmappedArray(cudaMipmappedArray_t *out,
                                     const struct cudaChannelFormatDesc *element,
                                     struct cudaExtent extent, unsigned levels, unsigned flags)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(element, extent, flags);
    return SIM_RUN(sim_legacy.cuMipmappedArrayCreate((CUmipmappedArray *)out, &shape, levels));
}

cudaError_t cudaFreeArray(cudaArray_t array)
{
    return SIM_RUN(array ? sim_legacy.cuArrayDestroy((CUarray)array) : CUDA_SUCCESS);
}

cudaError_t cudaFreeMipmappedArray(cudaMipmappedArray_t array)
{
    return SIM_RUN(array ? sim_legacy.cuMipmappedArrayDestroy((CUmipmappedArray)array)
                         : CUDA_SUCCESS);
}
