#include "flags/value.h"

#include "base/pattern.h"

#include <strings.h>

static bool parse_bool(const char *text, bool *value)
{
    bool yes = gp_is_one_of(text, (const char *[]){"true", "t", "yes", "y", "on", "1", NULL});
    if (!yes && !gp_is_one_of(text, (const char *[]){"false", "f", "no", "n", "off", "0", NULL}))
        return false;
    *value = yes;
    return true;
}

static bool parse_bounded_size(const struct gp_flag *flag, const char *text, uint64_t *value)
{
    uint64_t bytes = GP_UNLIMITED;
    bool is_word = flag->word && strcasecmp(text, flag->word) == 0;
    if (!is_word && !gp_parse_size(text, flag->unit, &bytes))
        return false;
    if (flag->most && bytes > (uint64_t)flag->most)
        return false;
    *value = bytes;
    return true;
}

static bool parse_power_of_two(const struct gp_flag *flag, const char *text, uint64_t *value)
{
    uint64_t bytes;
    if (!gp_parse_size(text, flag->unit, &bytes) || bytes < (uint64_t)flag->least ||
        bytes > (uint64_t)flag->most || bytes & (bytes - 1))
        return false;
    *value = bytes;
    return true;
}

static bool parse_integer(const struct gp_flag *flag, const char *text, int64_t *value)
{
    double number;
    const char *rest = gp_parse_decimal(text, &number);
    if (!rest || *rest || number < (double)flag->least || number > (double)flag->most ||
        number != (double)(int64_t)number)
        return false;
    *value = (int64_t)number;
    return true;
}

static bool parse_fraction(const char *text, double *value)
{
    double number;
    const char *rest = gp_parse_decimal(text, &number);
    if (gp_parse_percent(text, &number))
        number /= 100;
    else if (!rest || *rest || number < 0 || number > 1)
        return false;
    *value = number;
    return true;
}

static bool parse_choice(const struct gp_flag *flag, char *text, int *value)
{
    for (char *dash; (dash = strchr(text, '-'));)
        *dash = '_';
    for (int i = 0; flag->choices[i]; i++) {
        if (strcasecmp(text, flag->choices[i]) == 0) {
            *value = i;
            return true;
        }
    }
    return false;
}

bool gp_value_parse(struct gp_flags *flags, const struct gp_flag *flag, const char *text)
{
    void *field = (char *)flags + flag->offset;
    char clean[PATH_MAX];
    if (!gp_unwrap(clean, text))
        return false;

    switch (flag->type) {
    case GP_FLAG_BOOL:
        return parse_bool(clean, field);
    case GP_FLAG_SIZE:
        return parse_bounded_size(flag, clean, field);
    case GP_FLAG_POWER_OF_TWO:
        return parse_power_of_two(flag, clean, field);
    case GP_FLAG_INTEGER:
        return parse_integer(flag, clean, field);
    case GP_FLAG_FRACTION:
        return parse_fraction(clean, field);
    case GP_FLAG_CHOICE:
        return parse_choice(flag, clean, field);
    case GP_FLAG_PATTERN:
        return gp_pattern_is_valid(clean) && memcpy(field, clean, strlen(clean) + 1);
    case GP_FLAG_LIMITS:
        return gp_limits_parse(field, clean);
    case GP_FLAG_NAME:
        return gp_group_name_is_valid(clean) && memcpy(field, clean, strlen(clean) + 1);
    }
    return false;
}

static void print_integer(struct gp_text *out, int64_t value)
{
    gp_text_put(out, value < 0 ? "-" : "");
    gp_text_decimal(out, value < 0 ? -value : value);
}

void gp_value_describe(struct gp_text *out, const struct gp_flag *flag)
{
    switch (flag->type) {
    case GP_FLAG_BOOL:
        gp_text_put(out, "true or false, yes or no, on or off, 1 or 0");
        break;
    case GP_FLAG_SIZE:
        gp_text_put(out, flag->word ? flag->word : "");
        gp_text_put(out, flag->word ? ", or " : "");
        gp_text_put(out, flag->unit == GP_MIB ? "a size in MiB" : "a size in KiB");
        gp_text_put(out, " (512, 0.5) or with a unit (64MB, 1.5 GiB; GB means GiB), from 0 to ");
        gp_text_put(out, GP_HUMAN(flag->most ? (uint64_t)flag->most : GP_SIZE_MAX));
        break;
    case GP_FLAG_POWER_OF_TWO:
        gp_text_put(out, "a power of two from ");
        gp_text_decimal(out, flag->least / flag->unit);
        gp_text_put(out, " to ");
        gp_text_decimal(out, flag->most / flag->unit);
        break;
    case GP_FLAG_INTEGER:
        gp_text_put(out, "a whole number from ");
        print_integer(out, flag->least);
        gp_text_put(out, " to ");
        print_integer(out, flag->most);
        break;
    case GP_FLAG_FRACTION:
        gp_text_put(out, "a fraction from 0 to 1 (0.5) or a percentage (50%)");
        break;
    case GP_FLAG_CHOICE:
        for (size_t i = 0; flag->choices[i]; i++) {
            if (i > 0)
                gp_text_put(out, flag->choices[i + 1] ? ", " : " or ");
            gp_text_put(out, flag->choices[i]);
        }
        break;
    case GP_FLAG_PATTERN:
        gp_text_put(out, "a path, in which % starts only %p, %h, %r, %q{VAR} or %%");
        break;
    case GP_FLAG_LIMITS:
        gp_text_put(
            out, "a size in MiB (512, 0.5) or with a unit (64MB, 1.5 GiB; GB means GiB), a share "
                 "of the device above 0 (25%), or such limits by device (0:10GB,1:25%,*:2GB)");
        break;
    case GP_FLAG_NAME:
        gp_text_put(out, "a name of at most 64 letters, digits, dots, dashes and underscores");
        break;
    }
}

static void print(struct gp_text *out, const struct gp_flags *flags, const struct gp_flag *flag,
                  void (*put_word)(struct gp_text *, const char *))
{
    const void *field = (const char *)flags + flag->offset;

    switch (flag->type) {
    case GP_FLAG_BOOL:
        gp_text_put(out, *(const bool *)field ? "true" : "false");
        break;
    case GP_FLAG_SIZE:
    case GP_FLAG_POWER_OF_TWO:
        if (*(const uint64_t *)field == GP_UNLIMITED)
            put_word(out, flag->word);
        else
            gp_text_real(out, (double)*(const uint64_t *)field / (double)flag->unit);
        break;
    case GP_FLAG_INTEGER:
        print_integer(out, *(const int64_t *)field);
        break;
    case GP_FLAG_FRACTION:
        gp_text_real(out, *(const double *)field);
        break;
    case GP_FLAG_CHOICE:
        put_word(out, flag->choices[*(const int *)field]);
        break;
    case GP_FLAG_PATTERN:
    case GP_FLAG_NAME:
        put_word(out, field);
        break;
    case GP_FLAG_LIMITS:
        gp_limits_print(out, field, put_word);
        break;
    }
}

void gp_value_print(struct gp_text *out, const struct gp_flags *flags, const struct gp_flag *flag)
{
    print(out, flags, flag, gp_text_put);
}

void gp_value_print_json(struct gp_text *out, const struct gp_flags *flags,
                         const struct gp_flag *flag)
{
    print(out, flags, flag, gp_text_quoted);
}

static size_t field_size(const struct gp_flags *flags, const struct gp_flag *flag)
{
    switch (flag->type) {
    case GP_FLAG_BOOL:
        return sizeof(bool);
    case GP_FLAG_CHOICE:
        return sizeof(int);
    case GP_FLAG_PATTERN:
    case GP_FLAG_NAME:
        return strlen((const char *)flags + flag->offset) + 1;
    case GP_FLAG_LIMITS:
        return sizeof flags->limits;
    default:
        return sizeof(uint64_t);
    }
}

void gp_value_copy(struct gp_flags *to, const struct gp_flags *from, const struct gp_flag *flag)
{
    memcpy((char *)to + flag->offset, (const char *)from + flag->offset, field_size(from, flag));
}

bool gp_value_equal(const struct gp_flags *a, const struct gp_flags *b, const struct gp_flag *flag)
{
    return memcmp((const char *)a + flag->offset, (const char *)b + flag->offset,
                  field_size(a, flag)) == 0;
}
