#include "pool/ledger.h"

#include "pool/direct.h"

void gp_ledger_open(struct gp_ledger *ledger, int device, uint64_t capacity, uint64_t limit,
                    gp_event_watcher *watch)
{
    *ledger = (struct gp_ledger){
        .device = device,
        .capacity = capacity,
        .limit = limit,
        .watch = watch,
        .direct_records.record_size = sizeof(struct gp_direct),
    };
    GP_LEDGER_REPORT(ledger, .op = GP_OP_DEVICE_OPEN, .size = capacity);
}

void gp_ledger_close(struct gp_ledger *ledger)
{
    for (int route = 0; route < GP_ROUTES; route++)
        gp_map_destroy(&ledger->direct[route].blocks);
    gp_slab_destroy(&ledger->direct_records);
}

void gp_ledger_report_spill(const struct gp_ledger *ledger, struct gp_event event)
{
    event.device = ledger->device;
    if (ledger->watch_spills)
        ledger->watch_spills(&event);
    if (ledger->watch)
        ledger->watch(&event);
}
