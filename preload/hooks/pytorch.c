/*
 * PyTorch's caching allocator reports each tensor to the profiler, whether or not that is on, by a
 * call from libc10_cuda to libc10. A release that changes a signature changes the mangled name too,
 * so the hook then goes unused, and is never called wrongly.
 */
#include "process/pytorch.h"
#include "hooks/tensor.h"
#include "process/interposed.h"
#include "process/pytorch_settings.h"
#include "process/state.h"
#include "tracing/stack.h"

#define REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define REPORT_OOM   "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"

#define DEVICE_TYPE_CUDA 1

typedef void usage_function(void *addr, int64_t size, size_t allocated, size_t reserved,
                            struct gp_c10_device device);
typedef void oom_function(int64_t size, size_t allocated, size_t reserved,
                          struct gp_c10_device device);

usage_function gp_pytorch_report_usage __asm__(REPORT_USAGE);
oom_function gp_pytorch_report_oom __asm__(REPORT_OOM);

/* By PyTorch's own number for it, which is 0 for the default stream. */
static uint64_t current_stream(struct gp_c10_device device, const void *caller)
{
    static struct gp_interposed hook = {.symbol = GP_C10_CURRENT_STREAM};
    struct gp_c10_stream (*get)(int8_t device) = gp_interposed_find(&hook, caller);
    return get ? get(device.index).id : 0;
}

/* A free has a negative size. */
void gp_pytorch_report_usage(void *addr, int64_t size, size_t allocated, size_t reserved,
                             struct gp_c10_device device)
{
    static struct gp_interposed hook = {.symbol = REPORT_USAGE};
    const void *caller = __builtin_return_address(0);
    usage_function *forward = gp_interposed_find(&hook, caller);

    if (GP_UNLIKELY(gp_thread_has_allocated) && device.type == DEVICE_TYPE_CUDA && size > 0 &&
        gp_shim_flags->compact && device.index < GP_MAX_DEVICES)
        gp_pytorch_settings_follow_growth(device.index);
    if (device.type == DEVICE_TYPE_CUDA && size > 0)
        gp_tensor_made(
            (struct gp_tensor){device.index, (uintptr_t)addr, size,
                               gp_tensor_needs_stream() ? current_stream(device, caller) : 0});
    else if (device.type == DEVICE_TYPE_CUDA)
        gp_tensor_freed((struct gp_tensor){device.index, (uintptr_t)addr, .size = -(uint64_t)size});
    if (forward)
        forward(addr, size, allocated, reserved, device);
}

/* It comes after the cache has been flushed in vain, just before the exception. */
void gp_pytorch_report_oom(int64_t size, size_t allocated, size_t reserved,
                           struct gp_c10_device device)
{
    static struct gp_interposed hook = {.symbol = REPORT_OOM};
    oom_function *forward = gp_interposed_find(&hook, __builtin_return_address(0));

    if (device.type == DEVICE_TYPE_CUDA)
        gp_tensor_refused(device.index, size);
    if (forward)
        forward(size, allocated, reserved, device);
}
