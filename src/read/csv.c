#include "read/csv.h"

#include "base/clock.h"

#include <ctype.h>

enum gp_status gp_csv_next(struct gp_input *input, struct gp_csv_row *row)
{
    size_t blanks = 0;

    for (enum gp_status status; (status = gp_input_skip(input, "\r\n")) != GP_END;) {
        size_t length = 0;
        while (status == GP_OK) {
            length += strcspn(input->at + length, "\r\n");
            if (input->at + length < input->end)
                break;
            status = gp_input_more(input);
        }
        if (status == GP_INVALID)
            return status;

        *row = (struct gp_csv_row){{input->at, length}, .terminated = status == GP_OK};
        input->at += length;
        if (strspn(row->line.text, ",;\t \"") < length)
            return GP_OK;
        if ((blanks += length + 1) > GP_BLANKS_MAX)
            return gp_input_refuse_blanks(input);
    }
    return GP_END;
}

static bool is_wrapping(char c)
{
    return c == ' ' || c == '"' || c == '\t';
}

void gp_csv_split(struct gp_csv_row *row, char separator)
{
    const char *end = row->line.text + row->line.length;

    row->count = 0;
    for (const char *start = row->line.text, *at = start; start <= end; start = ++at) {
        for (bool quoted = false; at < end && (quoted || *at != separator); at++)
            quoted ^= *at == '"';
        const char *stop = at;
        while (start < stop && is_wrapping(*start))
            start++;
        while (start < stop && is_wrapping(stop[-1]))
            stop--;
        if (row->count < GP_CSV_CELLS)
            row->cells[row->count] = (struct gp_token){start, stop - start};
        row->count++;
    }
}

/* The length of a separator of thousands at `at`, or 0. */
static size_t group_mark(const char *at, const char *end)
{
    static const char *const marks[] = {",", ".", " ", "'", "\u00a0", "\u202f", "\u2019"};

    for (size_t i = 0; i < GP_COUNT(marks); i++)
        if ((size_t)(end - at) >= strlen(marks[i]) && memcmp(at, marks[i], strlen(marks[i])) == 0)
            return strlen(marks[i]);
    return 0;
}

const char *gp_csv_whole(struct gp_token cell, uint64_t *value)
{
    const char *at = cell.text, *end = at + cell.length, *first_mark = NULL;
    char digits[24];
    size_t count = 0, run = 0, groups = 0;

    if (gp_token_decimal(cell, value))
        return NULL;
    if (memmem(at, cell.length, "E+", 2) || memmem(at, cell.length, "e+", 2))
        return "every digit, but a spreadsheet has rounded it; use the original log";
    for (size_t zeros = 1; zeros <= 2 && zeros + 1 < cell.length; zeros++)
        if (memcmp(end - zeros, "00", zeros) == 0 &&
            (*(end - zeros - 1) == '.' || *(end - zeros - 1) == ',')) {
            end -= zeros + 1;
            break;
        }
    for (size_t mark; at < end && count < sizeof digits; at += mark ? mark : 1) {
        if (!(mark = group_mark(at, end))) {
            digits[count++] = *at;
            run++;
        } else if (groups++ ? run != 3 || memcmp(at, first_mark, mark) != 0 : run < 1 || run > 3) {
            return "a whole number";
        } else {
            first_mark = at;
            run = 0;
        }
    }
    if (at < end || (groups && run != 3) ||
        !gp_token_decimal((struct gp_token){digits, count}, value))
        return "a whole number";
    bool may_be_fraction = groups == 1 && end == cell.text + cell.length && *value % 1000 == 0 &&
                           (*first_mark == '.' || *first_mark == ',');
    return may_be_fraction ? "digits only, since its zeros may be thousands or a fraction" : NULL;
}

bool gp_csv_time_of_day(struct gp_token cell, uint64_t *ns)
{
    const char *at = cell.text, *end = at + cell.length;
    uint64_t parts[3] = {0}, fraction = 0, unit = GP_NS_PER_S;

    /* A spreadsheet shows a time with a fraction as minutes and seconds only. */
    bool has_hours = memchr(at, ':', cell.length) != memrchr(at, ':', cell.length);
    if (!has_hours && !memchr(at, '.', cell.length) && !memchr(at, ',', cell.length))
        return false;

    for (int i = !has_hours; i < 3; i++) {
        if (i > !has_hours && (at == end || *at++ != ':'))
            return false;
        for (int digits = 0; digits < 2 && at < end && isdigit((unsigned char)*at); digits++)
            parts[i] = 10 * parts[i] + (*at++ - '0');
    }
    if (at < end && (*at == '.' || *at == ','))
        while (++at < end && isdigit((unsigned char)*at))
            fraction += (unit /= 10) * (*at - '0');
    if (end - at >= 2 && toupper((unsigned char)end[-1]) == 'M')
        parts[0] = parts[0] % 12 + (toupper((unsigned char)end[-2]) == 'P' ? 12 : 0);
    *ns = ((parts[0] * 60 + parts[1]) * 60 + parts[2]) * GP_NS_PER_S + fraction;
    return true;
}
