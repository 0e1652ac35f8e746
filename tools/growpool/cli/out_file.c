#include "cli/cli.h"

#include "base/file.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
    char temp_path[PATH_MAX], target[PATH_MAX];
} files[CLI_OPTIONS];

static void remove_temp_files(void)
{
    for (int option = 0; option < CLI_OPTIONS; option++)
        if (files[option].temp_path[0])
            unlink(files[option].temp_path);
}

static void clean_up_and_die(int number)
{
    remove_temp_files();
    signal(number, SIG_DFL);
    raise(number);
}

static void ignore_signal(int number)
{
    (void)number;
}

/* A handler, unlike SIG_IGN, is not passed on to a job. */
static void catch_signal(int number, void (*handler)(int))
{
    struct sigaction before;
    if (sigaction(number, NULL, &before) == 0 && before.sa_handler == SIG_DFL)
        sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

void cli_survive_file_limit(void)
{
    catch_signal(SIGXFSZ, ignore_signal);
}

static bool is_same_file(const char *path, const struct stat *file)
{
    struct stat about;
    return path && stat(path, &about) == 0 && gp_file_is_same(&about, file);
}

bool cli_is_output(const struct cli_request *request, const char *path)
{
    struct stat file, standard_output;

    if ((strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &file) : stat(path, &file)) != 0 ||
        !S_ISREG(file.st_mode))
        return false;
    return is_same_file(request->given[CLI_OUT], &file) ||
           is_same_file(request->given[CLI_HTML], &file) ||
           is_same_file(request->given[CLI_LOG], &file) ||
           (fstat(STDOUT_FILENO, &standard_output) == 0 &&
            gp_file_is_same(&file, &standard_output));
}

void cli_protect_input(const struct cli_request *request, const char *path)
{
    if (cli_is_output(request, path))
        cli_die("%s is an input too; write to another file", path);
}

/* In `--out job.*.jsonl`, the shell makes the first trace the output. */
static void protect_recording(const struct cli_request *request, enum cli_option option)
{
    const char *path = request->given[option];
    struct gp_error unused;
    enum cli_content content = cli_content_of(path, &unused);

    if (content >= CLI_JOB_TRACE && content != request->remakes)
        cli_die("--%s: %s is %s, perhaps an input too, and is not replaced; write to another file",
                cli_options[option].name, path, cli_content_name(content));
}

static void check_outputs_differ(const struct cli_request *request)
{
    const char *log = request->given[CLI_LOG], *out = request->given[CLI_OUT];
    struct stat about;

    if (log && out && stat(log, &about) == 0 && S_ISREG(about.st_mode) &&
        strcmp(log, "/dev/stdout") != 0 && is_same_file(out, &about))
        cli_die("--log and --out are both %s; give each its own file", log);
}

/* `replaced` is the file that is there now, or NULL. A link to it stays a link. */
static FILE *open_temp_file(enum cli_option option, const char *path, const struct stat *replaced)
{
    char *target = files[option].target;
    mode_t mask = umask(0);
    umask(mask);

    snprintf(target, PATH_MAX, "%s", path);
    if (replaced && (access(path, W_OK) != 0 || !realpath(path, target)))
        return NULL;
    atexit(remove_temp_files);
    catch_signal(SIGINT, clean_up_and_die);
    catch_signal(SIGTERM, clean_up_and_die);
    catch_signal(SIGHUP, clean_up_and_die);
    catch_signal(SIGPIPE, ignore_signal); /* the file is wanted even if stdout is not */

    int fd = gp_file_create_temp(target, files[option].temp_path);
    if (fd < 0)
        cli_die("%s: cannot make a file in its folder: %s", path, strerror(errno));
    return fchmod(fd, replaced ? replaced->st_mode & 0777 : 0666 & ~mask) == 0 ? fdopen(fd, "w")
                                                                               : NULL;
}

FILE *cli_open_out(const struct cli_request *request, enum cli_option option)
{
    const char *path = request->given[option];
    struct stat about;

    if (!path || strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0)
        return stdout;
    protect_recording(request, option);
    check_outputs_differ(request);

    bool exists = stat(path, &about) == 0;
    /* A log is read while it grows, and a device or a pipe is not to be replaced. */
    FILE *file = option == CLI_LOG || (exists && !S_ISREG(about.st_mode))
                     ? fopen(path, "we")
                     : open_temp_file(option, path, exists ? &about : NULL);
    if (!file)
        cli_die("%s: %s", path, strerror(errno));
    return file;
}

void cli_close_out(const struct cli_request *request, enum cli_option option, FILE *file)
{
    char *temp_path = files[option].temp_path;

    if (!file || file == stdout)
        return;
    if (*temp_path) /* a job may have begun its trace there meanwhile */
        protect_recording(request, option);
    if ((ferror(file) | fclose(file)) ||
        (*temp_path && rename(temp_path, files[option].target) != 0))
        cli_die("%s: %s", request->given[option], strerror(errno));
    *temp_path = '\0';
}
