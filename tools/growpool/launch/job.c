#include "launch/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* As a shell reports them. */
#define EXIT_NOT_RUNNABLE 126
#define EXIT_NOT_FOUND    127

const char cli_unseen_causes[] = "it made none, or CUDA did not start (see `growpool doctor`), or "
                                 "it is static or setuid, or it cleared LD_PRELOAD";

/* `failure` is closed by a successful exec; otherwise it carries errno to the parent. */
static _Noreturn void exec_job(char **command, pid_t parent, bool quiet, int failure)
{
    /* Even a SIGKILL of `run` reaches the job, so that it does not hold the GPU unseen. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        raise(SIGKILL);
    if (quiet)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    execvp(command[0], command);

    int error = errno;
    gp_say("cannot run %s: %s", command[0], strerror(error));
    (void)!write(failure, &error, sizeof error);
    _exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE);
}

/* A terminal sends these to the whole foreground group, so the job has had its own. */
static bool reached_job_already(const siginfo_t *signal)
{
    return signal->si_code == SI_KERNEL && (signal->si_signo != SIGHUP || getsid(0) != getpid());
}

static int await_job(pid_t job, const sigset_t *watched)
{
    for (;;) {
        siginfo_t signal;
        int status;
        if (sigwaitinfo(watched, &signal) < 0)
            continue;
        if (signal.si_signo == SIGCHLD) {
            if (waitpid(job, &status, WNOHANG) == job)
                return status;
        } else if (!reached_job_already(&signal) && signal.si_pid != job) {
            kill(job, signal.si_signo);
        }
    }
}

struct cli_outcome cli_run_job(char **command, bool quiet)
{
    struct cli_outcome outcome = {.counters = gp_run_counters_create()};
    struct sigaction child_action;
    sigset_t watched, before;
    pid_t parent = getpid();
    int failure[2], error;

    /* Everything is passed on but job control, which has to stop us too. */
    sigfillset(&watched);
    sigdelset(&watched, SIGTSTP);
    sigdelset(&watched, SIGTTIN);
    sigdelset(&watched, SIGTTOU);
    sigprocmask(SIG_BLOCK, &watched, &before);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &child_action);

    fflush(NULL);
    pid_t job = pipe2(failure, O_CLOEXEC) == 0 ? fork() : -1;
    if (job < 0)
        cli_die("cannot start %s: %s", command[0], strerror(errno));
    if (job == 0) {
        sigaction(SIGCHLD, &child_action, NULL);
        sigprocmask(SIG_SETMASK, &before, NULL);
        exec_job(command, parent, quiet, failure[1]);
    }
    close(failure[1]);
    outcome.started = read(failure[0], &error, sizeof error) == 0;
    close(failure[0]);
    outcome.status = await_job(job, &watched);
    return outcome;
}
