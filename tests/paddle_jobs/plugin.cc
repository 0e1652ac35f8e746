/*
 * A custom device for Paddle whose memory comes from cudaMalloc, so that the CPU wheel runs its own
 * pool on top of the shim. It is C++ only because Paddle's header is.
 */
#include <paddle/phi/backends/device_ext.h>

#define CUDA_OUT_OF_MEMORY 2

extern "C" {
int cudaMalloc(void **out, size_t size);
int cudaFree(void *memory);
int cudaMemGetInfo(size_t *available, size_t *total);
}

static C_Status status_of(int cuda_error)
{
    return cuda_error ? C_FAILED : C_SUCCESS;
}

/* No kernel runs and no byte moves, so most calls have nothing to do. */
template <typename... Arguments> static C_Status succeed(Arguments...)
{
    return C_SUCCESS;
}

void InitPlugin(CustomRuntimeParams *params)
{
    PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
    params->device_type = const_cast<char *>("simgpu");
    params->sub_device_type = const_cast<char *>("1");

    C_DeviceInterface *calls = params->interface;
    calls->device_memory_allocate = [](C_Device, void **out, size_t size) {
        /* Only a null pointer makes Paddle release idle chunks and try again, as on a GPU. */
        *out = nullptr;
        int error = cudaMalloc(out, size);
        return error == CUDA_OUT_OF_MEMORY ? C_SUCCESS : status_of(error);
    };
    calls->device_memory_deallocate = [](C_Device, void *memory, size_t) {
        return status_of(cudaFree(memory));
    };
    calls->device_memory_stats = [](C_Device, size_t *total, size_t *available) {
        return status_of(cudaMemGetInfo(available, total));
    };
    calls->device_min_chunk_size = [](C_Device, size_t *alignment) {
        *alignment = 256; /* as on Paddle's GPUs */
        return C_SUCCESS;
    };
    calls->device_max_chunk_size = [](C_Device, size_t *largest) {
        *largest = 0; /* or use_system_allocator would give arenas, unlike on a GPU */
        return C_SUCCESS;
    };
    calls->get_device_count = [](size_t *count) {
        *count = 1;
        return C_SUCCESS;
    };
    calls->get_device_list = [](size_t *ids) {
        ids[0] = 0;
        return C_SUCCESS;
    };
    calls->get_device = [](C_Device device) {
        device->id = 0;
        return C_SUCCESS;
    };
    calls->set_device = succeed;
    calls->create_stream = succeed;
    calls->destroy_stream = succeed;
    calls->create_event = succeed;
    calls->record_event = succeed;
    calls->destroy_event = succeed;
    calls->synchronize_device = succeed;
    calls->synchronize_stream = succeed;
    calls->synchronize_event = succeed;
    calls->memory_copy_h2d = succeed;
    calls->memory_copy_d2h = succeed;
    calls->memory_copy_d2d = succeed;
}
