#include "read/file_type.h"

#include "read/token.h"
#include "trace/format.h"

#include <fnmatch.h>
#include <stdio.h>

#define BLANKS       " \t\r\n"
#define PICKLE_START '\x80'

#define GIVE_INSTEAD                                                                               \
    "give a trace from `growpool run --trace`, or a snapshot from "                                \
    "torch.cuda.memory._dump_snapshot()"
#define RMM_DEBUG_LOG                                                                              \
    "RMM's debug log; give its CSV log of allocations, from rmm.reinitialize(logging=True, "       \
    "log_file_name=...) or a logging_resource_adaptor"

#define MAGIC(bytes) .magic = {bytes, sizeof(bytes) - 1}

static const struct {
    size_t offset;
    struct gp_token magic;
    const char *description;
} binary_types[] = {
    {0, MAGIC("\3757zXZ\0"), "compressed with xz; unpack it, or pipe it from `xz -dc` to -"},
    {0, MAGIC("\x28\xb5\x2f\xfd"),
     "compressed with zstd; unpack it, or pipe it from `zstd -dc` to -"},
    {0, MAGIC("\x04\x22\x4d\x18"),
     "compressed with lz4; unpack it, or pipe it from `lz4 -dc` to -"},
    {4, MAGIC("1AY&SY"), "compressed with bzip2; unpack it, or pipe it from `bzip2 -dc` to -"},
    {0, MAGIC("\x1f\x8b"), "gzipped twice; unpack it once with `gunzip`"},
    {257, MAGIC("ustar\0"),
     "a tar archive; unpack it with `tar -xf`, and give the files or folder"},
    {257, MAGIC("ustar  \0"),
     "a tar archive; unpack it with `tar -xf`, and give the files or folder"},
    {0, MAGIC("7z\xbc\xaf"), "a 7-Zip archive; unpack it, and give the files or folder"},
    {0, MAGIC("Rar!\x1a"), "a RAR archive; unpack it, and give the files or folder"},
    {0, MAGIC("PK\3\4"),
     "a zip file; unpack it, or save a workbook as CSV. A snapshot must come from "
     "torch.cuda.memory._dump_snapshot(), not torch.save()"},
    {0, MAGIC("\xd0\xcf\x11\xe0"), "an Office document; save a workbook as CSV"},
    {0, MAGIC("SQLite format 3\0"), "an SQLite database, as Nsight Systems exports; " GIVE_INSTEAD},
};

/* Patterns for the first line. */
static const struct {
    const char *pattern, *description;
} text_types[] = {
    {"*----- RMM LOG *", RMM_DEBUG_LOG},
    {"\\[*]\\[??:??:??:??????]*", RMM_DEBUG_LOG},
    {"<!doctype html*", "a web page; give the trace or snapshot that it was made from"},
    {"<html*", "a web page; give the trace or snapshot that it was made from"},
    {"version https://git-lfs.*", "a Git LFS pointer; fetch the file itself with `git lfs pull`"},
    {"|=====*|", "a table, as torch.cuda.memory_summary() prints; " GIVE_INSTEAD},
};

/* NULL if the file is of none of those types. */
static const char *describe_foreign(const struct gp_input *input)
{
    size_t length = input->end - input->at;
    const char *text = input->at + strspn(input->at, BLANKS);
    char line[256];

    for (size_t i = 0; i < GP_COUNT(binary_types); i++) {
        struct gp_token magic = binary_types[i].magic;
        if (binary_types[i].offset + magic.length <= length &&
            memcmp(input->at + binary_types[i].offset, magic.text, magic.length) == 0)
            return binary_types[i].description;
    }
    snprintf(line, sizeof line, "%.*s", (int)strcspn(text, "\r\n"), text);
    for (size_t i = 0; i < GP_COUNT(text_types); i++)
        if (*text != '{' && fnmatch(text_types[i].pattern, line, FNM_CASEFOLD) == 0)
            return text_types[i].description;
    return NULL;
}

/* Whether the text opens an object, or an array that holds no plain value first. */
static bool is_json(const char *text)
{
    text += strspn(text, BLANKS "[");
    return *text == '{' || *text == ']';
}

static bool has_key(const char *json, const char *quoted_key)
{
    while ((json = strstr(json, quoted_key))) {
        json += strlen(quoted_key);
        if (json[strspn(json, BLANKS)] == ':')
            return true;
    }
    return false;
}

bool gp_is_verb_result(const char *json)
{
    json += strspn(json, BLANKS);
    if (*json++ != '{')
        return false;
    json += strspn(json, BLANKS);
    struct gp_token first_key = {json, strcspn(json, ":" BLANKS)};
    return (gp_token_is(first_key, "\"trace\"") || gp_token_is(first_key, "\"ok\"")) &&
           has_key(json, "\"format\"") && has_key(json, "\"events\"");
}

static enum gp_status type_of_json(const struct gp_input *input, enum gp_file_type *type)
{
    const char *json = input->at;

    *type = GP_FILE_TRACE;
    if (gp_is_verb_result(json))
        return gp_input_fail(input, 1,
                             "this is a result of a verb's --json; give the trace or snapshot that "
                             "it was made from");
    if (strstr(json, "\"" GP_TRACE_FORMAT "\"") || strstr(json, "\"" GP_DUMP_FORMAT "\""))
        return GP_OK;
    if (has_key(json, "\"traceEvents\"") || has_key(json, "\"ph\""))
        return gp_input_fail(
            input, 1, "this is a Chrome trace, %s",
            has_key(json, "\"schemaVersion\"")
                ? "from PyTorch's profiler; " GIVE_INSTEAD
                : "as `growpool export` and profilers write for Perfetto; " GIVE_INSTEAD);
    if (has_key(json, "\"segments\"") || has_key(json, "\"device_traces\"") ||
        has_key(json, "\"total_size\"") || has_key(json, "\"requested_size\""))
        *type = GP_FILE_JSON_SNAPSHOT;
    return GP_OK;
}

enum gp_status gp_file_type_of(const struct gp_input *input, enum gp_file_type *type)
{
    *type = GP_FILE_PICKLE;
    if (*input->at == PICKLE_START)
        return GP_OK;

    const char *foreign = describe_foreign(input);
    if (foreign)
        return gp_input_fail(input, 1, "this is %s", foreign);
    if (is_json(input->at))
        return type_of_json(input, type);
    if (!*input->at && input->at < input->end)
        return gp_input_fail(input, 1,
                             "it begins with a NUL byte: it is binary, or a crash lost its text");
    *type = GP_FILE_CSV;
    return GP_OK;
}
