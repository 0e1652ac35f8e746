#include "flags/flags.h"

#include <ctype.h>
#include <strings.h>

#define NAME_MAX_LENGTH 63

/* Real Paddle flags that look like misspellings of ours. */
static const char *const paddle_only_flags[] = {
    "initial_cpu_memory_in_mb",
    "fraction_of_cpu_memory_to_use",
};

/* Insertions, deletions, substitutions and swaps of neighbours, ignoring case. */
static size_t edit_distance(const char *typed, const char *name)
{
    size_t rows = strlen(typed), columns = strlen(name);
    if (rows > NAME_MAX_LENGTH || columns > NAME_MAX_LENGTH)
        return SIZE_MAX;

    unsigned char cost[NAME_MAX_LENGTH + 1][NAME_MAX_LENGTH + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            int letter = tolower((unsigned char)typed[i - 1]);
            uint64_t best = cost[i - 1][j - 1] + (letter != name[j - 1]);
            best = gp_min(best, 1 + gp_min(cost[i - 1][j], cost[i][j - 1]));
            if (i > 1 && j > 1 && letter == name[j - 2] &&
                tolower((unsigned char)typed[i - 2]) == name[j - 1])
                best = gp_min(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

static const char *without_prefix(const char *name)
{
    static const char *const prefixes[] = {"GROWPOOL_", "FLAGS_", "FLAG_"};

    for (size_t i = 0; i < GP_COUNT(prefixes); i++)
        if (strncasecmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return name + strlen(prefixes[i]);
    return name;
}

/* The name without its unit, as in "auto_growth_chunk_size". */
static bool lacks_only_unit(const char *typed, const char *name)
{
    size_t length = strlen(typed);
    if (strncasecmp(typed, name, length) != 0)
        return false;
    const char *rest = name + length;
    return strcmp(rest, "_mb") == 0 || strcmp(rest, "_in_mb") == 0 || strcmp(rest, "_kb") == 0;
}

const struct gp_flag *gp_flag_suggest(const char *name)
{
    const char *typed = without_prefix(name);
    for (size_t i = 0; i < GP_COUNT(paddle_only_flags); i++)
        if (strcmp(typed, paddle_only_flags[i]) == 0)
            return NULL;

    const struct gp_flag *nearest = NULL;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < gp_flag_count; i++) {
        const struct gp_flag *flag = &gp_flag_table[i];
        size_t distance = lacks_only_unit(typed, flag->name) ? 0 : edit_distance(typed, flag->name);
        size_t tolerated = gp_min(strlen(flag->name) / 5, 3);
        if (distance <= tolerated && distance < least) {
            least = distance;
            nearest = flag;
        }
    }
    if (nearest)
        return nearest;

    /* A limit that goes unnoticed does the most harm, so looser guesses at its name count too. */
    bool shared_with_paddle = typed != name && strncasecmp(name, "FLAG", 4) == 0;
    bool about_limit = shared_with_paddle ? strncasecmp(typed, "memory_limit", 12) == 0 ||
                                                strncasecmp(typed, "gpu_mem_limit", 13) == 0 ||
                                                strncasecmp(typed, "gpu_memory_limit", 16) == 0
                                          : strcasestr(typed, "limit") != NULL;
    return about_limit ? gp_flag_named("gpu_memory_limit_mb") : NULL;
}

const struct gp_flag *gp_flag_guess(const char *name)
{
    const char *typed = without_prefix(name);
    size_t length = strlen(typed);

    /* TRACE and DUMP mean the files, as the options do. Otherwise, any name's first words. */
    for (size_t i = 0; i < gp_flag_count; i++) {
        const char *whole = gp_flag_table[i].name;
        if (strncasecmp(typed, whole, length) == 0 && strcmp(whole + length, "_file") == 0)
            return &gp_flag_table[i];
    }
    for (size_t i = 0; i < gp_flag_count; i++) {
        const char *whole = gp_flag_table[i].name;
        if (strncasecmp(typed, whole, length) == 0 && whole[length] == '_')
            return &gp_flag_table[i];
    }
    return strcasestr(typed, "mem") ? gp_flag_named("gpu_memory_limit_mb") : NULL;
}
