#include "flags/units.h"

#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#define DIGITS "0123456789"
#define BLANKS " \t\r\n"

bool gp_is_one_of(const char *word, const char *const *words)
{
    for (; *words; words++)
        if (strcasecmp(word, *words) == 0)
            return true;
    return false;
}

bool gp_unwrap(char out[static PATH_MAX], const char *text)
{
    const char *end = text + strlen(text);
    for (;;) {
        while (text < end && strchr(BLANKS, *text))
            text++;
        while (text < end && strchr(BLANKS, end[-1]))
            end--;
        if (end - text < 2 || !strchr("\"'", *text) || end[-1] != *text)
            break;
        text++;
        end--;
    }
    return snprintf(out, PATH_MAX, "%.*s", (int)(end - text), text) < PATH_MAX;
}

/* strtod() alone would also take hex and "inf". */
const char *gp_parse_decimal(const char *text, double *value)
{
    char *end;
    *value = gp_parse_real(text, &end);
    size_t length = end - text;
    if (length == 0 || strspn(text, DIGITS ".eE+-") < length)
        return NULL;
    bool underflowed = *value == 0 && strcspn(text, "123456789") < strcspn(text, "eE ");
    return underflowed ? NULL : end;
}

static bool parse_unit(const char *text, uint64_t *unit)
{
    static const char prefixes[] = "kmgt";

    text += strspn(text, BLANKS);
    if (!*text)
        return true;
    if (gp_is_one_of(text, (const char *[]){"b", "byte", "bytes", NULL})) {
        *unit = 1;
        return true;
    }
    const char *prefix = strchr(prefixes, tolower((unsigned char)*text));
    if (!prefix || !gp_is_one_of(text + 1, (const char *[]){"", "b", "i", "ib", NULL}))
        return false;
    *unit = GP_KIB << 10 * (prefix - prefixes);
    return true;
}

bool gp_parse_size(const char *text, uint64_t unit, uint64_t *bytes)
{
    char clean[PATH_MAX];
    double number;
    if (!gp_unwrap(clean, text) || clean[0] == '-')
        return false;
    const char *rest = gp_parse_decimal(clean, &number);
    if (!rest || !parse_unit(rest, &unit))
        return false;

    double exact = number * (double)unit;
    if (exact > (double)GP_SIZE_MAX)
        return false;
    uint64_t whole = (uint64_t)exact;
    *bytes = whole + ((double)whole < exact);
    return true;
}

bool gp_parse_percent(const char *text, double *percent)
{
    char clean[PATH_MAX];
    double number;
    const char *rest = gp_unwrap(clean, text) ? gp_parse_decimal(clean, &number) : NULL;
    if (!rest || strcmp(rest + strspn(rest, BLANKS), "%") != 0 || number < 0 || number > 100)
        return false;
    *percent = number;
    return true;
}
