#include "input/siblings.h"

#include "base/array.h"
#include "base/map.h"
#include "cli/content.h"

#include <dirent.h>
#include <sys/stat.h>

#define MAX_LISTED 4

struct cli_sibling {
    char *path;
    json_t *header; /* NULL until it is read; JSON's null if it is no trace */
};

static uint64_t identity_of(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 ? gp_hash_combine(gp_hash(about.st_dev), about.st_ino) : 0;
}

static void add_operands(struct gp_map *named, char *const *operands)
{
    for (; *operands; operands++)
        cli_check_alloc(gp_map_get_or_create(named, identity_of(*operands), 1));
}

/* `folder` is empty, or ends with a slash. This takes it over. */
static void list_unnamed(struct cli_siblings *siblings, char *folder)
{
    const char *path = *folder ? folder : ".";
    struct dirent **entries = NULL;
    struct gp_map named = {0};

    cli_siblings_destroy(siblings);
    siblings->folder = folder;
    add_operands(&named, siblings->request->operands);
    int count = scandir(path, &entries, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        struct cli_sibling sibling = {cli_format("%s%s", folder, entries[i]->d_name), NULL};
        if (gp_map_get(&named, identity_of(sibling.path)))
            free(sibling.path);
        else
            cli_check_memory(GP_APPEND(siblings->unnamed, siblings->count, sibling));
        free(entries[i]);
    }
    free(entries);
    gp_map_destroy_all(&named);
}

/* Whether the names differ only as a job's do: by a number, a rank or a pid, or by gzip. */
static bool are_alike(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, ".0123456789");
        b += strspn(b, ".0123456789");
        if (*a != *b || !*a)
            return (!*a || strcmp(a, "gz") == 0) && (!*b || strcmp(b, "gz") == 0);
    }
}

static json_t *read_header(const char *path, enum cli_content content)
{
    static struct gp_reader reader;
    struct gp_error error;

    if (cli_content_of(path, &error) != content ||
        gp_reader_open(&reader, path, -1, 0, &error) != GP_OK)
        return json_null();
    json_t *header = json_incref(reader.header);
    gp_reader_close(&reader);
    return header;
}

static uint64_t start_us(const json_t *header)
{
    return gp_json_size(json_object_get(header, "clock_origin"), "unix_us", 0);
}

/* Whether the trace has an event at that time or later. */
static bool lasts_until(const char *path, uint64_t unix_us)
{
    static struct gp_reader reader;
    struct gp_error error;
    struct gp_event event;
    struct stat about;
    bool lasts = false;

    /* Most often the file's time shows, without a reading, that it is of an earlier run. */
    if (stat(path, &about) != 0 || (uint64_t)about.st_mtime + 2 < unix_us / 1000000 ||
        gp_reader_open(&reader, path, -1, 0, &error) != GP_OK)
        return false;
    uint64_t origin_us = gp_reader_origin_us(&reader);
    while (!lasts && gp_reader_next(&reader, &event) == GP_OK)
        lasts = origin_us + event.time_ns / 1000 >= unix_us;
    gp_reader_close(&reader);
    return lasts;
}

static bool agree(const json_t *a, const json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static bool are_of_one_process(const json_t *a, const json_t *b)
{
    return agree(a, b, "pid") && agree(a, b, "clock_origin");
}

bool cli_is_dump_of_same_process(const struct gp_reader *reader, const char *path)
{
    json_t *header = read_header(path, CLI_JOB_DUMP);
    bool is_same = are_of_one_process(reader->header, header);

    json_decref(header);
    return is_same;
}

/* Whether both processes were given one file name, so that one of them had to number it. */
static bool share_name(const json_t *a, const json_t *b)
{
    const json_t *flags = json_object_get(a, "flags");
    const char *name = basename(gp_json_text(flags, "trace_file"));

    return agree(flags, json_object_get(b, "flags"), "trace_file") && !strstr(name, "%p") &&
           (!strchr(name, '%') || agree(a, b, "rank"));
}

static bool is_of_same_job(const struct gp_reader *trace, const struct cli_sibling *sibling)
{
    const json_t *own = trace->header, *other = sibling->header;
    bool have_runs = json_object_get(own, "run") && json_object_get(other, "run");

    if (are_of_one_process(own, other))
        return false; /* it is a copy */
    if (have_runs && agree(own, other, "run"))
        return true;
    /* A launcher may start a `run` for each rank. Otherwise two of them are two jobs. */
    if ((have_runs && agree(own, other, "rank")) || !share_name(own, other))
        return false;
    return start_us(own) <= start_us(other) ? lasts_until(trace->path, start_us(other))
                                            : lasts_until(sibling->path, start_us(own));
}

static bool is_left_out(const struct cli_request *request, const struct gp_reader *trace,
                        struct cli_sibling *sibling)
{
    if (!are_alike(basename(trace->path), basename(sibling->path)))
        return false;
    if (!sibling->header)
        sibling->header = read_header(sibling->path, CLI_JOB_TRACE);
    return json_is_object(sibling->header) &&
           cli_chooses(request, gp_json_size(sibling->header, "rank", GP_UNLIMITED),
                       gp_json_size(sibling->header, "attempt", 0)) &&
           is_of_same_job(trace, sibling);
}

struct cli_left_out cli_siblings_left_out(struct cli_siblings *siblings,
                                          const struct gp_reader *trace)
{
    char *folder = cli_format("%.*s", (int)(basename(trace->path) - trace->path), trace->path);
    struct cli_left_out left_out = {0};
    struct gp_text names = {0};
    size_t found = 0;

    if (siblings->folder && strcmp(siblings->folder, folder) == 0)
        free(folder);
    else
        list_unnamed(siblings, folder);
    for (size_t i = 0; i < siblings->count; i++) {
        struct cli_sibling *sibling = &siblings->unnamed[i];
        if (!is_left_out(siblings->request, trace, sibling))
            continue;
        if (++found <= MAX_LISTED) {
            gp_text_put(&names, found > 1 ? ", " : "");
            gp_text_put(&names, sibling->path);
        }
        left_out.shares_name |= share_name(trace->header, sibling->header);
    }
    if (found)
        left_out.text =
            cli_format("the job has %zu other trace(s), which were not named: %s%s", found,
                       gp_text_string(&names), found > MAX_LISTED ? ", ..." : "");
    gp_text_destroy(&names);
    return left_out;
}

void cli_siblings_destroy(struct cli_siblings *siblings)
{
    for (size_t i = 0; i < siblings->count; i++) {
        free(siblings->unnamed[i].path);
        json_decref(siblings->unnamed[i].header);
    }
    free(siblings->unnamed);
    free(siblings->folder);
    siblings->unnamed = NULL;
    siblings->folder = NULL;
    siblings->count = 0;
}
