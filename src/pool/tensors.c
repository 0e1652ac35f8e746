#include "pool/tensors.h"

void gp_tensors_report_peak(struct gp_ledger *ledger)
{
    if (!gp_tensors_have_new_peak(ledger))
        return;
    ledger->tensors.reported_peak = ledger->tensors.peak;
    GP_LEDGER_REPORT(ledger, .op = GP_OP_TENSOR_PEAK, .size = ledger->tensors.reported_peak);
}

void gp_tensors_note_recovery(struct gp_ledger *ledger)
{
    ledger->tensors.follows_refusal = false;
    if (gp_ledger_unrecovered(ledger) == 0)
        return;
    ledger->refusals_in_a_row = 0;
    GP_LEDGER_REPORT(ledger, .op = GP_OP_RECOVERED);
}

void gp_tensors_mark_segment(struct gp_pool *pool, struct gp_block *block)
{
    if (block->is_segment)
        return;
    block->is_segment = true;
    pool->ledger->tensors.segments += block->requested;
    GP_REPORT(pool, .op = GP_OP_SEGMENT, .addr = block->span.addr, .size = block->requested);
}

void gp_tensors_mark_direct_segment(struct gp_ledger *ledger, struct gp_direct *block)
{
    if (block->is_segment)
        return;
    block->is_segment = true;
    ledger->tensors.segments += block->size;
    GP_LEDGER_REPORT(ledger, .op = GP_OP_SEGMENT, .direct = block->route, .addr = block->id,
                     .size = block->size);
}
