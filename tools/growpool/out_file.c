#include "cli.h"

#include "base/file.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char drafts[CLI_OPTIONS][PATH_MAX];

static void remove_drafts(void)
{
    for (int option = 0; option < CLI_OPTIONS; option++)
        if (drafts[option][0])
            unlink(drafts[option]);
}

static void refuse_an_input(const struct cli_request *request, const char *path)
{
    struct stat output, input;

    for (char **operand = request->operands; *operand && stat(path, &output) == 0; operand++)
        if (stat(*operand, &input) == 0 && S_ISREG(input.st_mode) &&
            input.st_dev == output.st_dev && input.st_ino == output.st_ino)
            cli_die("%s is an input too; write to another file", path);
}

FILE *cli_open_out(const struct cli_request *request, enum cli_option option)
{
    const char *path = request->given[option];
    struct stat about;
    FILE *file = NULL;

    if (!path || strcmp(path, "-") == 0)
        return stdout;
    refuse_an_input(request, path);
    /* A log is read while it grows, and a device, a pipe or a link is not to be replaced. */
    if (option == CLI_LOG || (lstat(path, &about) == 0 && !S_ISREG(about.st_mode))) {
        file = fopen(path, "we");
    } else {
        mode_t mask = umask(0);
        umask(mask);
        atexit(remove_drafts);
        int fd = gp_file_draft(path, drafts[option]);
        if (fd >= 0 && fchmod(fd, 0666 & ~mask) == 0)
            file = fdopen(fd, "w");
    }
    if (!file)
        cli_die("%s: %s", path, strerror(errno));
    return file;
}

void cli_close_out(const struct cli_request *request, enum cli_option option, FILE *file)
{
    const char *path = request->given[option];

    if (!file || file == stdout)
        return;
    if ((ferror(file) | fclose(file)) || (drafts[option][0] && rename(drafts[option], path) != 0))
        cli_die("%s: %s", path, strerror(errno));
    drafts[option][0] = '\0';
}
