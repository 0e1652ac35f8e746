#include "input/refusal_sites.h"

#include "analysis/owners.h"
#include "trace/summary.h"

#include <stdlib.h>

#define MAX_HOLDERS 100 /* as in a dump */

struct pass {
    const struct gp_reader *reader;
    const struct gp_event *refusal;
    struct gp_owners owners;
    struct gp_summary summary;
    bool is_done;
};

static bool take(void *context, const struct gp_event *event)
{
    struct pass *pass = context;
    if (pass->is_done || event->device != pass->refusal->device)
        return true;

    const struct gp_owner *owner = gp_owner_of(&pass->owners, pass->reader, event->stack);
    pass->is_done = event->op == GP_OP_REFUSAL && event->seq == pass->refusal->seq;
    return owner && gp_summary_feed(&pass->summary, event, owner);
}

static json_t *owner_json(const struct gp_owner *owner)
{
    json_t *stack = json_array();

    for (size_t i = 0; i < owner->depth; i++)
        json_array_append_new(stack, cli_json_string(owner->frames[i]));
    return json_pack("{s:o, s:o, s:o}", "name", cli_json_string(owner->site), "calls",
                     cli_json_string(GP_CALLS(owner, 1)), "stack", stack);
}

/* Also frees the rows. */
static json_t *sites_json(struct gp_sites sites, const char *bytes_key)
{
    json_t *list = json_array();

    cli_check_memory(!sites.failed);
    for (size_t i = 0; i < gp_min(sites.count, MAX_HOLDERS) && sites.rows[i].amount.bytes; i++) {
        const struct gp_site *site = &sites.rows[i];
        json_t *row = json_pack("{s:o, s:o}", bytes_key, cli_json_size(site->amount.bytes),
                                "blocks", cli_json_size(site->amount.blocks));
        json_object_update_new(row, owner_json(site->owner));
        json_array_append_new(list, row);
    }
    free(sites.rows);
    return list;
}

static json_t *summary_json(const struct gp_summary *summary, const struct gp_reader *reader)
{
    bool hides_tensors = *gp_json_text(reader->header, "cache") && !summary->has_segments;

    return json_pack("{s:o, s:o, s:o}", "asked_by", owner_json(summary->refused), "holders",
                     sites_json(gp_summary_holders(summary, GP_AT_REFUSAL), "bytes"), "growing",
                     hides_tensors ? json_null()
                                   : sites_json(gp_summary_growing(summary, false), "growth"));
}

static json_t *from_trace(struct gp_reader *reader, const struct gp_refusal *refusal)
{
    struct pass pass = {reader, .refusal = &refusal->event};
    json_t *found = NULL;

    if (cli_stream_again(reader, take, &pass))
        found = pass.is_done ? summary_json(&pass.summary, reader) : json_object();
    gp_summary_destroy(&pass.summary);
    gp_owners_destroy(&pass.owners);
    return found;
}

static json_t *from_dump(const json_t *dump, int number)
{
    json_t *device;
    size_t i;

    json_array_foreach (json_object_get(dump, "devices"), i, device) {
        json_t *sites = json_object_get(device, "sites");
        json_t *asked_by = json_object_get(sites, "refused");
        json_t *holders = json_object_get(sites, "at_refusal");
        if (gp_json_size(device, "device", 0) == (uint64_t)number && json_is_object(asked_by) &&
            json_is_array(holders))
            return json_pack("{s:O, s:O, s:O?}", "asked_by", asked_by, "holders", holders,
                             "growing", json_object_get(sites, "growing"));
    }
    return json_object();
}

json_t *cli_refusal_sites(struct gp_reader *reader, const struct gp_refusal *refusal)
{
    /* With trace_stacks alone, the holders would leave out the framework's whole cache. */
    bool hides_holders =
        reader->has_pool && refusal->oom_state.has_tensors && !reader->flags.track_tensors;

    if (reader->is_dump)
        return from_dump(reader->header, refusal->event.device);
    return refusal->event.stack && !hides_holders ? from_trace(reader, refusal) : json_object();
}
