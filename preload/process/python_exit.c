#include "process/python_exit.h"

#include "driver/lookup.h"
#include "process/elf_file.h"
#include "process/fork_gate.h"
#include "process/redirect.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

/* Both are set before the interpreter's calls are redirected. */
static int (*python_is_initialized)(void);
static gp_exit_callback *callback;

/* The job's own os.kill() comes here too, but Python is still running then. */
static int interpreters_kill(pid_t pid, int number)
{
    if (number == SIGINT && pid == getpid() && !python_is_initialized())
        callback(128 + SIGINT);
    return kill(pid, number);
}

static _Noreturn void interpreters_exit(int status)
{
    callback(status);
    _exit(status);
}

static int redirect_if_interpreter(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size, (void)unused;
    if (!gp_elf_segment_around(library, (uintptr_t)python_is_initialized))
        return false;
    struct gp_redirect of_kill = gp_redirect_find(library, "kill");
    struct gp_redirect of_exit = gp_redirect_find(library, "_exit");
    gp_redirect_to(&of_kill, interpreters_kill);
    gp_redirect_to(&of_exit, interpreters_exit);
    return true;
}

void gp_python_exit_watch(gp_exit_callback *at_exit)
{
    callback = at_exit;
    python_is_initialized = gp_next_dlsym()(RTLD_DEFAULT, "Py_IsInitialized");
    if (!python_is_initialized) {
        dlerror();
        return;
    }
    gp_fork_gate_enter();
    dl_iterate_phdr(redirect_if_interpreter, NULL);
    gp_fork_gate_leave();
}
