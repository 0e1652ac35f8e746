/* The two short cuts to a trace's events give the same ones as the general reader. */
#include "analysis/event_log.h"
#include "read/fast_path.h"
#include "read/reader.h"
#include "trace/format.h"

#include <criterion/criterion.h>
#include <stdlib.h>

static unsigned seed = 1;

/* As often short as long. */
static uint64_t random_bits(int most)
{
    uint64_t bits = (uint64_t)rand_r(&seed) << 31 | rand_r(&seed);
    return bits & ((UINT64_C(1) << rand_r(&seed) % (most + 1)) - 1);
}

static struct gp_event usual_event(void)
{
    static const struct gp_event kinds[] = {
        {GP_OP_ALLOC, .api = GP_API_MEM_ALLOC},
        {GP_OP_ALLOC, .api = GP_API_MEM_ALLOC_ASYNC},
        {GP_OP_FREE, .api = GP_API_MEM_FREE},
        {GP_OP_FREE, GP_API_MEM_FREE_ASYNC, .held = true},
        {.op = GP_OP_TENSOR_ALLOC},
        {.op = GP_OP_TENSOR_FREE},
    };
    struct gp_event event = kinds[rand_r(&seed) % GP_COUNT(kinds)];

    event.seq = random_bits(40);
    event.addr = random_bits(62);
    event.size = 1 + random_bits(52);
    event.device = (int)random_bits(6);
    event.pool = event.api ? random_bits(32) : 0;
    event.thread = random_bits(32);
    event.time_ns = random_bits(53);
    event.stream = event.op == GP_OP_TENSOR_FREE ? 0 : random_bits(62);
    event.lane = random_bits(10);
    event.stack = random_bits(32);
    event.driver_ns = random_bits(30);
    event.wait_ns = random_bits(30);
    return event;
}

static bool are_equal(const struct gp_event *a, const struct gp_event *b)
{
    struct gp_text first = {0}, second = {0};

    gp_format_event(&first, NULL, a);
    gp_format_event(&second, NULL, b);
    bool is_equal = strcmp(gp_text_string(&first), gp_text_string(&second)) == 0;
    gp_text_destroy(&first);
    gp_text_destroy(&second);
    return is_equal;
}

static char window[1024];

static struct gp_input input_of(const struct gp_event *event)
{
    static struct gp_error error;
    struct gp_text line = {0};

    gp_format_event(&line, NULL, event);
    memset(window, '\n', sizeof window - 1);
    memcpy(window + 1, line.data, line.length);
    gp_text_destroy(&line);
    return (struct gp_input){"t", .at = window, .end = window + sizeof window - 1, .error = &error};
}

Test(fast_path, takes_all_the_usual_records_that_the_shim_writes)
{
    for (int i = 0; i < 2000; i++) {
        struct gp_event written = usual_event(), read = {0};
        struct gp_input input = input_of(&written);
        struct gp_token json;
        if (!gp_read_fast_path(&input, &json, &read) || !are_equal(&read, &written))
            cr_assert_fail("%s", window);
    }
}

Test(fast_path, agrees_with_the_general_reader_on_damaged_records)
{
    static const char likely[] = "0000019999afFgx\",:{}-.e \n";
    int accepted = 0, refused = 0;

    for (int i = 0; i < 20000; i++) {
        struct gp_event written = usual_event(), fast = {0}, general = {0};
        struct gp_reader reader = {.input = input_of(&written)};
        struct gp_input input = reader.input;
        struct gp_record record;
        struct gp_token json;

        char *at = window + rand_r(&seed) % (strchr(window, '}') + 1 - window);
        int inserted = rand_r(&seed) % 4, removed = rand_r(&seed) % 2;
        memmove(at + inserted, at + removed, sizeof window / 2);
        memset(at, likely[rand_r(&seed) % strlen(likely)], inserted);

        if (!gp_read_fast_path(&input, &json, &fast)) {
            refused += input.at == window;
            continue;
        }
        accepted++;
        if (gp_record_next(&reader.input, &record) != GP_OK ||
            gp_read_trace_event(&reader, &record, &general) != GP_OK ||
            !are_equal(&fast, &general) || input.at != reader.input.at ||
            input.line != reader.input.line || json.text != record.json.text ||
            json.length != record.json.length)
            cr_assert_fail("%s", window);
    }
    cr_assert(accepted > 2000 && refused > 2000 && accepted + refused == 20000);
}

Test(event_log, gives_back_each_event_with_its_line_and_oom_state)
{
    static struct gp_event events[10000];
    static struct gp_event_log log;
    static struct gp_log_cursor cursor;
    const struct gp_oom_state states[] = {{.capacity = 7}, {.available = 9, .group.name = "g"}};

    gp_event_log_open(&log);
    for (size_t i = 0; i < GP_COUNT(events); i++) {
        events[i] = i % 5 == 4 ? events[i - 1] : usual_event();
        events[i].oom_state = i % 7 < 2 ? &states[i % 7] : NULL;
        gp_event_log_append(&log, &events[i], i + i / 3);
    }
    cr_assert(gp_event_log_flush(&log) == 0 && log.length > 4 * GP_EVENT_LOG_BUFFER);

    gp_log_cursor_init(&cursor, &log);
    for (size_t i = 0; i < GP_COUNT(events); i++)
        if (gp_log_cursor_next(&cursor) != GP_OK || cursor.entry.line != i + i / 3 ||
            !are_equal(&cursor.entry.event, &events[i]))
            cr_assert_fail("event %zu", i);
    cr_assert(gp_log_cursor_next(&cursor) == GP_END);
    gp_event_log_close(&log);
}
