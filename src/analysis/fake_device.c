#include "analysis/fake_device.h"

#include <inttypes.h>

/* Above any address that a driver gives, so that made-up chunks never meet recorded ones. */
#define FIRST_ADDRESS (UINT64_C(1) << 63)

struct gp_answer {
    STAILQ_ENTRY(gp_answer) link;
    struct gp_event event;
    uint64_t line;
};

bool gp_fake_device_script(struct gp_fake_device *fake, const struct gp_event *event, uint64_t line)
{
    if (!gp_slab_reserve(&fake->answers, 1))
        return false;
    struct gp_answer *answer = gp_slab_take(&fake->answers);
    *answer = (struct gp_answer){.event = *event, .line = line};
    STAILQ_INSERT_TAIL(&fake->script, answer, link);
    return true;
}

uint64_t gp_fake_device_first_unused_line(const struct gp_fake_device *fake)
{
    return STAILQ_EMPTY(&fake->script) ? 0 : STAILQ_FIRST(&fake->script)->line;
}

static bool matches_call(const struct gp_event *answer, const struct gp_event *call)
{
    bool may_be_refused = call->op == GP_OP_CHUNK_ALLOC || call->op == GP_OP_HOST_ALLOC ||
                          call->op == GP_OP_RANGE_ALLOC;

    if (answer->op != call->op && !(may_be_refused && answer->op == GP_OP_CHUNK_REFUSED))
        return false;
    if (call->size && answer->size != call->size)
        return false;
    return !call->addr || answer->op == GP_OP_CHUNK_REFUSED ||
           (answer->addr == call->addr && answer->of == call->of);
}

/* Replaces `call` by the script's next answer. A mismatch ends the script, and returns false. */
static bool follow_script(struct gp_fake_device *fake, struct gp_event *call)
{
    if (!fake->scripted)
        return false;

    struct gp_answer *answer = STAILQ_FIRST(&fake->script);
    if (answer && matches_call(&answer->event, call)) {
        *call = answer->event;
        STAILQ_REMOVE_HEAD(&fake->script, link);
        gp_slab_give(&fake->answers, answer);
        return true;
    }
    fake->scripted = false;
    fake->ran_out = !answer;
    fake->mismatch_line = answer ? answer->line : 0;
    gp_fail(&fake->mismatch, "the replay comes to a %s of %" PRIu64 " bytes that the trace lacks",
            gp_op_forms[call->op].name, call->size);
    return false;
}

uint64_t gp_fake_device_room(const struct gp_fake_device *fake)
{
    uint64_t used = fake->used;
    for (int route = 0; fake->ledger && route < GP_MANAGED; route++)
        used += fake->ledger->direct[route].charged;
    return gp_excess(fake->capacity, used);
}

static bool is_devices_answer(enum gp_status reason)
{
    return gp_is_refusal(reason) || reason == GP_DEVICE_ERROR || reason == GP_POSTPONED;
}

/* Asks for memory, addresses or both. Invents an address unless `call` has one. */
static enum gp_status ask(struct gp_fake_device *fake, struct gp_event *call)
{
    uint64_t memory = call->op == GP_OP_CHUNK_ALLOC ? call->size : 0;

    if (follow_script(fake, call)) {
        if (call->op == GP_OP_CHUNK_REFUSED)
            return is_devices_answer(call->reason) ? call->reason : GP_DEVICE_FULL;
    } else if (memory > gp_fake_device_room(fake) || call->size > UINT64_MAX - fake->next_addr) {
        return GP_DEVICE_FULL;
    } else if (!call->addr) {
        call->addr = fake->next_addr;
        fake->next_addr += call->size;
    }
    fake->used += memory;
    return GP_OK;
}

static enum gp_status obtain(struct gp_device *device, uint64_t size, uint64_t *addr)
{
    struct gp_event event = {.op = GP_OP_CHUNK_ALLOC, .size = size};
    enum gp_status status = ask((struct gp_fake_device *)device, &event);
    if (status == GP_OK)
        *addr = event.addr;
    return status;
}

static enum gp_status commit(struct gp_device *device, uint64_t addr, uint64_t size)
{
    struct gp_event event = {.op = GP_OP_CHUNK_ALLOC, .addr = addr, .size = size};
    return ask((struct gp_fake_device *)device, &event);
}

static enum gp_status map(struct gp_device *device, uint64_t size, const struct gp_run *runs,
                          size_t count, uint64_t *addr)
{
    struct gp_fake_device *fake = (struct gp_fake_device *)device;
    struct gp_event event = {.op = GP_OP_RANGE_ALLOC, .size = size};
    enum gp_status status = ask(fake, &event);
    if (status != GP_OK)
        return status;

    *addr = event.addr;
    for (uint64_t at = event.addr; count > 0; at += runs++->size, count--) {
        struct gp_event alias = {
            .op = GP_OP_ALIAS, .addr = at, .size = runs->size, .of = runs->addr};
        follow_script(fake, &alias);
    }
    return GP_OK;
}

static void unmap(struct gp_device *device, uint64_t addr, uint64_t size)
{
    struct gp_event event = {.op = GP_OP_RANGE_FREE, .addr = addr, .size = size};
    follow_script((struct gp_fake_device *)device, &event);
}

static void release(struct gp_device *device, uint64_t addr, uint64_t size)
{
    struct gp_fake_device *fake = (struct gp_fake_device *)device;
    follow_script(fake, &(struct gp_event){.op = GP_OP_CHUNK_FREE, .addr = addr, .size = size});
    fake->used -= size;
}

static uint64_t available(struct gp_device *device)
{
    struct gp_fake_device *fake = (struct gp_fake_device *)device;
    struct gp_event event = {.op = GP_OP_AVAILABLE};
    return follow_script(fake, &event) ? event.size : gp_fake_device_room(fake);
}

/* With no script, the host has all that is wanted. */
static uint64_t host_available(struct gp_device *device, uint64_t wanted)
{
    struct gp_event event = {.op = GP_OP_HOST_AVAILABLE};
    return follow_script((struct gp_fake_device *)device, &event) ? event.size : wanted;
}

static enum gp_status commit_host(struct gp_device *device, uint64_t addr, uint64_t size)
{
    struct gp_event event = {.op = GP_OP_HOST_ALLOC, .addr = addr, .size = size};
    return ask((struct gp_fake_device *)device, &event);
}

static void decommit_host(struct gp_device *device, uint64_t addr, uint64_t size)
{
    struct gp_event event = {.op = GP_OP_HOST_FREE, .addr = addr, .size = size};
    follow_script((struct gp_fake_device *)device, &event);
}

void gp_fake_device_init(struct gp_fake_device *fake, uint64_t capacity)
{
    static const struct gp_device_ops ops = {obtain,      release,      available, map,
                                             commit,      unmap,        release,   host_available,
                                             commit_host, decommit_host};

    *fake = (struct gp_fake_device){
        .device = {&ops},
        .capacity = capacity,
        .next_addr = FIRST_ADDRESS,
        .answers = {.record_size = sizeof(struct gp_answer)},
    };
    STAILQ_INIT(&fake->script);
}

void gp_fake_device_destroy(struct gp_fake_device *fake)
{
    gp_slab_destroy(&fake->answers);
}
