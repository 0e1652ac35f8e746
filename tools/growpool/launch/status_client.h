/* Asking this user's running jobs (base/status_socket.h). */
#pragma once

#include "cli/cli.h"

#include "base/status_socket.h"

struct cli_reply {
    pid_t pid;
    struct gp_text json; /* empty if the job did not answer in time */
    int socket;
};

/* Exits unless the word is a process id. */
pid_t cli_pid(const char *word);
/* Exits, and says why the process may not have been found. */
_Noreturn void cli_die_not_found(pid_t pid);
/* Asks process `pid`, or with 0 all of them at once. Returns how many there are. */
size_t cli_ask_jobs(const struct gp_flags *flags, pid_t pid, char request, int timeout_ms,
                    struct cli_reply **replies);
void cli_free_replies(struct cli_reply *replies, size_t count);
