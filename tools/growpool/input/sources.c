#include "input/sources.h"

#include "base/array.h"
#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_PROCESSES (1 << 16)

struct walk {
    const struct cli_request *request;
    cli_source_visitor *visit;
    void *context;
    struct path {
        char *name;
        bool is_named; /* rather than found in a folder */
    } * paths;
    size_t path_count, visited;
    int status;
};

static void note_status(struct walk *walk, int status)
{
    walk->status = status > walk->status ? status : walk->status;
}

/* Takes over `name`, and `fd` unless that is -1. Prints any error and returns NULL. */
static struct cli_source *open_source(char *name, int fd, unsigned options)
{
    struct cli_source *source = cli_check_alloc(malloc(sizeof *source));

    fflush(stdout);
    source->name = name;
    if (gp_reader_open(&source->reader, name, fd, options, &source->error) == GP_OK)
        return source;
    gp_say("%s", source->error.text);
    free(name);
    free(source);
    return NULL;
}

void cli_source_delete(struct cli_source *source)
{
    gp_reader_close(&source->reader);
    free(source->name);
    free(source);
}

static void visit_if_selected(struct walk *walk, struct cli_source *source, size_t source_count)
{
    uint64_t rank = cli_rank_of(&source->reader);
    uint64_t attempt = gp_json_size(source->reader.header, "attempt", 0);

    if (cli_number(walk->request, CLI_RANK, rank) != rank ||
        cli_number(walk->request, CLI_ATTEMPT, attempt) != attempt) {
        cli_source_delete(source);
        return;
    }
    source->source_count = source_count;
    walk->visited++;
    note_status(walk, walk->visit(walk->context, source));
}

struct part {
    FILE *file;
    uint64_t process, rank, attempt;
};

static void find_process(void *context, const struct gp_member *member)
{
    struct part *part = context;
    if (member->type == GP_JSON_NUMBER && gp_token_is(member->key, "process"))
        part->process = member->number;
    else if (member->type == GP_JSON_NUMBER && gp_token_is(member->key, "rank"))
        part->rank = member->number;
    else if (member->type == GP_JSON_NUMBER && gp_token_is(member->key, "attempt"))
        part->attempt = member->number;
}

static FILE *scratch_file(void)
{
    int fd = gp_file_scratch();
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w+");
    if (!file)
        cli_die("cannot make a temporary file in %s (TMPDIR): %s", gp_file_scratch_folder(),
                strerror(errno));
    return file;
}

/* Each process's records go to a temporary file of their own, with the line that they came from. */
static enum gp_status split_by_process(struct gp_reader *merged, struct part *parts)
{
    struct gp_record record;
    enum gp_status status;

    while ((status = gp_record_next(&merged->input, &record)) == GP_OK) {
        struct part found = {.process = GP_UNLIMITED, .rank = GP_UNLIMITED};
        if (gp_record_members(&merged->input, &record, find_process, &found) != GP_OK)
            return GP_INVALID;
        if (found.process >= merged->processes)
            return gp_input_fail(&merged->input, record.line,
                                 "the record belongs to none of the merged trace's processes");

        struct part *part = &parts[found.process];
        if (!part->file) {
            *part = found;
            part->file = scratch_file();
        }
        fwrite(record.json.text, 1, record.json.length - 1, part->file);
        fprintf(part->file, ",\"line\":%" PRIu64 "}\n", record.line);
    }
    return status;
}

static char *name_of(const struct cli_source *merged, const struct part *part)
{
    if (part->rank == GP_UNLIMITED)
        return cli_format("%s[process %" PRIu64 "]", merged->name, part->process);
    if (part->attempt == 0)
        return cli_format("%s[rank %" PRIu64 "]", merged->name, part->rank);
    return cli_format("%s[rank %" PRIu64 ", attempt %" PRIu64 "]", merged->name, part->rank,
                      part->attempt);
}

static void visit_each_process(struct walk *walk, struct cli_source *merged, unsigned options)
{
    size_t count = merged->reader.processes;
    struct part *parts =
        count <= MAX_PROCESSES ? cli_check_alloc(calloc(count, sizeof *parts)) : NULL;
    enum gp_status status = parts ? split_by_process(&merged->reader, parts)
                                  : gp_input_fail(&merged->reader.input, 1,
                                                  "it has more than %d processes", MAX_PROCESSES);
    if (status != GP_END) {
        gp_say("%s", merged->error.text);
        note_status(walk, CLI_TROUBLE);
    }
    for (size_t i = 0; parts && i < count; i++) {
        if (!parts[i].file)
            continue;
        if (fflush(parts[i].file) != 0 || ferror(parts[i].file) ||
            fseek(parts[i].file, 0, SEEK_SET) != 0)
            cli_die("cannot write a temporary file in %s (TMPDIR): %s", gp_file_scratch_folder(),
                    strerror(errno));
        struct cli_source *source =
            status == GP_END ? open_source(name_of(merged, &parts[i]), dup(fileno(parts[i].file)),
                                           options | GP_EXTRACT)
                             : NULL;
        fclose(parts[i].file);
        if (source)
            visit_if_selected(walk, source, walk->path_count * count);
        else
            note_status(walk, CLI_TROUBLE);
    }
    free(parts);
}

/* A glob names a trace's earlier part too, just after the trace, which includes it. */
static void remove_path(struct walk *walk, const char *earlier_part)
{
    for (size_t i = 0; i < walk->path_count; i++) {
        if (walk->paths[i].name && strcmp(walk->paths[i].name, earlier_part) == 0) {
            free(walk->paths[i].name);
            walk->paths[i].name = NULL;
        }
    }
}

/* A job that is run again does not replace its file, and the old one is easily read by mistake. */
static void warn_if_newer_exists(const char *name)
{
    struct gp_text numbered = {0};
    struct stat named, other;
    unsigned last = 0;

    for (;; last++) {
        gp_file_number(&numbered, name, last + 1);
        if (stat(gp_text_string(&numbered), &other) != 0)
            break;
    }
    gp_file_number(&numbered, name, last);
    if (stat(name, &named) == 0 && stat(gp_text_string(&numbered), &other) == 0 && last > 0 &&
        other.st_mtime >= named.st_mtime)
        gp_say("reading %s, though a later one lies beside it: %s", name,
               gp_text_string(&numbered));
    gp_text_destroy(&numbered);
}

/* A folder may also hold dumps, and a trace that was merged from the others. */
static void visit_path(struct walk *walk, struct path path)
{
    const struct cli_verb *verb = walk->request->verb;
    unsigned options = verb->rereads ? GP_REWINDS : 0;
    struct cli_source *source = open_source(path.name, -1, options);

    if (!source) {
        note_status(walk, CLI_TROUBLE);
        return;
    }
    const struct gp_reader *reader = &source->reader;
    bool is_alone = walk->path_count == 1;
    bool is_useless = reader->is_dump && verb->operands != CLI_TRACES_OR_DUMPS;
    if (is_useless && path.is_named) {
        gp_say("%s is a dump, which has no events; `growpool explain` reads it", path.name);
        note_status(walk, CLI_TROUBLE);
    }
    if (is_useless || (reader->processes && !path.is_named && !is_alone)) {
        cli_source_delete(source);
        return;
    }

    cli_protect_input(walk->request, path.name);
    if (reader->in_earlier_part) {
        cli_protect_input(walk->request, reader->earlier_path);
        remove_path(walk, reader->earlier_path);
    }
    if (is_alone && reader->has_pool)
        warn_if_newer_exists(path.name);
    if (reader->processes && !(walk->request->takes_merged_whole && is_alone)) {
        visit_each_process(walk, source, options);
        cli_source_delete(source);
    } else {
        visit_if_selected(walk, source, walk->path_count);
    }
}

static int looks_like_trace(const struct dirent *entry)
{
    return fnmatch("*.@(jsonl|json|csv|pickle|pkl)?(.gz)", entry->d_name,
                   FNM_EXTMATCH | FNM_PERIOD) == 0;
}

static void list_folder(struct walk *walk, const char *folder)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, looks_like_trace, versionsort);

    if (count <= 0) {
        gp_say("%s: %s", folder,
               count < 0 ? strerror(errno)
                         : "holds no .jsonl, .json, .csv or .pickle file, gzipped or not");
        note_status(walk, CLI_TROUBLE);
    }
    for (int i = 0; i < count; i++) {
        char *name = cli_format("%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/",
                                entries[i]->d_name);
        cli_check_memory(GP_APPEND(walk->paths, walk->path_count, (struct path){name, false}));
        free(entries[i]);
    }
    free(entries);
}

int cli_each_source(const struct cli_request *request, char *const *operands,
                    cli_source_visitor *visit, void *context)
{
    struct walk walk = {request, visit, .context = context};
    struct rlimit files;
    struct stat about;

    /* A file for each rank may be open at once. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    for (; *operands; operands++) {
        if (stat(*operands, &about) == 0 && S_ISDIR(about.st_mode))
            list_folder(&walk, *operands);
        else
            cli_check_memory(GP_APPEND(walk.paths, walk.path_count,
                                       (struct path){cli_format("%s", *operands), true}));
    }
    for (size_t i = 0; i < walk.path_count; i++) {
        struct path path = walk.paths[i];
        walk.paths[i].name = NULL;
        if (path.name)
            visit_path(&walk, path);
    }
    free(walk.paths);
    if (walk.visited == 0 && walk.status == CLI_CLEAN)
        cli_die("%s",
                cli_chooses_process(request)
                    ? "no trace is of that rank and attempt"
                    : "there are no traces there, only dumps or merged ones; name one to read it");
    return walk.status;
}
