#include "process/python_exit.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/thread.h"
#include "driver/lookup.h"
#include "process/elf_file.h"
#include "process/fork_gate.h"
#include "process/redirect.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#define TIMEOUT_NS (5 * GP_NS_PER_S)

/* These are set before the interpreter's calls are redirected. */
static int (*python_is_initialized)(void);
static gp_exit_callback *callback;
static pid_t watched;

static sem_t is_ending;
static atomic_int exit_status;
static atomic_bool is_done;

static void *run_callback(void *unused)
{
    pthread_setname_np(pthread_self(), "growpool-report");
    while (sem_wait(&is_ending) != 0)
        continue;
    callback(exit_status);
    is_done = true;
    return unused;
}

/*
 * A watchdog's os._exit() must end the job whatever is stuck, and it holds the GIL, which the
 * reader of stderr may need. So another thread does the writing, and this one waits for a bounded
 * time. That thread is started beforehand, since pthread_create() waits for a dlopen() that hangs.
 */
static void before_exit(int status)
{
    static atomic_flag has_begun = ATOMIC_FLAG_INIT;

    if (getpid() != watched) /* the child of a vfork() shares our memory */
        return;
    GP_CANCEL_GUARD();
    uint64_t deadline = gp_now_ns() + TIMEOUT_NS;
    if (!atomic_flag_test_and_set(&has_begun)) {
        exit_status = status;
        sem_post(&is_ending);
    }
    while (!is_done && gp_now_ns() < deadline)
        gp_thread_pause();
}

/* The job's own os.kill() comes here too. Python is still running then, so it is only passed on. */
static int interpreters_kill(pid_t pid, int number)
{
    if (number == SIGINT && pid == getpid() && !python_is_initialized())
        before_exit(0);
    return kill(pid, number);
}

static _Noreturn void interpreters_exit(int status)
{
    before_exit(status);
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
    watched = getpid();
    python_is_initialized = gp_next_dlsym()(RTLD_DEFAULT, "Py_IsInitialized");
    if (!python_is_initialized) {
        dlerror();
        return;
    }
    sem_init(&is_ending, false, 0);
    if (gp_thread_start(run_callback, NULL) != 0)
        return;
    gp_fork_gate_enter();
    dl_iterate_phdr(redirect_if_interpreter, NULL);
    gp_fork_gate_leave();
}
