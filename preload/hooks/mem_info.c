#include "hooks/mem_info.h"

#include "alloc/pools.h"
#include "device/driver_pools.h"
#include "hooks/workspace_trial.h"
#include "pool/stats.h"
#include "process/pytorch_settings.h"
#include "startup.h"

struct gp_memory_view gp_mem_info(CUdevice device, struct gp_memory_view real)
{
    if (device < 0 || device >= GP_MAX_DEVICES)
        return real;
    struct gp_gpu *gpu = gp_gpu_in_use(device);
    uint64_t budget = gpu ? gpu->ledger.limit : gp_startup_budget(device, real.total);
    uint64_t room = budget, idle = 0, live = 0;

    if (gpu) {
        gp_gpu_lock(gpu);
        gp_pools_poll(gpu);
        gp_driver_pools_refresh(gpu);
        room = gp_budget_room(&gpu->ledger);
        idle = gp_excess(gp_ledger_idle(&gpu->ledger), gp_budget_overshoot(&gpu->ledger));
        live = gpu->ledger.usage.requested.now - gpu->ledger.direct[GP_MANAGED].live;
        gp_gpu_unlock(gpu);
    }
    uint64_t total = gp_min(budget, real.total);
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
        gp_mem_info(device, (struct gp_memory_view){real_total, real_free});
    if (free_bytes)
        *free_bytes = view.free;
    if (total)
        *total = view.total;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device)
{
    CUresult result = gp_driver()->cuDeviceTotalMem_v2(total, device);
    if (result == CUDA_SUCCESS && device < GP_MAX_DEVICES)
        *total = gp_min(*total, gp_startup_budget(device, *total));
    return result;
}
