/* Flag values as people type them, and text as we write it. */
#include "base/emit.h"
#include "rig.h"

#include "base/map.h"
#include "flags/value.h"

#include <criterion/criterion.h>
#include <stdio.h>

static bool parses(struct gp_flags *flags, const char *name, const char *text)
{
    return gp_value_parse(flags, gp_flag_named(name), text);
}

Test(values, sizes_as_people_type_them)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {
        {"512", 512 * MIB},     {"0.5", MIB / 2},
        {".5", MIB / 2},        {"10GB", 10 * GP_GIB},
        {"10g", 10 * GP_GIB},   {"1.5 GiB", 1536 * MIB},
        {"2Gi", 2 * GP_GIB},    {"64kb", 64 * GP_KIB},
        {"4096 B", 4096},       {"1e3", 1000 * MIB},
        {"  512\r", 512 * MIB}, {"\"10 GB\"\r\n", 10 * GP_GIB},
        {"' 8 '", 8 * MIB},     {"0", 0},
        {"0.0000000001", 1},
    };
    struct gp_flags flags;

    for (size_t i = 0; i < GP_COUNT(cases); i++) {
        cr_assert(parses(&flags, "gpu_memory_limit_mb", cases[i].text), "%s", cases[i].text);
        cr_assert_eq(flags.limits[0].bytes, cases[i].bytes, "%s", cases[i].text);
    }
}

Test(values, a_doubtful_size_is_refused_and_changes_nothing)
{
    static const char *const cases[] = {
        "",      " ",       "1,5",
        "1,024", "-1",      "-0",
        "1e400", "1e-400",  "99999999999999999999",
        "abc",   "0x10",    "inf",
        "nan",   "10X",     "10 GBs",
        "1 0",   "1.2.3",   "9000000TB",
        "GB",    "0%",      "101%",
        "-5%",   "%",       "25%%",
        "0:1,5", "1,5:2GB", "0:1,0:2",
        "64:1",  "0:",      ":1",
        "0:1,",  "-1:1",    "0,1:5",
        "\"5",   "none",    "unlimited",
    };
    struct gp_flags flags = {.limits[0].bytes = 7};

    for (size_t i = 0; i < GP_COUNT(cases); i++)
        cr_assert_not(parses(&flags, "gpu_memory_limit_mb", cases[i]), "%s", cases[i]);
    cr_assert_eq(flags.limits[0].bytes, 7);
}

Test(values, a_budget_is_the_devices_limit_less_the_overhead)
{
    static const struct {
        const char *settings;
        uint64_t capacity, first, second; /* MiB; 0 is no limit */
    } cases[] = {
        {"gpu_memory_limit_mb=10GB", 81920, 10240, 10240},
        {"gpu_memory_limit_mb=50%", 81920, 39936, 39936},
        {"gpu_memory_limit_mb=25%", 4096, 512, 512},
        {"gpu_memory_limit_mb=50% overhead_mb=0", 81920, 40960, 40960},
        {"gpu_memory_limit_mb=1000 overhead_mb=600", 81920, 400, 400},
        {"gpu_memory_limit_mb=1:2GB", 81920, 0, 2048},
        {"gpu_memory_limit_mb=*:25%,0=100", 81920, 100, 19456},
        {"gpu_memory_limit_mb=*:100,1:0", 81920, 100, 0},
    };
    struct gp_flags flags, again;

    for (size_t i = 0; i < GP_COUNT(cases); i++) {
        rig_set(&flags, cases[i].settings);
        for (int device = 0; device < 2; device++) {
            uint64_t mib = device ? cases[i].second : cases[i].first;
            cr_assert_eq(gp_flags_budget(&flags, device, cases[i].capacity * MIB),
                         mib ? mib * MIB : GP_UNLIMITED, "%s", cases[i].settings);
        }
        struct gp_text printed = {0};
        gp_value_print(&printed, &flags, gp_flag_named("gpu_memory_limit_mb"));
        cr_assert(parses(&again, "gpu_memory_limit_mb", gp_text_string(&printed)));
        cr_assert(gp_value_equal(&flags, &again, gp_flag_named("gpu_memory_limit_mb")));
        gp_text_destroy(&printed);
    }
}

Test(values, yes_and_no)
{
    static const char *const words[][2] = {
        {"False", "True"}, {"no", "YES"}, {"off\r", " on"}, {"0", "1"}};
    struct gp_flags flags;

    for (size_t i = 0; i < GP_COUNT(words); i++)
        for (int truth = 0; truth < 2; truth++)
            cr_assert(parses(&flags, "disable", words[i][truth]) && flags.disable == truth);
    cr_assert_not(parses(&flags, "disable", "2"));
    cr_assert_not(parses(&flags, "disable", "ture"));
}

Test(values, other_types_keep_to_their_ranges)
{
    static const char *const cases[][3] = {
        /* flag, good, bad */
        {"alignment_size", "4k", "128"},
        {"alignment_size", "256", "768"},
        {"alloc_fill_value", "-1", "256"},
        {"alloc_fill_value", "255", "1.5"},
        {"fraction_of_gpu_memory_to_use", "50%", "92"},
        {"allocator_strategy", "Naive-Best-Fit", "best"},
        {"max_idle_mb", "unlimited", "-1"},
        {"trace_buffer_kb", "1GB", "2GB"},
        {"trace_file", "a.%p%h%r%q{X}%%", "a.%d"},
        {"trace_file", "", "a.%q{X"},
        {"trace_file", "a b", "100%"},
    };
    struct gp_flags flags;

    for (size_t i = 0; i < GP_COUNT(cases); i++) {
        cr_assert(parses(&flags, cases[i][0], cases[i][1]), "%s", cases[i][1]);
        cr_assert_not(parses(&flags, cases[i][0], cases[i][2]), "%s", cases[i][2]);
    }
}

Test(values, every_default_parses_and_every_value_survives_printing)
{
    struct gp_flags flags, copy;

    rig_set(&flags,
            "gpu_memory_limit_mb=123456789012B reserve_mb=1B fraction_of_gpu_memory_to_use=0.1");
    for (const struct gp_flag *flag = gp_flag_table; flag < gp_flag_table + gp_flag_count; flag++) {
        struct gp_text text = {0};
        gp_value_print(&text, &flags, flag);
        cr_assert(gp_value_parse(&copy, flag, flag->fallback), "%s", flag->name);
        cr_assert(gp_value_parse(&copy, flag, gp_text_string(&text)), "%s", flag->name);
        cr_assert(gp_value_equal(&copy, &flags, flag), "%s", flag->name);
        gp_text_destroy(&text);
    }
}

static void expect_as_printf(uint64_t value)
{
    struct gp_text text = {0};
    char expected[64];

    gp_emit_number(&text, NULL, value);
    gp_emit_address(&text, NULL, value);
    snprintf(expected, sizeof expected, "%lu,\"0x%lx\"", value, value);
    cr_assert_str_eq(gp_text_string(&text), expected);
    gp_text_destroy(&text);
}

Test(text, numbers_match_printf)
{
    for (uint64_t value = 0; value < 10000; value++) {
        expect_as_printf(value);
        expect_as_printf(value * 10000 + (9999 - value));
        expect_as_printf(gp_hash(value) >> value % 64);
    }
    for (uint64_t power = 1, i = 0; i < 20; i++, power *= 10) {
        expect_as_printf(power - 1);
        expect_as_printf(power);
        expect_as_printf(UINT64_MAX >> 3 * i);
    }
}

Test(text, quoting_gives_valid_json_for_any_bytes)
{
    struct gp_text text = {0};
    gp_text_quoted(&text, "a\"\\\n\xc3\xa9\xff\xc0\x80\xed\xa0\x80\xe2\x82");
    cr_assert_str_eq(gp_text_string(&text), "\"a\\\"\\\\\\u000a\xc3\xa9\\ufffd\\ufffd\\ufffd\\ufffd"
                                            "\\ufffd\\ufffd\\ufffd\\ufffd\"");
    gp_text_destroy(&text);
}

Test(text, the_emitter_puts_commas_only_between_values)
{
    struct gp_text members = {0}, text = {0};

    gp_emit_word(&members, "a", "{");
    gp_emit_bound(&members, "b", GP_UNLIMITED);
    gp_emit_object(&text, NULL);
    gp_emit_if_true(&text, "absent", false);
    gp_emit_array(&text, "list");
    for (int i = 0; i < 2; i++) {
        gp_emit_line_break(&text);
        gp_emit_object(&text, NULL);
        gp_emit_object_end(&text);
    }
    gp_emit_string(&text, NULL, "[, ");
    gp_emit_array_end(&text);
    gp_emit_raw(&text, NULL, gp_text_string(&members));
    gp_emit_object_end(&text);
    cr_assert_str_eq(gp_text_string(&text),
                     "{\"list\":[\n {},\n {},\"[, \"],\"a\":\"{\",\"b\":null}");
    gp_text_destroy(&members);
    gp_text_destroy(&text);
}
