#include "hooks/mem_info.h"

#include "alloc/pools.h"
#include "device/driver_pools.h"
#include "hooks/workspace_trial.h"
#include "pool/stats.h"
#include "process/fork_gate.h"
#include "process/pytorch_settings.h"
#include "process/pytorch_spill.h"
#include "startup.h"

struct bounds {
    uint64_t limit;     /* the process's own or its group's, whichever is lower */
    uint64_t allowance; /* what the rest of the group leaves of that */
};

static struct gp_group_sum sum_group(const struct gp_flags *flags, CUdevice device,
                                     const char *uuid, uint64_t capacity)
{
    struct gp_group_sum sum = {.limit = gp_flags_job_budget(flags, device, capacity)};
    struct gp_gpu *gpu = &gp_gpus[device];
    char own_uuid[GP_UUID_MAX];

    if (!uuid && gp_device_uuid(device, own_uuid) != CUDA_SUCCESS)
        return sum;
    /* A peek closes the file, which would end the membership if another thread joined meanwhile. */
    gp_fork_gate_enter(); /* before CUDA begins, a forked child may go on to use this lock */
    gp_gpu_lock(gpu);
    sum = gpu->member
              ? gp_member_sum(gpu->member, GP_UNLIMITED)
              : gp_group_peek(flags->status_dir, flags->group, uuid ? uuid : own_uuid, sum.limit);
    gp_gpu_unlock(gpu);
    gp_fork_gate_leave();
    return sum;
}

static struct bounds bounds_of(CUdevice device, const char *uuid, uint64_t capacity)
{
    const struct gp_flags *flags = gp_startup_get_flags();
    const struct gp_gpu *gpu = gp_gpu_in_use(device);
    struct gp_group_sum group = {.limit = GP_UNLIMITED};
    uint64_t own = GP_UNLIMITED;

    if (flags)
        own = gpu ? gpu->ledger.limit : gp_flags_budget(flags, device, capacity);
    if (flags && flags->group[0])
        group = sum_group(flags, device, uuid, capacity);
    gp_startup_put_flags(flags);
    return (struct bounds){gp_min(own, group.limit), gp_min(own, gp_group_allowance(group))};
}

struct gp_memory_view gp_mem_info(CUdevice device, const char *uuid, struct gp_memory_view real)
{
    if (device < 0 || device >= GP_MAX_DEVICES)
        return real;
    struct gp_gpu *gpu = gp_gpu_in_use(device);
    struct bounds bounds = bounds_of(device, uuid, real.total);
    uint64_t room = bounds.allowance, idle = 0, live = 0;

    if (gpu) {
        gp_gpu_lock(gpu);
        gp_pools_poll(gpu);
        gp_driver_pools_refresh(gpu);
        room = gp_excess(bounds.allowance, gpu->ledger.admitted);
        idle = gp_excess(gp_ledger_idle(&gpu->ledger),
                         gp_excess(gpu->ledger.admitted, bounds.allowance));
        live = gpu->ledger.usage.requested.now - gpu->ledger.direct[GP_MANAGED].live;
        gp_gpu_unlock(gpu);
    }
    uint64_t total = gp_min(bounds.limit, real.total);
    /*
     * PyTorch asserts that free and live memory together are within the total. The driver calls a
     * graph's blocks free until they are launched, and its count was taken before our lock.
     */
    uint64_t free_bytes = gp_min(gp_min(room, real.free) + idle, gp_excess(total, live));
    return (struct gp_memory_view){total, free_bytes};
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total)
{
    size_t real_free, real_total;
    CUdevice device = -1;
    CUresult result = gp_driver()->cuMemGetInfo_v2(&real_free, &real_total);
    if (result != CUDA_SUCCESS)
        return result;

    gp_workspace_trial_may_follow = true;
    if (gp_driver()->cuCtxGetDevice(&device) == CUDA_SUCCESS && device < GP_MAX_DEVICES)
        gp_pytorch_settings_note_query(device);
    struct gp_memory_view view =
        gp_mem_info(device, NULL, (struct gp_memory_view){real_total, real_free});
    if (free_bytes)
        *free_bytes = view.free;
    if (total)
        *total = view.total + gp_pytorch_spill_extra_total();
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device)
{
    CUresult result = gp_driver()->cuDeviceTotalMem_v2(total, device);
    if (result == CUDA_SUCCESS && device < GP_MAX_DEVICES)
        *total = gp_min(*total, bounds_of(device, NULL, *total).limit);
    return result;
}
