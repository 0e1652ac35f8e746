#include "analysis/fake_device.h"

#include <inttypes.h>

/* Above any address that a driver gives, so that made-up chunks never meet recorded ones. */
#define FIRST_ADDRESS (UINT64_C(1) << 63)

struct gp_answer {
    STAILQ_ENTRY(gp_answer) link;
    struct gp_event event;
    uint64_t line;
};

bool gp_fake_device_script(struct gp_fake_device *paper, const struct gp_event *event,
                           uint64_t line)
{
    if (!gp_slab_reserve(&paper->answers, 1))
        return false;
    struct gp_answer *answer = gp_slab_take(&paper->answers);
    *answer = (struct gp_answer){.event = *event, .line = line};
    STAILQ_INSERT_TAIL(&paper->script, answer, link);
    return true;
}

uint64_t gp_fake_device_unasked(const struct gp_fake_device *paper)
{
    return STAILQ_EMPTY(&paper->script) ? 0 : STAILQ_FIRST(&paper->script)->line;
}

static bool answers(const struct gp_event *answer, const struct gp_event *question)
{
    bool may_be_refused = question->op == GP_OP_CHUNK_ALLOC || question->op == GP_OP_RANGE_ALLOC;

    if (answer->op != question->op && !(may_be_refused && answer->op == GP_OP_CHUNK_REFUSED))
        return false;
    if (question->size && answer->size != question->size)
        return false;
    return !question->addr || answer->op == GP_OP_CHUNK_REFUSED ||
           (answer->addr == question->addr && answer->of == question->of);
}

/* Replaces `question` by the script's answer, if there is one. A departure ends the script. */
static bool follow_script(struct gp_fake_device *paper, struct gp_event *question)
{
    if (!paper->scripted)
        return false;

    struct gp_answer *answer = STAILQ_FIRST(&paper->script);
    if (answer && answers(&answer->event, question)) {
        *question = answer->event;
        STAILQ_REMOVE_HEAD(&paper->script, link);
        gp_slab_give(&paper->answers, answer);
        return true;
    }
    paper->scripted = false;
    paper->ran_out = !answer;
    paper->departure_line = answer ? answer->line : 0;
    gp_fail(&paper->departure, "the replay comes to a %s of %" PRIu64 " bytes that the trace lacks",
            gp_op_forms[question->op].name, question->size);
    return false;
}

uint64_t gp_fake_device_room(const struct gp_fake_device *paper)
{
    uint64_t used = paper->used;
    for (int route = 0; paper->ledger && route < GP_MANAGED; route++)
        used += paper->ledger->direct[route].charged;
    return gp_excess(paper->capacity, used);
}

/* Asks for memory, addresses or both; the address is made up unless the question has one. */
static enum gp_status ask(struct gp_fake_device *paper, struct gp_event *question)
{
    uint64_t memory = question->op == GP_OP_CHUNK_ALLOC ? question->size : 0;

    if (follow_script(paper, question)) {
        if (question->op == GP_OP_CHUNK_REFUSED)
            return question->reason == GP_DEVICE_ERROR || question->reason == GP_POSTPONED
                       ? question->reason
                       : GP_DEVICE_FULL;
    } else if (memory > gp_fake_device_room(paper) ||
               question->size > UINT64_MAX - paper->next_addr) {
        return GP_DEVICE_FULL;
    } else if (!question->addr) {
        question->addr = paper->next_addr;
        paper->next_addr += question->size;
    }
    paper->used += memory;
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

static enum gp_status back(struct gp_device *device, uint64_t addr, uint64_t size)
{
    struct gp_event event = {.op = GP_OP_CHUNK_ALLOC, .addr = addr, .size = size};
    return ask((struct gp_fake_device *)device, &event);
}

static enum gp_status map(struct gp_device *device, uint64_t size, const struct gp_run *runs,
                          size_t count, uint64_t *addr)
{
    struct gp_fake_device *paper = (struct gp_fake_device *)device;
    struct gp_event event = {.op = GP_OP_RANGE_ALLOC, .size = size};
    enum gp_status status = ask(paper, &event);
    if (status != GP_OK)
        return status;

    *addr = event.addr;
    for (uint64_t at = event.addr; count > 0; at += runs++->size, count--) {
        struct gp_event alias = {
            .op = GP_OP_ALIAS, .addr = at, .size = runs->size, .of = runs->addr};
        follow_script(paper, &alias);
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
    struct gp_fake_device *paper = (struct gp_fake_device *)device;
    follow_script(paper, &(struct gp_event){.op = GP_OP_CHUNK_FREE, .addr = addr, .size = size});
    paper->used -= size;
}

static uint64_t available(struct gp_device *device)
{
    struct gp_fake_device *paper = (struct gp_fake_device *)device;
    struct gp_event event = {.op = GP_OP_AVAILABLE};
    return follow_script(paper, &event) ? event.size : gp_fake_device_room(paper);
}

void gp_fake_device_init(struct gp_fake_device *paper, uint64_t capacity)
{
    static const struct gp_device_ops ops = {obtain, release, available, map, back, unmap, release};

    *paper = (struct gp_fake_device){
        .device = {&ops},
        .capacity = capacity,
        .next_addr = FIRST_ADDRESS,
        .answers = {.record_size = sizeof(struct gp_answer)},
    };
    STAILQ_INIT(&paper->script);
}

void gp_fake_device_destroy(struct gp_fake_device *paper)
{
    gp_slab_destroy(&paper->answers);
}
