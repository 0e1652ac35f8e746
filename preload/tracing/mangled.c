#include "tracing/mangled.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS   "0123456789"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
/* Bounds the recursion, which is on the job's stack. */
#define MAX_DEPTH 32

/* The grammar is the Itanium C++ ABI's. Each function returns what follows the part that it read.
 */

static bool is_one_of(char character, const char *set)
{
    return character && strchr(set, character);
}

/* An identifier follows its length. */
static const char *read_identifier(const char *at, const char **start, size_t *length)
{
    char *after;

    *length = strtoul(at, &after, 10);
    *start = after;
    *length = strnlen(after, *length);
    return after + *length;
}

static const char *skip_past(const char *at, char last)
{
    at = strchrnul(at, last);
    return at + (*at != '\0');
}

static const char *skip_group(const char *at, bool is_name, int depth);

/* One part of a type. Only nesting is followed, so an expression may mislead it. */
static const char *skip_part(const char *at, bool is_in_name, int depth)
{
    const char *unused;
    size_t length;

    if (is_one_of(*at, DIGITS))
        return read_identifier(at, &unused, &length);
    /* A substitution, a template's parameter, or an array's length. */
    if (is_one_of(*at, "STA") && at[1 + strspn(at + 1, DIGITS CAPITALS)] == '_')
        return skip_past(at, '_');
    if (strncmp(at, "Ul", 2) == 0) /* a lambda's parameters, and its number */
        return skip_past(skip_group(at + 2, false, depth), '_');
    if (*at == 'D' && is_one_of(at[1], "Tt")) /* decltype */
        return skip_group(at + 2, false, depth);
    if (is_one_of(*at, "SD") && at[1])
        return at + 2;
    if (strncmp(at, "L_Z", 3) == 0) /* a function, as an argument */
        return skip_group(at + 3 + (at[3] == 'L'), false, depth);
    if (*at == 'L' && !is_in_name && at[1] && depth < MAX_DEPTH) /* a type, and then a value */
        return skip_past(skip_part(at + 1, false, depth + 1), 'E');
    if (*at == 'Z' && at[1] == 'L') /* something local to a static function */
        return skip_group(at + 2, false, depth);
    return is_one_of(*at, "INJFXZ") ? skip_group(at + 1, *at == 'N', depth) : at + 1;
}

/* Up to the E that ends it. A group that is nested too deeply takes the rest of the symbol. */
static const char *skip_group(const char *at, bool is_name, int depth)
{
    if (depth >= MAX_DEPTH)
        return strchr(at, '\0');
    while (*at && *at != 'E')
        at = skip_part(at, is_name, depth + 1);
    return skip_past(at, 'E');
}

static void append(char *text, const char *prefix, const char *part, size_t length)
{
    size_t used = strlen(text);
    snprintf(text + used, GP_PLAIN_NAME_MAX - used, "%s%s%.*s", used ? "::" : "", prefix,
             (int)length, part);
}

/* What stands where an identifier could; NULL if it is not known. */
static const char *abbreviation(const char *at)
{
    static const char *const known[][2] = {
        {"St", "std"},          {"Sa", "std::allocator"}, {"Ss", "std::string"},
        {"cl", "operator()"},   {"ix", "operator[]"},     {"aS", "operator="},
        {"nw", "operator new"}, {"na", "operator new[]"},
    };

    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strncmp(at, known[i][0], 2) == 0)
            return known[i][1];
    return NULL;
}

const char *gp_plain_name(char text[static GP_PLAIN_NAME_MAX], const char *symbol)
{
    if (strncmp(symbol, "_Z", 2) != 0)
        return symbol;

    const char *at = symbol + 1 + strspn(symbol + 1, "Z"), *name = "", *tag;
    bool is_nested = *at == 'N', is_done = false;
    size_t length = 0, tag_length;

    text[0] = '\0';
    at += is_nested ? 1 + strspn(at + 1, "rVKRO") : 0;
    while (!is_done && *at != 'E') {
        if (*at == 'L') { /* static */
            at++;
        } else if (*at == 'I') {
            at = skip_group(at + 1, false, 0);
        } else if (*at == 'B') {
            at = read_identifier(at + 1, &tag, &tag_length);
        } else if (is_one_of(*at, DIGITS)) {
            at = read_identifier(at, &name, &length);
            if (strncmp(name, "_GLOBAL__N", 10) != 0) /* an anonymous namespace */
                append(text, "", name, length);
            is_done = !is_nested;
        } else if (is_one_of(*at, "CD") && is_one_of(at[1], DIGITS)) {
            append(text, *at == 'D' ? "~" : "", name, length);
            at += 2;
        } else if (abbreviation(at)) {
            append(text, abbreviation(at), "", 0);
            is_done = !is_nested && *at != 'S';
            at += 2;
        } else {
            append(text, "...", "", 0);
            is_done = true;
        }
    }
    return *text && strcmp(text, "...") != 0 ? text : symbol;
}
