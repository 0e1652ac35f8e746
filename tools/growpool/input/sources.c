#include "input/sources.h"

#include "input/split.h"

#include "base/array.h"
#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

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
    struct cli_siblings siblings;
};

static bool has_skipped;

bool cli_inputs_were_skipped(void)
{
    return has_skipped;
}

static void note_status(struct walk *walk, int status)
{
    walk->status = status > walk->status ? status : walk->status;
}

/* Takes over `name`, and `fd` unless that is -1. Prints any error and returns NULL. */
static struct cli_source *open_source(char *name, int fd, unsigned options)
{
    struct cli_source *source = cli_check_alloc(calloc(1, sizeof *source));

    fflush(stdout);
    source->name = name;
    errno = 0;
    if (gp_reader_open(&source->reader, name, fd, options, &source->error) == GP_OK)
        return source;
    if (errno == EMFILE)
        cli_die("%s; raise the limit with `ulimit -n`", source->error.text);
    gp_say("%s", source->error.text);
    free(name);
    free(source);
    return NULL;
}

void cli_source_delete(struct cli_source *source)
{
    gp_reader_close(&source->reader);
    free(source->left_out.text);
    free(source->name);
    free(source);
}

static void visit_if_selected(struct walk *walk, struct cli_source *source, size_t source_count)
{
    if (!cli_chooses(walk->request, cli_rank_of(&source->reader),
                     gp_json_size(source->reader.header, "attempt", 0))) {
        cli_source_delete(source);
        return;
    }
    if (source->left_out.text)
        gp_say("%s: %s", source->name, source->left_out.text);
    source->source_count = source_count;
    walk->visited++;
    note_status(walk, walk->visit(walk->context, source));
}

static char *name_of(const struct cli_source *merged, const struct cli_part *part)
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
    struct cli_split split;
    bool is_readable = cli_split(&split, &merged->reader, walk->request);

    if (!is_readable) {
        gp_say("%s", merged->error.text);
        note_status(walk, CLI_TROUBLE);
    }
    for (size_t i = 0; is_readable && i < split.count; i++) {
        const struct cli_part *part = &split.parts[i];
        if (!part->is_chosen)
            continue;
        struct cli_source *source = open_source(
            name_of(merged, part), cli_split_extract(&split, part), options | GP_EXTRACT);
        if (source)
            visit_if_selected(walk, source, walk->path_count * split.count);
        else
            has_skipped = true;
    }
    cli_split_destroy(&split);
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
static void warn_if_newer_exists(const struct gp_reader *reader)
{
    const char *name = reader->path;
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
        other.st_mtime >= named.st_mtime &&
        !cli_is_dump_of_same_process(reader, gp_text_string(&numbered)))
        gp_say("reading %s, though a later one lies beside it: %s", name,
               gp_text_string(&numbered));
    gp_text_destroy(&numbered);
}

/* A folder may also hold dumps, and a trace that was merged from the others. */
static void visit_path(struct walk *walk, struct path path)
{
    const struct cli_verb *verb = walk->request->verb;
    unsigned options = verb->rereads ? GP_REWINDS : 0;
    bool is_stdin = strcmp(path.name, "-") == 0;
    bool is_mistyped = !is_stdin && path.is_named && access(path.name, F_OK) != 0;
    struct cli_source *source = open_source(path.name, -1, options);

    if (!source) {
        has_skipped = true;
        note_status(walk, is_mistyped ? CLI_TROUBLE : CLI_CLEAN);
        return;
    }
    const struct gp_reader *reader = &source->reader;
    bool is_alone = walk->path_count == 1;
    bool is_useless = reader->is_dump && verb->operands != CLI_TRACES_OR_DUMPS;
    if (is_useless && path.is_named) {
        gp_say("%s is a dump, which has no events; `growpool explain` reads it", path.name);
        has_skipped = true;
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
    if (path.is_named && !is_stdin && reader->has_pool && !reader->is_dump)
        source->left_out = cli_siblings_left_out(&walk->siblings, reader);
    if (is_alone && reader->has_pool && !source->left_out.text)
        warn_if_newer_exists(reader);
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

/* Whether a file in a folder is surely no rank's trace. One named .jsonl may be a damaged one. */
static bool is_stray(const struct cli_request *request, const char *path)
{
    bool is_output = cli_is_output(request, path);
    struct gp_error why;

    if (!is_output && fnmatch("*.jsonl?(.gz)", path, FNM_EXTMATCH) == 0)
        return false;
    enum cli_content content = cli_content_of(path, &why);
    if (is_output)
        return content < CLI_JOB_TRACE;
    if (content == CLI_UNRELATED)
        gp_say("skipping %s", why.text);
    return content == CLI_UNRELATED;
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
        if (is_stray(walk->request, name))
            free(name);
        else
            cli_check_memory(GP_APPEND(walk->paths, walk->path_count, (struct path){name, false}));
        free(entries[i]);
    }
    free(entries);
}

int cli_each_source(const struct cli_request *request, char *const *operands,
                    cli_source_visitor *visit, void *context)
{
    struct walk walk = {request, visit, .context = context, .siblings.request = request};
    struct rlimit files;
    struct stat about;

    /* A file for each rank may be open at once. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    for (; *operands; operands++) {
        cli_protect_input(request, *operands);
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
    cli_siblings_destroy(&walk.siblings);
    if (walk.visited == 0 && has_skipped)
        return CLI_TROUBLE;
    if (walk.visited == 0 && walk.status == CLI_CLEAN)
        cli_die("%s", cli_chooses_process(request)
                          ? "no trace is of that rank and attempt"
                          : "there are no traces there, only dumps, merged traces or other files; "
                            "name one to read it");
    return walk.status;
}
