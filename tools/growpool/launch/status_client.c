#include "launch/status_client.h"

#include "base/array.h"
#include "base/pattern.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct query {
    int folder;
    pid_t only;
    char request;
    struct cli_reply *replies;
    size_t count;
};

static void ask(void *context, const char *name, pid_t pid)
{
    struct query *query = context;
    if (query->only && pid != query->only)
        return;

    int fd = gp_status_socket_connect(query->folder, name);
    if (fd >= 0)
        send(fd, &query->request, 1, MSG_NOSIGNAL);
    cli_check_memory(
        GP_APPEND(query->replies, query->count, (struct cli_reply){pid, .socket = fd}));
}

static void disconnect(struct cli_reply *reply)
{
    close(reply->socket);
    reply->socket = -1;
}

static void receive(struct cli_reply *reply)
{
    char bytes[1 << 16];
    ssize_t count = read(reply->socket, bytes, sizeof bytes);
    if (count > 0)
        gp_text_bytes(&reply->json, bytes, count);
    else if (count == 0 || errno != EAGAIN)
        disconnect(reply);
}

/* False once no job has more to say, or none says it in time. */
static bool poll_replies(struct query *query, int timeout_ms)
{
    struct pollfd *sockets = cli_check_alloc(calloc(query->count + 1, sizeof *sockets));
    bool any = false;

    for (size_t i = 0; i < query->count; i++) {
        sockets[i] = (struct pollfd){query->replies[i].socket, POLLIN, 0};
        any |= sockets[i].fd >= 0;
    }
    any = any && poll(sockets, query->count, timeout_ms) > 0;
    for (size_t i = 0; any && i < query->count; i++)
        if (sockets[i].revents)
            receive(&query->replies[i]);
    free(sockets);
    return any;
}

pid_t cli_pid(const char *word)
{
    char *end;
    long pid = strtol(word, &end, 10);
    if (*end || pid < 1 || pid > INT_MAX)
        cli_die("\"%s\" is not a process id; `growpool top` lists them", word);
    return (pid_t)pid;
}

void cli_die_not_found(pid_t pid)
{
    cli_die("process %d has not allocated under the shim, or has another user or status_dir; "
            "`growpool top` lists those that have",
            pid);
}

size_t cli_ask_jobs(const struct gp_flags *flags, pid_t pid, char request, int timeout_ms,
                    struct cli_reply **replies)
{
    struct query query = {.only = pid, .request = request};
    struct gp_text parent = {0};
    struct gp_error error;

    if (!flags->status_dir[0])
        cli_die("status_dir is empty, so there is nowhere to look for jobs");
    gp_pattern_path(&parent, flags->status_dir);
    query.folder = gp_status_socket_open(gp_text_string(&parent), false, &error);
    if (query.folder < 0 && errno != ENOENT)
        cli_die("%s", error.text);
    gp_text_destroy(&parent);
    if (query.folder >= 0) {
        gp_status_socket_each(query.folder, ask, &query);
        close(query.folder);
    }

    while (poll_replies(&query, timeout_ms))
        continue;
    size_t kept = 0;
    for (size_t i = 0; i < query.count; i++) {
        struct cli_reply *reply = &query.replies[i];
        bool is_late = reply->socket >= 0;
        if (is_late) {
            disconnect(reply);
            gp_text_destroy(&reply->json);
        }
        if (is_late || reply->json.length > 0) /* else it has just ended */
            query.replies[kept++] = *reply;
    }
    *replies = query.replies;
    return kept;
}

void cli_free_replies(struct cli_reply *replies, size_t count)
{
    for (size_t i = 0; i < count; i++)
        gp_text_destroy(&replies[i].json);
    free(replies);
}
