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

static int try_exec(char **command)
{
    execvp(command[0], command);

    int error = errno;
    gp_say("cannot run %s: %s", command[0], strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE;
}

/*
 * A parent could not stand in for the job: it cannot tell a signal to itself from one to the whole
 * process group, which the job has had already, and it cannot pass on SIGSTOP.
 */
int cli_exec_job(char **command)
{
    struct gp_run_counters *counters = gp_run_counters_create();

    if (counters) {
        snprintf(counters->command, sizeof counters->command, "%s", command[0]);
        counters->wants_summary = fstat(STDERR_FILENO, &counters->standard_error) == 0;
        cli_start_watcher(counters);
    }
    int status = try_exec(command);
    if (counters)
        counters->wants_summary = false;
    return status;
}

/* `failure` is closed by a successful exec; otherwise it carries the status to the parent. */
static _Noreturn void exec_child(char **command, pid_t parent, int failure)
{
    /* Even a SIGKILL of the parent reaches the job, so that it does not hold the GPU unseen. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        raise(SIGKILL);
    dup2(STDERR_FILENO, STDOUT_FILENO);

    int status = try_exec(command);
    (void)!write(failure, &status, sizeof status);
    _exit(status);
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

struct cli_outcome cli_run_job(char **command)
{
    struct cli_outcome outcome = {.counters = gp_run_counters_create()};
    struct sigaction child_action;
    sigset_t watched, before;
    pid_t parent = getpid();
    int failure[2], status;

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
        exec_child(command, parent, failure[1]);
    }
    close(failure[1]);
    outcome.started = read(failure[0], &status, sizeof status) == 0;
    close(failure[0]);
    outcome.status = await_job(job, &watched);
    return outcome;
}
