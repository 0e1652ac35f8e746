#include "base/text.h"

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

/* Extends the text by `count` bytes, and returns the end of them to write backwards from. */
static char *extend(struct gp_text *text, size_t count)
{
    if (GP_UNLIKELY(text->capacity - text->length <= count) && !gp_text_grow(text, count))
        return NULL;
    text->length += count;
    return text->data + text->length;
}

#define TENS(tens)                                                                                 \
    tens "0" tens "1" tens "2" tens "3" tens "4" tens "5" tens "6" tens "7" tens "8" tens "9"

void gp_text_decimal(struct gp_text *text, uint64_t value)
{
    static const char pairs[] = TENS("0") TENS("1") TENS("2") TENS("3") TENS("4") TENS("5")
        TENS("6") TENS("7") TENS("8") TENS("9");

    size_t digits = 1;
    for (uint64_t bound = 10; digits < 20 && value >= bound; bound *= 10)
        digits++;
    char *at = extend(text, digits);
    if (!at)
        return;
    for (; value >= 100; value /= 100)
        memcpy(at -= 2, &pairs[value % 100 * 2], 2);
    if (value >= 10)
        memcpy(at - 2, &pairs[value * 2], 2);
    else
        at[-1] = (char)('0' + value);
}

void gp_text_hex(struct gp_text *text, uint64_t value)
{
    size_t digits = (67 - __builtin_clzll(value | 1)) / 4;
    char *at = extend(text, digits + 2);
    if (!at)
        return;
    for (; digits > 0; digits--, value >>= 4)
        *--at = "0123456789abcdef"[value & 15];
    *--at = 'x';
    *--at = '0';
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

void gp_text_destroy(struct gp_text *text)
{
    free(text->data);
    *text = (struct gp_text){0};
}
