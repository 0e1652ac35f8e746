#include "launch/status_client.h"

#include "base/array.h"
#include "base/pattern.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct asking {
    int folder;
    pid_t only;
    char question;
    struct cli_reply *replies;
    size_t count;
};

static void ask(void *context, const char *name, pid_t pid)
{
    struct asking *asking = context;
    if (asking->only && pid != asking->only)
        return;

    int fd = gp_status_socket_connect(asking->folder, name);
    if (fd >= 0)
        send(fd, &asking->question, 1, MSG_NOSIGNAL);
    cli_must(GP_APPEND(asking->replies, asking->count, (struct cli_reply){pid, .socket = fd}));
}

static void hang_up(struct cli_reply *reply)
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
        hang_up(reply);
}

/* False once no job has more to say, or none says it in time. */
static bool listen_once(struct asking *asking, int patience_ms)
{
    struct pollfd *sockets = cli_need(calloc(asking->count + 1, sizeof *sockets));
    bool any = false;

    for (size_t i = 0; i < asking->count; i++) {
        sockets[i] = (struct pollfd){asking->replies[i].socket, POLLIN, 0};
        any |= sockets[i].fd >= 0;
    }
    any = any && poll(sockets, asking->count, patience_ms) > 0;
    for (size_t i = 0; any && i < asking->count; i++)
        if (sockets[i].revents)
            receive(&asking->replies[i]);
    free(sockets);
    return any;
}

size_t cli_ask_jobs(const struct gp_flags *flags, pid_t pid, char question, int patience_ms,
                    struct cli_reply **replies)
{
    struct asking asking = {.only = pid, .question = question};
    struct gp_text parent = {0};
    struct gp_error error;

    if (!flags->status_dir[0])
        cli_die("status_dir is empty, so there is nowhere to look for jobs");
    gp_pattern_path(&parent, flags->status_dir);
    asking.folder = gp_status_socket_open(gp_text_string(&parent), false, &error);
    if (asking.folder < 0 && errno != ENOENT)
        cli_die("%s", error.text);
    gp_text_destroy(&parent);
    if (asking.folder >= 0) {
        gp_status_socket_each(asking.folder, ask, &asking);
        close(asking.folder);
    }

    while (listen_once(&asking, patience_ms))
        continue;
    size_t kept = 0;
    for (size_t i = 0; i < asking.count; i++) {
        struct cli_reply *reply = &asking.replies[i];
        bool is_late = reply->socket >= 0;
        if (is_late) {
            hang_up(reply);
            gp_text_destroy(&reply->json);
        }
        if (is_late || reply->json.length > 0) /* else it has just ended */
            asking.replies[kept++] = *reply;
    }
    *replies = asking.replies;
    return kept;
}

void cli_forget_replies(struct cli_reply *replies, size_t count)
{
    for (size_t i = 0; i < count; i++)
        gp_text_destroy(&replies[i].json);
    free(replies);
}
