#include "base/text.h"

#include "base/digits.h"

#include <fnmatch.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

bool gp_text_grow(struct gp_text *text, size_t more)
{
    size_t capacity = gp_max(2 * text->capacity, text->length + more + 256);
    char *data = realloc(text->data, capacity);
    if (!data) {
        text->failed = true;
        return false;
    }
    text->data = data;
    text->capacity = capacity;
    return true;
}

void gp_text_decimal(struct gp_text *text, uint64_t value)
{
    if (gp_text_reserve(text, GP_DIGITS_ROOM))
        text->length = gp_put_decimal(text->data + text->length, value) - text->data;
}

/* glibc answers with a static object for this locale, so there is nothing to fail or to free. */
static locale_t c_locale(void)
{
    return newlocale(LC_ALL_MASK, "C", NULL);
}

double gp_parse_real(const char *string, char **end)
{
    return strtod_l(string, end, c_locale());
}

bool gp_glob_matches(const char *glob, const char *string)
{
    locale_t before = uselocale(c_locale());
    bool matches = fnmatch(glob, string, FNM_EXTMATCH) == 0;
    uselocale(before);
    return matches;
}

void gp_text_real(struct gp_text *text, double value)
{
    char digits[32];
    locale_t before = uselocale(c_locale());
    for (int precision = 15; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (gp_parse_real(digits, NULL) == value)
            break;
    }
    uselocale(before);
    gp_text_put(text, digits);
}

/* The length of the well-formed multi-byte UTF-8 sequence at `at`, or 0. */
static size_t utf8_length(const unsigned char *at)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};

    if (*at < 0xc0 || *at >= 0xf8)
        return 0;
    size_t length = 2 + (*at >= 0xe0) + (*at >= 0xf0);
    uint32_t code = *at & (0x7f >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

void gp_text_quoted(struct gp_text *text, const char *string)
{
    gp_text_put(text, "\"");
    while (*string) {
        unsigned char byte = *string;
        size_t length = byte < 0x80 ? 1 : utf8_length((const unsigned char *)string);
        if (length == 0 || byte < ' ' || byte == 0x7f) {
            char escape[8];
            snprintf(escape, sizeof escape, "\\u%04x", length ? byte : 0xfffd);
            gp_text_put(text, escape);
            length = 1;
        } else {
            if (byte == '"' || byte == '\\')
                gp_text_put(text, "\\");
            gp_text_bytes(text, string, length);
        }
        string += length;
    }
    gp_text_put(text, "\"");
}

const char *gp_text_string(struct gp_text *text)
{
    if (!text->data || text->failed)
        return "";
    text->data[text->length] = '\0'; /* every append leaves this byte spare */
    return text->data;
}

char *gp_text_next(struct gp_text *text, char separator, size_t *offset)
{
    if (*offset >= text->length)
        return NULL;
    char *piece = text->data + *offset, *end = memchr(piece, separator, text->length - *offset);
    size_t length = end ? (size_t)(end - piece) : text->length - *offset;

    piece[length] = '\0';
    *offset += length + 1;
    return piece;
}

void gp_text_destroy(struct gp_text *text)
{
    free(text->data);
    *text = (struct gp_text){0};
}
