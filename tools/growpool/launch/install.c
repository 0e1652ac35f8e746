/* Each part is looked for where `meson install` puts it, and then where the build leaves it. */
#include "launch/launch.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static const char *find(char path[static PATH_MAX], const char *installed, const char *built)
{
    char folder[PATH_MAX];
    if (!realpath("/proc/self/exe", folder))
        cli_die("cannot find where growpool is installed: /proc/self/exe: %s", strerror(errno));
    *strrchr(folder, '/') = '\0';

    const char *places[] = {installed, built};
    for (size_t i = 0; i < GP_COUNT(places); i++) {
        char *candidate = cli_format("%s/%s", folder, places[i]);
        bool found = realpath(candidate, path) && access(path, R_OK) == 0;
        free(candidate);
        if (found && strpbrk(path, ":;"))
            cli_die("%s cannot be preloaded: the loader splits paths at a colon or a semicolon; "
                    "install growpool under another path",
                    path);
        if (found)
            return path;
    }
    cli_die("%s/%s is missing; install growpool again", folder, installed);
}

const char *cli_shim_path(void)
{
    static char path[PATH_MAX];
    return find(path, LIBDIR_FROM_BINDIR "/" CLI_SHIM_NAME, "../../preload/" CLI_SHIM_NAME);
}

const char *cli_shim_only_folder(void)
{
    static char path[PATH_MAX];
    return find(path, LIBDIR_FROM_BINDIR "/growpool/preload", "../../preload");
}

const char *cli_simgpu_folder(void)
{
    static char path[PATH_MAX];
    return find(path, LIBDIR_FROM_BINDIR "/growpool/simgpu", "../simgpu");
}
