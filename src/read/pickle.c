#include "read/pickle.h"

#include "base/array.h"

#include <inttypes.h>

/* Snapshot dicts have fewer keys. The bound keeps look-ups fast in a malformed file. */
#define MAX_KEYS  64
#define MAX_MARKS 2048
/* What malloc() and our lists add to each allocation, near enough. */
#define OVERHEAD 48

enum action {
    REFUSE, /* it imports or calls, or is no opcode at all */
    SKIP,
    STOP,
    MARK,
    POP,
    DUP,
    OTHER,
    BOOL,
    INTEGER,
    LONG,
    TEXT,
    LIST,
    DICT,
    ADD_TO_LIST,
    ADD_TO_DICT,
    PUT,
    GET,
};

#define TO_MARK 255

/* `argument` is how many bytes follow. `count` is how many values it takes from the stack. */
static const struct opcode {
    uint8_t action, argument, count;
} opcodes[256] = {
    [0x80] = {SKIP, 1, 0}, /* PROTO */
    [0x95] = {SKIP, 8, 0}, /* FRAME */
    ['.'] = {STOP, 0, 0},
    ['('] = {MARK, 0, 0},
    ['0'] = {POP, 0, 1},
    ['1'] = {POP, 0, TO_MARK},
    ['2'] = {DUP, 0, 0},
    ['N'] = {OTHER, 0, 0},
    ['G'] = {OTHER, 8, 0}, /* BINFLOAT */
    [0x88] = {BOOL, 0, 0}, /* NEWTRUE */
    [0x89] = {BOOL, 0, 0}, /* NEWFALSE */
    ['K'] = {INTEGER, 1, 0},
    ['M'] = {INTEGER, 2, 0},
    ['J'] = {INTEGER, 4, 0},
    [0x8a] = {LONG, 1, 0},
    [0x8b] = {LONG, 4, 0},
    [0x8c] = {TEXT, 1, 0}, /* str */
    ['X'] = {TEXT, 4, 0},
    [0x8d] = {TEXT, 8, 0},
    ['C'] = {TEXT, 1, 0}, /* bytes */
    ['B'] = {TEXT, 4, 0},
    [0x8e] = {TEXT, 8, 0},
    [0x96] = {TEXT, 8, 0}, /* bytearray */
    ['U'] = {TEXT, 1, 0},  /* Python 2's str */
    ['T'] = {TEXT, 4, 0},
    [']'] = {LIST, 0, 0},
    ['l'] = {LIST, 0, TO_MARK},
    [')'] = {LIST, 0, 0}, /* tuples */
    [0x85] = {LIST, 0, 1},
    [0x86] = {LIST, 0, 2},
    [0x87] = {LIST, 0, 3},
    ['t'] = {LIST, 0, TO_MARK},
    [0x8f] = {LIST, 0, 0}, /* sets */
    [0x91] = {LIST, 0, TO_MARK},
    ['}'] = {DICT, 0, 0},
    ['d'] = {DICT, 0, TO_MARK},
    ['a'] = {ADD_TO_LIST, 0, 1},
    ['e'] = {ADD_TO_LIST, 0, TO_MARK},
    [0x90] = {ADD_TO_LIST, 0, TO_MARK},
    ['s'] = {ADD_TO_DICT, 0, 2},
    ['u'] = {ADD_TO_DICT, 0, TO_MARK},
    [0x94] = {PUT, 0, 0}, /* MEMOIZE */
    ['q'] = {PUT, 1, 0},
    ['r'] = {PUT, 4, 0},
    ['h'] = {GET, 1, 0},
    ['j'] = {GET, 4, 0},
};

struct machine {
    struct gp_pickle *pickle;
    struct gp_input *input;
    uint64_t offset, opcode_offset; /* in the file */
    uint64_t memory;
    struct gp_items stack, memo;
    size_t deepest; /* the stack's greatest depth so far, and so its capacity */
    size_t marks[MAX_MARKS], mark_count;
};

static enum gp_status fail(const struct machine *machine, const char *cause)
{
    gp_fail(machine->input->error, "%s: byte %" PRIu64 ": %s", machine->input->path,
            machine->opcode_offset, cause);
    return GP_INVALID;
}

static enum gp_status charge_memory(struct machine *machine, uint64_t bytes, bool has_memory)
{
    if ((machine->memory += bytes) > GP_PICKLE_MEMORY_MAX)
        return fail(machine, "the pickle would take more than 8 GiB of memory");
    return has_memory ? GP_OK : fail(machine, "out of memory");
}

/* Consumes `count` bytes, which stay valid until the next call. */
static enum gp_status take(struct machine *machine, uint64_t count, const unsigned char **bytes)
{
    struct gp_input *input = machine->input;

    if (count > GP_RECORD_MAX)
        return fail(machine, "a string in the pickle is longer than 16 MiB");
    if ((machine->offset += count) > GP_PICKLE_MAX)
        return fail(machine, "the pickle is larger than 2 GiB");
    while ((uint64_t)(input->end - input->at) < count) {
        enum gp_status status = gp_input_more(input);
        if (status != GP_OK)
            return status == GP_END ? fail(machine, "the pickle is cut short") : status;
    }
    *bytes = (const unsigned char *)input->at;
    input->at += count;
    return GP_OK;
}

static uint64_t little_endian(const unsigned char *bytes, size_t count)
{
    uint64_t value = 0;
    while (count-- > 0)
        value = value << 8 | bytes[count];
    return value;
}

static enum gp_status append(struct machine *machine, struct gp_items *items,
                             struct gp_pickled value)
{
    return charge_memory(machine, 2 * sizeof value, GP_APPEND(items->values, items->count, value));
}

static enum gp_status push(struct machine *machine, struct gp_pickled value)
{
    struct gp_items *stack = &machine->stack;
    enum gp_status status = GP_OK;

    if (stack->count < machine->deepest)
        stack->values[stack->count++] = value;
    else if ((status = append(machine, stack, value)) == GP_OK)
        machine->deepest++;
    return status;
}

static struct gp_pickled number(uint64_t value, bool fits)
{
    return (struct gp_pickled){fits ? GP_PICKLED_NUMBER : GP_PICKLED_OTHER, .number = value};
}

static enum gp_status push_counted(struct machine *machine, enum action action, uint64_t length)
{
    struct gp_pickle *pickle = machine->pickle;
    const unsigned char *bytes;
    enum gp_status status = take(machine, length, &bytes);
    if (status != GP_OK)
        return status;

    if (action == LONG) {
        bool fits = length == 0 || (length <= 8 && bytes[length - 1] < 0x80) ||
                    (length == 9 && bytes[8] == 0);
        return push(machine, number(little_endian(bytes, gp_min(length, 8)), fits));
    }
    char *text = strndup((const char *)bytes, length);
    if (!text || !GP_APPEND(pickle->texts, pickle->text_count, text)) {
        free(text);
        return fail(machine, "out of memory");
    }
    status = charge_memory(machine, length + OVERHEAD, true);
    return status == GP_OK ? push(machine, (struct gp_pickled){GP_PICKLED_TEXT, .text = text})
                           : status;
}

/* Moves the stack's values from `first` on into a container. */
static enum gp_status fill(struct machine *machine, struct gp_pickled container, size_t first)
{
    struct gp_items *stack = &machine->stack;
    enum gp_status status = GP_OK;

    if (container.type == GP_PICKLED_DICT && (stack->count - first) % 2)
        return fail(machine, "the pickle is corrupt: a key has no value");
    for (size_t i = first; i < stack->count && status == GP_OK; i++)
        status = append(machine, container.items, stack->values[i]);
    stack->count = first;
    return status;
}

static enum gp_status push_container(struct machine *machine, enum action action, size_t first)
{
    struct gp_pickle *pickle = machine->pickle;
    struct gp_items *items = calloc(1, sizeof *items);

    if (!items || !GP_APPEND(pickle->containers, pickle->container_count, items)) {
        free(items);
        return fail(machine, "out of memory");
    }
    struct gp_pickled container = {action == DICT ? GP_PICKLED_DICT : GP_PICKLED_LIST,
                                   .items = items};
    enum gp_status status = charge_memory(machine, 2 * OVERHEAD, true);
    if (status == GP_OK)
        status = fill(machine, container, first);
    return status == GP_OK ? push(machine, container) : status;
}

/* Picklers number what they remember from 0 or 1 up, so the memo can be an array. */
static enum gp_status memoize(struct machine *machine, uint64_t index, struct gp_pickled value)
{
    struct gp_items *memo = &machine->memo;

    if (index > machine->offset)
        return fail(machine, "the pickle is corrupt: a memo's number is out of range");
    while (memo->count <= index)
        if (append(machine, memo, (struct gp_pickled){0}) != GP_OK)
            return GP_INVALID;
    memo->values[index] = value; /* NOLINT(clang-analyzer-core.NullDereference): appended above */
    return GP_OK;
}

/* The opcode's operands are the stack's values from `first` on. */
static enum gp_status execute(struct machine *machine, uint8_t code, uint64_t argument,
                              size_t first)
{
    struct opcode opcode = opcodes[code];
    struct gp_pickled below = first > 0 ? machine->stack.values[first - 1] : (struct gp_pickled){0};

    switch ((enum action)opcode.action) {
    case REFUSE:
    case SKIP:
        return code == 0x80 && (argument < 2 || argument > 5)
                   ? fail(machine, "only pickle protocols 2 to 5 can be read")
                   : GP_OK;
    case STOP:
        machine->pickle->root = below;
        return GP_END;
    case MARK:
        if (machine->mark_count == MAX_MARKS)
            return fail(machine, "the pickle is nested more than 2048 deep");
        machine->marks[machine->mark_count++] = first;
        return GP_OK;
    case POP:
        machine->stack.count = first;
        return GP_OK;
    case DUP:
        return push(machine, below);
    case OTHER:
    case BOOL:
        return push(machine, number(code == 0x88, opcode.action == BOOL));
    case INTEGER:
        return push(machine, number(argument, argument <= INT32_MAX));
    case LONG:
    case TEXT:
        return push_counted(machine, opcode.action, argument);
    case LIST:
    case DICT:
        return push_container(machine, opcode.action, first);
    case ADD_TO_LIST:
    case ADD_TO_DICT:
        if (below.type != (opcode.action == ADD_TO_DICT ? GP_PICKLED_DICT : GP_PICKLED_LIST))
            return fail(machine, "the pickle is corrupt: it adds to what is no such container");
        return fill(machine, below, first);
    case PUT:
        return memoize(machine, opcode.argument ? argument : machine->memo.count, below);
    case GET:
        return argument < machine->memo.count
                   ? push(machine, machine->memo.values[argument])
                   : fail(machine, "the pickle is corrupt: it recalls what it has not stored");
    }
    return GP_INVALID;
}

static enum gp_status refuse(const struct machine *machine, uint8_t code)
{
    /* GLOBAL, INST, OBJ, REDUCE, BUILD, persistent ids, NEWOBJ, extensions and STACK_GLOBAL. */
    if (code && strchr("cioRbPQ\x81\x82\x83\x84\x92\x93", code))
        return fail(machine, "the pickle imports or calls something, which a snapshot does not; "
                             "only plain data is read, and nothing is ever run");
    return fail(machine, "the pickle is corrupt: that is no opcode for plain data");
}

static enum gp_status step(struct machine *machine)
{
    const unsigned char *bytes;

    machine->opcode_offset = machine->offset;
    enum gp_status status = take(machine, 1, &bytes);
    if (status != GP_OK)
        return status;
    uint8_t code = *bytes;
    struct opcode opcode = opcodes[code];
    if (opcode.action == REFUSE)
        return refuse(machine, code);
    if ((status = take(machine, opcode.argument, &bytes)) != GP_OK)
        return status;

    size_t first = machine->stack.count - opcode.count;
    if (opcode.count == TO_MARK)
        first = machine->mark_count ? machine->marks[--machine->mark_count] : SIZE_MAX;
    if (first > machine->stack.count)
        return fail(machine, "the pickle is corrupt: an opcode lacks its operands");
    machine->pickle->opcodes++;
    return execute(machine, code, little_endian(bytes, opcode.argument), first);
}

enum gp_status gp_pickle_load(struct gp_pickle *pickle, struct gp_input *input)
{
    struct machine machine = {pickle, .input = input};
    enum gp_status status = GP_OK;

    *pickle = (struct gp_pickle){0};
    while (status == GP_OK)
        status = step(&machine);
    free(machine.stack.values);
    free(machine.memo.values);
    return status == GP_END ? GP_OK : status;
}

void gp_pickle_destroy(struct gp_pickle *pickle)
{
    for (size_t i = 0; i < pickle->text_count; i++)
        free(pickle->texts[i]);
    for (size_t i = 0; i < pickle->container_count; i++) {
        free(pickle->containers[i]->values);
        free(pickle->containers[i]);
    }
    free(pickle->texts);
    free(pickle->containers);
    json_decref(pickle->json);
}

struct gp_pickled gp_pickle_member(struct gp_pickled dict, const char *key)
{
    size_t count = dict.type == GP_PICKLED_DICT ? gp_min(dict.items->count, 2 * MAX_KEYS) : 0;

    for (size_t i = 0; i + 1 < count; i += 2) {
        const struct gp_pickled *name = &dict.items->values[i];
        if (name->type == GP_PICKLED_TEXT && strcmp(name->text, key) == 0)
            return name[1];
    }
    return (struct gp_pickled){0};
}
