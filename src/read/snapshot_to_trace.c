/* Writes a PyTorch snapshot out as a trace, in a temporary file, so that one reader serves both. */
#include "read/reader.h"

#include "base/file.h"
#include "read/snapshot.h"
#include "trace/format.h"

#include <errno.h>
#include <unistd.h>

#define MAX_FRAMES 512
/*
 * Bounds the work: shared references let a small pickle expand without limit. A real snapshot needs
 * about one step per opcode.
 */
#define STEPS_PER_OPCODE 8
#define FREE_STEPS       1000000

struct device {
    struct gp_snapshot_device state;
    struct gp_items events;
    size_t next, last_oom;
    bool expandable;
};

struct conversion {
    struct gp_input *input;
    struct device devices[GP_MAX_DEVICES];
    struct gp_map stack_ids; /* by the address of a list of frames, and by a hash of its text */
    uint32_t stacks;
    uint64_t steps_left;
    const char *error;
    bool has_action[GP_SNAPSHOT_ACTIONS];
    bool repeats_address[GP_SNAPSHOT_ACTIONS]; /* among one device's events of that action */

    int fd;
    uint64_t written;
    struct gp_text out;
    struct gp_event now; /* what the next events share */
    uint64_t seq, origin_us;
};

static void check(struct conversion *conversion, bool has_memory)
{
    if (!has_memory && !conversion->error)
        conversion->error = "out of memory";
}

/* False if the conversion has to end. */
static bool charge_steps(struct conversion *conversion, uint64_t steps)
{
    if (steps > conversion->steps_left && !conversion->error)
        conversion->error = "the pickle repeats its parts far more than any snapshot does";
    conversion->steps_left = gp_excess(conversion->steps_left, steps);
    return !conversion->error;
}

static void flush(struct conversion *conversion)
{
    struct gp_text *out = &conversion->out;
    check(conversion, !out->failed);
    int error = conversion->error
                    ? 0
                    : gp_file_write(conversion->fd, conversion->written, out->data, out->length);
    if (error)
        conversion->error = strerror(error);
    conversion->written += out->length;
    out->length = 0;
}

static void emit(struct conversion *conversion, struct gp_event event)
{
    event.device = conversion->now.device;
    event.time_ns = conversion->now.time_ns;
    event.carried = conversion->now.carried;
    event.seq = event.carried ? 0 : ++conversion->seq;
    gp_format_event(&conversion->out, NULL, &event);
    gp_text_put(&conversion->out, "\n");
    if (conversion->out.length >= GP_MIB)
        flush(conversion);
}

/* Returns the stack's id, defining it if new. Most are recognised by their frames' addresses. */
static uint32_t stack_of(struct conversion *conversion, struct gp_pickled list)
{
    struct gp_items frames = gp_pickle_list(list);
    struct gp_text members = {0};
    uint64_t identity = 0;

    frames.count = gp_min(frames.count, MAX_FRAMES);
    if (frames.count == 0)
        return 0;
    for (size_t i = 0; i < frames.count; i++)
        identity = gp_hash_combine(identity, frames.values[i].number);
    uint32_t *by_identity =
        gp_map_get_or_create(&conversion->stack_ids, identity, sizeof *by_identity);
    check(conversion, by_identity);
    if (!by_identity || *by_identity)
        return by_identity ? *by_identity : 0;

    gp_snapshot_describe_stack(&members, frames);
    charge_steps(conversion, members.length / 256);
    uint32_t *by_text = gp_map_get_or_create(
        &conversion->stack_ids, gp_hash_string(1, gp_text_string(&members)), sizeof *by_text);
    check(conversion, by_text && !members.failed);
    if (by_text && !*by_text && !members.failed) {
        *by_text = ++conversion->stacks;
        emit(conversion,
             (struct gp_event){GP_OP_STACK, .definition = &(struct gp_definition){
                                                GP_OP_STACK, *by_text, .members = members.data}});
    }
    gp_text_destroy(&members);
    return *by_identity = by_text ? *by_text : 0;
}

static void emit_block(struct conversion *conversion, enum gp_op op,
                       const struct gp_snapshot_entry *block, bool held)
{
    uint32_t stack = op == GP_OP_ALLOC ? stack_of(conversion, block->frames) : 0;
    emit(conversion, (struct gp_event){op, .held = held, .stack = stack, .addr = block->addr,
                                       .size = block->size, .stream = block->stream});
}

static void emit_segment(void *conversion, bool added, const struct gp_span *segment)
{
    emit(conversion, (struct gp_event){added ? GP_OP_CHUNK_ALLOC : GP_OP_CHUNK_FREE,
                                       .addr = segment->addr, .size = segment->size});
}

/* If `skip_actions` left out one of a free's two events, the other stands for the whole free. */
static struct gp_snapshot_entry entry_of(const struct conversion *conversion,
                                         struct gp_pickled event)
{
    struct gp_snapshot_entry entry = gp_snapshot_entry(event);
    if (entry.action == GP_SNAPSHOT_FREE_COMPLETED &&
        !conversion->has_action[GP_SNAPSHOT_FREE_REQUESTED])
        entry.action = GP_SNAPSHOT_FREE_REQUESTED;
    return entry;
}

static void emit_initial_state(struct conversion *conversion, struct device *device)
{
    for (size_t i = device->events.count; i-- > 0 && charge_steps(conversion, 1);) {
        struct gp_snapshot_entry entry = entry_of(conversion, device->events.values[i]);
        check(conversion, gp_snapshot_undo(&device->state, &entry));
        if (entry.action == GP_SNAPSHOT_OOM && !device->last_oom)
            device->last_oom = i + 1;
        if (entry.action == GP_SNAPSHOT_SEGMENT_ADDED)
            device->expandable |=
                strcmp(gp_pickle_text(device->events.values[i], "action"), "segment_map") == 0;
    }
    struct gp_snapshot_block **blocks = gp_snapshot_sorted_blocks(&device->state);
    check(conversion, blocks);
    for (const struct gp_span *segment = gp_spans_first(device->state.segments); segment;
         segment = gp_spans_next(segment))
        emit_segment(conversion, true, segment);
    for (size_t i = 0; !conversion->error && blocks && blocks[i]; i++)
        emit_block(conversion, GP_OP_ALLOC, &blocks[i]->alloc, false);
    free(blocks);
}

static void emit_oom(struct conversion *conversion, const struct device *device,
                     const struct gp_snapshot_entry *entry, uint64_t available)
{
    bool is_last = device->next == device->last_oom;
    /*
     * A snapshot records neither the device's size nor PyTorch's memory fraction. If the driver had
     * room, that fraction must have refused the request.
     */
    struct gp_oom_state oom_state = {
        .capacity = gp_min(device->state.reserved + available, GP_SIZE_MAX),
        .limit = GP_UNLIMITED,
        .available = available,
        .reserved = device->state.reserved,
        .largest_hole = is_last ? gp_snapshot_largest_hole(&device->state) : 0,
        .live[GP_PLAIN] = device->state.live,
        .pinned = is_last && !device->expandable ? gp_snapshot_pinned(&device->state) : 0,
        .expandable = device->expandable,
    };
    struct gp_event event = {GP_OP_ALLOC_FAILED, .size = gp_min(entry->size, GP_SIZE_MAX),
                             .stream = entry->stream};

    event.reason = event.size + 64 * GP_MIB <= available ? GP_OVER_LIMIT : GP_DEVICE_FULL;
    emit(conversion, event);
    event.op = GP_OP_REFUSAL;
    event.oom_state = &oom_state;
    event.stack = stack_of(conversion, entry->frames);
    emit(conversion, event);
}

static bool records_both_frees(const struct conversion *conversion)
{
    return conversion->has_action[GP_SNAPSHOT_FREE_REQUESTED] &&
           conversion->has_action[GP_SNAPSHOT_FREE_COMPLETED];
}

static bool is_completed_at_once(const struct device *device, uint64_t addr)
{
    if (device->next == device->events.count)
        return false;
    struct gp_snapshot_entry next = gp_snapshot_entry(device->events.values[device->next]);
    return next.action == GP_SNAPSHOT_FREE_COMPLETED && next.addr == addr;
}

static void emit_next(struct conversion *conversion, struct device *device)
{
    struct gp_pickled event = device->events.values[device->next++];
    struct gp_snapshot_entry entry = entry_of(conversion, event);
    struct gp_snapshot_block *block = gp_map_get(&device->state.blocks, entry.addr);

    if (entry.action == GP_SNAPSHOT_ALLOC) {
        emit_block(conversion, GP_OP_ALLOC, &entry, false);
        check(conversion, gp_snapshot_put_block(&device->state, &entry));
    } else if (entry.action == GP_SNAPSHOT_FREE_REQUESTED) {
        bool held =
            block && records_both_frees(conversion) && !is_completed_at_once(device, entry.addr);
        emit_block(conversion, GP_OP_FREE, block ? &block->alloc : &entry, held);
        if (held)
            gp_snapshot_hold_block(&device->state, block);
        else
            gp_snapshot_drop_block(&device->state, entry.addr);
    } else if (entry.action == GP_SNAPSHOT_FREE_COMPLETED && block && block->held) {
        emit_block(conversion, GP_OP_REUSABLE, &block->alloc, false);
        gp_snapshot_drop_block(&device->state, entry.addr);
    } else if (entry.action == GP_SNAPSHOT_SEGMENT_ADDED ||
               entry.action == GP_SNAPSHOT_SEGMENT_REMOVED) {
        check(conversion, gp_snapshot_remap(&device->state, entry.addr, entry.size,
                                            entry.action == GP_SNAPSHOT_SEGMENT_ADDED, emit_segment,
                                            conversion));
    } else if (entry.action == GP_SNAPSHOT_OOM) {
        emit_oom(conversion, device, &entry,
                 gp_min(gp_pickle_number(event, "device_free", 0), GP_SIZE_MAX));
    }
}

/* The device whose next event comes first, or NULL. Old files have no times, which reads as 0. */
static struct device *earliest(struct conversion *conversion, uint64_t *time_us)
{
    struct device *found = NULL;

    *time_us = 0;
    for (struct device *device = conversion->devices; device < conversion->devices + GP_MAX_DEVICES;
         device++) {
        if (device->next == device->events.count)
            continue;
        uint64_t time = gp_min(gp_pickle_number(device->events.values[device->next], "time_us", 0),
                               GP_SIZE_MAX);
        if (!found || time < *time_us) {
            found = device;
            *time_us = time;
        }
    }
    return found;
}

static void load(struct conversion *conversion, struct gp_pickled root)
{
    struct gp_pickled listed =
        root.type == GP_PICKLED_LIST ? root : gp_pickle_member(root, "segments");
    struct gp_items segments = gp_pickle_list(listed),
                    traces = gp_pickle_list(gp_pickle_member(root, "device_traces"));

    if (listed.type != GP_PICKLED_LIST ||
        (segments.count && !gp_pickle_number(segments.values[0], "total_size", 0)))
        conversion->error = "this is not a PyTorch memory snapshot: it has no list of segments";
    for (size_t i = 0; i < traces.count; i++) {
        if (i < GP_MAX_DEVICES)
            conversion->devices[i].events = gp_pickle_list(traces.values[i]);
        else if (gp_pickle_list(traces.values[i]).count)
            conversion->error = "the snapshot has more than 64 devices";
    }
    for (size_t i = 0;
         i < segments.count &&
         charge_steps(conversion,
                      1 + gp_pickle_list(gp_pickle_member(segments.values[i], "blocks")).count);
         i++) {
        uint64_t device = gp_pickle_number(segments.values[i], "device", 0);
        if (device >= GP_MAX_DEVICES) {
            conversion->error = "the snapshot has more than 64 devices";
            return;
        }
        struct device *owner = &conversion->devices[device];
        check(conversion, gp_snapshot_add_segment(&owner->state, segments.values[i]));
        owner->expandable |= gp_pickle_number(segments.values[i], "is_expandable", 0);
    }
}

static void survey_actions(struct conversion *conversion, struct gp_items events)
{
    struct gp_map seen[GP_SNAPSHOT_ACTIONS] = {0};

    for (size_t i = 0; i < events.count && charge_steps(conversion, 1); i++) {
        struct gp_snapshot_entry entry = gp_snapshot_entry(events.values[i]);
        struct gp_map *addresses = &seen[entry.action];

        conversion->has_action[entry.action] = true;
        if (conversion->repeats_address[entry.action] || gp_map_get(addresses, entry.addr))
            conversion->repeats_address[entry.action] = true;
        else if (gp_map_reserve(addresses))
            gp_map_add(addresses, entry.addr, conversion);
        else
            check(conversion, false);
    }
    for (size_t i = 0; i < GP_COUNT(seen); i++)
        gp_map_destroy(&seen[i]);
}

/*
 * A snapshot does not record its `skip_actions`. But an address that is allocated twice was freed
 * in between, and the reverse. Without those events, any peak of live bytes would be a guess.
 */
static void require_allocs_and_frees(struct conversion *conversion)
{
    const bool *has = conversion->has_action, *repeats = conversion->repeats_address;

    if (repeats[GP_SNAPSHOT_ALLOC] && !has[GP_SNAPSHOT_FREE_REQUESTED] &&
        !has[GP_SNAPSHOT_FREE_COMPLETED])
        conversion->error = "its history leaves out the frees; record it without free_requested "
                            "or without free_completed in skip_actions";
    if (!has[GP_SNAPSHOT_ALLOC] &&
        (repeats[GP_SNAPSHOT_FREE_REQUESTED] || repeats[GP_SNAPSHOT_FREE_COMPLETED]))
        conversion->error =
            "its history leaves out the allocations; record it without alloc in skip_actions";
}

static bool skips_segments(const struct conversion *conversion)
{
    const bool *has = conversion->has_action, *repeats = conversion->repeats_address;
    return (repeats[GP_SNAPSHOT_SEGMENT_ADDED] && !has[GP_SNAPSHOT_SEGMENT_REMOVED]) ||
           (repeats[GP_SNAPSHOT_SEGMENT_REMOVED] && !has[GP_SNAPSHOT_SEGMENT_ADDED]);
}

static void convert(struct conversion *conversion)
{
    uint64_t time_us;
    bool expandable = false;

    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        survey_actions(conversion, conversion->devices[i].events);
        expandable |= conversion->devices[i].expandable;
    }
    require_allocs_and_frees(conversion);
    earliest(conversion, &conversion->origin_us);
    gp_format_opening(&conversion->out, GP_TRACE_FORMAT);
    gp_emit_word(&conversion->out, "source", GP_SNAPSHOT_FORMAT);
    gp_emit_if_true(&conversion->out, "skips_segments", skips_segments(conversion));
    gp_emit_if_true(&conversion->out, "expandable", expandable);
    gp_emit_object(&conversion->out, "clock_origin");
    gp_emit_number(&conversion->out, "unix_us", conversion->origin_us);
    gp_text_put(&conversion->out, "}}\n");
    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        conversion->now = (struct gp_event){.carried = true, .device = i};
        emit_initial_state(conversion, &conversion->devices[i]);
    }
    conversion->now.carried = false;
    for (struct device *device;
         (device = earliest(conversion, &time_us)) && charge_steps(conversion, 1);) {
        conversion->now.device = (int)(device - conversion->devices);
        conversion->now.time_ns =
            gp_max(conversion->now.time_ns, 1000 * gp_excess(time_us, conversion->origin_us));
        emit_next(conversion, device);
    }
    flush(conversion);
}

enum gp_status gp_convert_snapshot(struct gp_input *input, enum gp_file_type type)
{
    struct conversion conversion = {input, .fd = -1};
    struct gp_pickle pickle;

    enum gp_status status = type == GP_FILE_PICKLE ? gp_pickle_load(&pickle, input)
                                                   : gp_pickle_load_json(&pickle, input);
    conversion.steps_left = FREE_STEPS + STEPS_PER_OPCODE * pickle.opcodes;
    if (status == GP_OK && (conversion.fd = gp_file_scratch()) < 0)
        status = gp_fail(input->error, "%s: cannot make a temporary file in %s (TMPDIR): %s",
                         input->path, gp_file_scratch_folder(), strerror(errno));
    if (status == GP_OK) {
        load(&conversion, pickle.root);
        convert(&conversion);
        if (conversion.error || lseek(conversion.fd, 0, SEEK_SET) != 0)
            status = gp_fail(input->error, "%s: %s", input->path,
                             conversion.error ? conversion.error : strerror(errno));
    }
    for (int i = 0; i < GP_MAX_DEVICES; i++)
        gp_snapshot_destroy(&conversion.devices[i].state);
    gp_map_destroy_all(&conversion.stack_ids);
    gp_text_destroy(&conversion.out);
    gp_pickle_destroy(&pickle);
    if (status == GP_OK)
        return gp_input_replace(input, conversion.fd);
    if (conversion.fd >= 0)
        close(conversion.fd);
    return status;
}
