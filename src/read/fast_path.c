#include "read/fast_path.h"

/* The window must hold this much, so that no step below has to look for its end. */
#define LONGEST_LINE 512
#define MAX_DIGITS   16

struct cursor {
    const char *at;
    bool failed; /* the steps after a failure do no harm, so only the last one checks */
};

static bool accept(struct cursor *cursor, const char *text)
{
    if (memcmp(cursor->at, text, strlen(text)) != 0)
        return false;
    cursor->at += strlen(text);
    return true;
}

static void expect(struct cursor *cursor, const char *text)
{
    if (!accept(cursor, text))
        cursor->failed = true;
}

static uint64_t number(struct cursor *cursor, uint64_t most)
{
    uint64_t sum = 0;
    size_t count = 0;

    for (unsigned digit; count < MAX_DIGITS && (digit = cursor->at[count] - '0') <= 9; count++)
        sum = 10 * sum + digit;
    cursor->at += count;
    cursor->failed |= count == 0 || sum > most;
    return sum;
}

static uint64_t required(struct cursor *cursor, const char *key, uint64_t most)
{
    expect(cursor, key);
    return number(cursor, most);
}

static uint64_t optional(struct cursor *cursor, const char *key, uint64_t most)
{
    return accept(cursor, key) ? number(cursor, most) : 0;
}

static uint64_t address(struct cursor *cursor, const char *key)
{
    uint64_t sum = 0;
    size_t count = 0;

    expect(cursor, key);
    for (int digit; count < MAX_DIGITS && (digit = gp_hex_digit(cursor->at[count])) >= 0; count++)
        sum = sum << 4 | digit;
    cursor->at += count;
    cursor->failed |= count == 0 || sum > INT64_MAX;
    expect(cursor, "\"");
    return sum;
}

static enum gp_op op(struct cursor *cursor)
{
    expect(cursor, ",\"op\":\"");
    bool is_tensor = accept(cursor, "tensor_");
    if (accept(cursor, "alloc\""))
        return is_tensor ? GP_OP_TENSOR_ALLOC : GP_OP_ALLOC;
    expect(cursor, "free\"");
    return is_tensor ? GP_OP_TENSOR_FREE : GP_OP_FREE;
}

static enum gp_api api(struct cursor *cursor)
{
    expect(cursor, ",\"api\":\"cuMem");
    bool allocates = accept(cursor, "Alloc");
    if (!allocates)
        expect(cursor, "Free");
    bool is_async = accept(cursor, "Async");
    expect(cursor, "\"");
    if (allocates)
        return is_async ? GP_API_MEM_ALLOC_ASYNC : GP_API_MEM_ALLOC;
    return is_async ? GP_API_MEM_FREE_ASYNC : GP_API_MEM_FREE;
}

GP_HOT bool gp_read_fast_path(struct gp_input *input, struct gp_token *json, struct gp_event *event)
{
    struct cursor cursor = {.at = input->at};
    if (input->end - input->at < LONGEST_LINE)
        return false;

    event->seq = required(&cursor, "\n{\"seq\":", INT64_MAX);
    event->op = op(&cursor);
    unsigned keys = gp_op_forms[event->op].keys;
    event->addr = address(&cursor, ",\"addr\":\"0x");
    event->size = required(&cursor, ",\"size\":", GP_SIZE_MAX);
    event->device = (int)required(&cursor, ",\"dev\":", GP_MAX_DEVICES - 1);
    event->pool = optional(&cursor, ",\"pool\":", UINT32_MAX);
    event->thread = required(&cursor, ",\"thread\":", UINT32_MAX);
    event->time_ns = required(&cursor, ",\"time_ns\":", UINT64_MAX);
    if (keys & GP_KEY_STREAM)
        event->stream = address(&cursor, ",\"stream\":\"0x");
    if (keys & GP_KEY_API)
        event->api = api(&cursor);
    event->lane = optional(&cursor, ",\"lane\":", GP_MAX_LANES - 1);
    event->held = accept(&cursor, ",\"held\":true");
    event->stack = optional(&cursor, ",\"stack\":", UINT32_MAX);
    event->driver_ns = optional(&cursor, ",\"driver_ns\":", GP_SIZE_MAX);
    event->wait_ns = optional(&cursor, ",\"wait_ns\":", GP_SIZE_MAX);
    expect(&cursor, "}");
    if (cursor.failed || event->size == 0)
        return false;

    *json = (struct gp_token){input->at + 1, cursor.at - input->at - 1};
    input->at += json->length + 1;
    input->line++;
    return true;
}
