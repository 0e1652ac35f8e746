#include "trace/summary.h"

#include <stdlib.h>
#include <string.h>

/* What one stack holds of tensors, or of blocks. A segment passes through the second. */
struct account {
    const struct gp_owner *owner;
    struct gp_amount now;
    uint64_t allocations;
    /* Saved at the first change after each moment, so that a moment costs nothing when it comes. */
    struct {
        uint64_t epoch;
        struct gp_amount amount;
    } at[GP_NOW];
    struct gp_floors floors;
};

/* A live tensor or block. */
struct record {
    struct account *account;
    uint64_t size;
    uint32_t pool;
    bool is_tensor, is_pooled;
};

static struct gp_amount held_at(const struct gp_summary *summary, const struct account *account,
                                enum gp_moment moment)
{
    bool has_changed = moment != GP_NOW && account->at[moment].epoch == summary->epochs[moment];
    return has_changed ? account->at[moment].amount : account->now;
}

/* `sign` is 1 to add the record, and -1 to take it away. */
static void enter(struct gp_summary *summary, const struct record *record, int sign)
{
    struct account *account = record->account;
    struct gp_amount before = account->now;

    for (enum gp_moment moment = 0; moment < GP_NOW; moment++) {
        account->at[moment].amount = held_at(summary, account, moment);
        account->at[moment].epoch = summary->epochs[moment];
    }
    account->now.bytes += sign * record->size;
    account->now.blocks += sign;
    *(record->is_tensor ? &summary->tensor_bytes : &summary->block_bytes) += sign * record->size;
    gp_floors_update(&account->floors, summary->clock, before, account->now);
}

static bool is_of_tensor(const struct gp_event *event)
{
    return event->op == GP_OP_TENSOR_ALLOC || event->op == GP_OP_TENSOR_FREE;
}

static uint64_t key_of(const struct gp_event *event)
{
    return event->addr ^ gp_hash(is_of_tensor(event) ? GP_ROUTES : event->direct);
}

/* Returns the account that it was in, or NULL if there is no such record. */
static struct account *remove_record(struct gp_summary *summary, uint64_t key)
{
    struct record *record = gp_map_remove(&summary->live, key);
    if (!record)
        return NULL;

    struct account *account = record->account;
    enter(summary, record, -1);
    gp_slab_give(&summary->records, record);
    return account;
}

static void note_peak(struct gp_summary *summary, bool is_tensor)
{
    if (is_tensor && !summary->has_tensors)
        summary->peak = 0;
    summary->has_tensors |= is_tensor;

    uint64_t level = summary->has_tensors ? summary->tensor_bytes : summary->block_bytes;
    summary->epochs[GP_AT_PEAK] += level > summary->peak;
    summary->peak = gp_max(summary->peak, level);
}

static bool add_record(struct gp_summary *summary, const struct gp_event *event,
                       const struct gp_owner *owner)
{
    bool is_tensor = is_of_tensor(event);
    struct account *account =
        gp_map_get_or_create(&summary->by_owner, (uintptr_t)owner + is_tensor, sizeof *account);

    if (account)
        account->owner = owner;
    summary->records.record_size = sizeof(struct record);
    if (!account || !gp_slab_reserve(&summary->records, 1) || !gp_map_reserve(&summary->live))
        return false;
    remove_record(summary, key_of(event)); /* a tensor that went with its context is never freed */

    struct record *record = gp_slab_take(&summary->records);
    *record =
        (struct record){account, event->size, event->pool, is_tensor, !is_tensor && !event->direct};
    gp_map_add(&summary->live, key_of(event), record);
    account->allocations++;
    enter(summary, record, 1);
    note_peak(summary, is_tensor);
    summary->epochs[GP_AT_LAST_ALLOCATION]++;
    if (!event->carried)
        gp_leak_clock_tick(&summary->clock);
    return true;
}

static void remove_pool(struct gp_summary *summary, uint32_t pool)
{
    /* A removal may move another record into the same slot. */
    for (size_t i = 0; i < summary->live.capacity; i++)
        for (const struct record *record;
             (record = summary->live.slots[i].value) && record->is_pooled && record->pool == pool;)
            remove_record(summary, summary->live.slots[i].key);
}

GP_HOT bool gp_summary_feed(struct gp_summary *summary, const struct gp_event *event,
                            const struct gp_owner *owner)
{
    struct account *account;

    switch (event->op) {
    case GP_OP_ALLOC:
    case GP_OP_TENSOR_ALLOC:
        return add_record(summary, event, owner);
    case GP_OP_FREE:
    case GP_OP_TENSOR_FREE:
        remove_record(summary, key_of(event));
        break;
    case GP_OP_SEGMENT:
        summary->has_segments = true;
        if ((account = remove_record(summary, key_of(event))))
            account->allocations--;
        break;
    case GP_OP_POOL_CLOSE:
        remove_pool(summary, event->pool);
        break;
    case GP_OP_REFUSAL:
        summary->epochs[GP_AT_REFUSAL]++;
        summary->refused = owner;
        if (event->oom_state && gp_oom_state_reached_job(event->oom_state))
            gp_leak_clock_note_error(&summary->clock);
        break;
    default:
        break;
    }
    return true;
}

/* By their text, so that the order is the same in every run. */
static int compare_rows(const struct gp_owner *a, const struct gp_owner *b)
{
    int order = strcmp(a->site, b->site);
    return order ? order : strcmp(gp_owner_call(a), gp_owner_call(b));
}

static int largest_first(const void *left, const void *right)
{
    const struct gp_site *a = left, *b = right;
    if (a->amount.bytes != b->amount.bytes)
        return a->amount.bytes < b->amount.bytes ? 1 : -1;
    return compare_rows(a->owner, b->owner);
}

static int by_row(const void *left, const void *right)
{
    int order =
        compare_rows(((const struct gp_site *)left)->owner, ((const struct gp_site *)right)->owner);
    return order ? order : largest_first(left, right);
}

/* Turns a row for each stack into a row for each site. */
static struct gp_sites merge(struct gp_site *rows, size_t count)
{
    struct gp_sites sites = {rows, .failed = !rows};
    if (!rows)
        return sites;

    qsort(rows, count, sizeof *rows, by_row);
    for (const struct gp_site *row = rows; row < rows + count; row++) {
        struct gp_site *last = sites.count ? &rows[sites.count - 1] : NULL;
        if (!last || compare_rows(last->owner, row->owner) != 0) {
            rows[sites.count++] = *row;
            continue;
        }
        last->amount.bytes += row->amount.bytes;
        last->amount.blocks += row->amount.blocks;
        last->allocations += row->allocations;
        last->after_warmup += row->after_warmup;
    }
    qsort(rows, sites.count, sizeof *rows, largest_first);
    return sites;
}

struct gp_sites gp_summary_holders(const struct gp_summary *summary, enum gp_moment moment)
{
    struct gp_site *rows = calloc(summary->by_owner.count + 1, sizeof *rows);
    size_t count = 0;

    for (size_t i = 0; rows && i < summary->by_owner.capacity; i++) {
        const struct account *account = summary->by_owner.slots[i].value;
        if (account && account->allocations > 0)
            rows[count++] = (struct gp_site){account->owner, held_at(summary, account, moment),
                                             .allocations = account->allocations};
    }
    return merge(rows, count);
}

struct gp_sites gp_summary_growing(const struct gp_summary *summary, bool has_cache)
{
    struct gp_leak_candidate *stacks = calloc(summary->by_owner.count + 1, sizeof *stacks);
    struct gp_site *rows = stacks ? calloc(summary->by_owner.count + 1, sizeof *rows) : NULL;
    bool can_tell = rows && (!has_cache || summary->has_segments);
    size_t count = 0, leaks = 0;

    for (size_t i = 0; can_tell && i < summary->by_owner.capacity; i++) {
        const struct account *account = summary->by_owner.slots[i].value;
        if (account)
            stacks[count++] = (struct gp_leak_candidate){
                &account->floors, account->now, held_at(summary, account, GP_AT_LAST_ALLOCATION),
                .key = account};
    }
    gp_leaks_find(stacks, count, summary->clock);
    for (size_t i = 0; i < count; i++) {
        const struct account *account = stacks[i].key;
        if (stacks[i].growth.bytes > 0)
            rows[leaks++] = (struct gp_site){account->owner, stacks[i].growth, account->allocations,
                                             stacks[i].after_warmup};
    }
    free(stacks);
    return merge(rows, leaks);
}

void gp_summary_destroy(struct gp_summary *summary)
{
    gp_map_destroy_all(&summary->by_owner);
    gp_map_destroy(&summary->live);
    gp_slab_destroy(&summary->records);
}
