#include "hooks/tensor.h"

#include "alloc/pools.h"
#include "base/cancel.h"
#include "hooks/vmm.h"
#include "pool/tensors.h"
#include "status/dump.h"
#include "status/oom.h"
#include "tracing/stack.h"

bool gp_tensor_needs_stream(void)
{
    return gp_shim_active() && gp_shim_flags->track_tensors && gp_stacks_are_traced;
}

static void mark_pooled(struct gp_cuda_pool *pool, struct gp_block *block, void *addr)
{
    block = block ? block : gp_arena_block_around(&pool->core.arena, *(uint64_t *)addr);
    if (block && block->state == GP_BLOCK_LIVE)
        gp_tensors_mark_segment(&pool->core, block);
}

static void mark_direct(struct gp_gpu *gpu, enum gp_route route, uint64_t id)
{
    gp_gpu_lock(gpu);
    struct gp_direct *block = gp_direct_find(&gpu->ledger, route, id);
    if (block)
        gp_tensors_mark_direct_segment(&gpu->ledger, block);
    gp_gpu_unlock(gpu);
}

void gp_tensor_mark_segments(int device, uint64_t addr, uint64_t size)
{
    struct gp_gpu *gpu = gp_gpu_in_use(device);
    if (!gpu || gp_pools_visit_owner(addr, mark_pooled, &addr))
        return;

    mark_direct(gpu, GP_STREAM_ORDERED, addr);
    mark_direct(gpu, GP_MANAGED, addr);
    /* An expandable segment grows by the pages that its newest tensor needs. */
    uint64_t end = addr + size;
    for (struct gp_direct_key page; (page = gp_vmm_next_mapped(&addr, end)).gpu;)
        mark_direct(page.gpu, page.route, page.id);
}

static void note_stack(void)
{
    if (gp_stacks_wanted)
        gp_stack_noted = gp_stack_capture(false);
}

void gp_tensor_made(struct gp_tensor tensor)
{
    struct gp_gpu *gpu = gp_gpu_in_use(tensor.device);
    if (!gpu || tensor.size == 0)
        return;
    struct gp_ledger *ledger = &gpu->ledger;
    bool is_tracked = gp_shim_flags->track_tensors;
    bool has_grown = gp_thread_has_allocated, was_retry = false;

    /* A cache grows only for a tensor that it cannot serve, on the thread that asked. */
    if (GP_UNLIKELY(has_grown)) {
        gp_thread_has_allocated = false;
        gp_tensor_mark_segments(tensor.device, tensor.addr, tensor.size);
    }
    if (!is_tracked && !GP_UNLIKELY(ledger->tensors.follows_refusal)) {
        gp_tensors_add(ledger, tensor.size);
        return;
    }
    if (is_tracked)
        note_stack();
    gp_gpu_lock(gpu);
    if (ledger->tensors.follows_refusal) {
        was_retry = has_grown && gp_oom_was_retry(gpu, tensor.size);
        gp_tensors_note_recovery(ledger);
    }
    gp_tensors_add(ledger, tensor.size);
    if (is_tracked)
        GP_LEDGER_REPORT(ledger, .op = GP_OP_TENSOR_ALLOC, .addr = tensor.addr, .size = tensor.size,
                         .stream = tensor.stream);
    gp_gpu_unlock(gpu);
    if (was_retry)
        gp_dump_at_recovery(gpu);
}

void gp_tensor_freed(struct gp_tensor tensor)
{
    struct gp_gpu *gpu = gp_gpu_in_use(tensor.device);
    if (!gpu || tensor.size == 0)
        return;
    struct gp_ledger *ledger = &gpu->ledger;
    bool is_tracked = gp_shim_flags->track_tensors;

    if (!is_tracked && !GP_UNLIKELY(ledger->watch && gp_tensors_have_new_peak(ledger))) {
        gp_tensors_subtract(ledger, tensor.size);
        return;
    }
    gp_gpu_lock(gpu);
    gp_tensors_report_peak(ledger);
    gp_tensors_subtract(ledger, tensor.size);
    if (is_tracked)
        GP_LEDGER_REPORT(ledger, .op = GP_OP_TENSOR_FREE, .addr = tensor.addr, .size = tensor.size);
    gp_gpu_unlock(gpu);
}

void gp_tensor_refused(int device, uint64_t size)
{
    struct gp_gpu *gpu = gp_gpu_in_use(device);
    if (!gpu)
        return;

    GP_CANCEL_GUARD();
    note_stack();
    gp_gpu_lock(gpu);
    gp_oom_record_tensor(gpu, size);
    gp_gpu_unlock(gpu);
    gp_dump_at_refusal(gpu);
}
