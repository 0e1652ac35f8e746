#include "status/server.h"

#include "base/pattern.h"
#include "base/status_socket.h"
#include "base/thread.h"
#include "process/state.h"
#include "status/dump.h"

#include <errno.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

static int folder = -1, listener = -1;
static char name[NAME_MAX + 1];

static bool is_this_user(int client)
{
    struct ucred who;
    socklen_t size = sizeof who;
    return getsockopt(client, SOL_SOCKET, SO_PEERCRED, &who, &size) == 0 &&
           (who.uid == geteuid() || who.uid == 0);
}

static void answer(int client)
{
    static const struct timeval timeout = {.tv_sec = 2};
    struct gp_text reply = {0};
    char request = 0;

    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (!is_this_user(client) || recv(client, &request, 1, 0) != 1)
        return;
    if (request == GP_ASK_FIGURES)
        gp_dump_figures(&reply);
    else if (request == GP_ASK_DUMP)
        gp_dump_on_request(&reply);

    ssize_t sent = 0;
    for (size_t done = 0; !reply.failed && done < reply.length && sent >= 0; done += sent)
        sent = send(client, reply.data + done, reply.length - done, MSG_NOSIGNAL);
    gp_text_destroy(&reply);
}

/* A job that closes every descriptor may then open a socket of its own under our number. */
static bool is_still_ours(void)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    return getsockname(listener, (struct sockaddr *)&address, &size) == 0 &&
           memmem(&address, sizeof address, name, strlen(name));
}

static void *serve(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "growpool");
    while (is_still_ours()) {
        int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (client < 0) {
            sleep(errno != EINTR); /* out of descriptors, most likely */
            continue;
        }
        answer(client);
        shutdown(client, SHUT_RDWR); /* a child forked meanwhile has it open too */
        close(client);
    }
    return NULL;
}

void gp_status_open(void)
{
    struct gp_text parent = {0};
    struct gp_error error;

    if (!gp_shim_flags->status_dir[0])
        return;
    gp_pattern_path(&parent, gp_shim_flags->status_dir);
    folder = gp_status_socket_open(gp_text_string(&parent), true, &error);
    int code = folder < 0 ? errno : 0;
    if (!code) {
        gp_status_socket_each(folder, NULL, NULL); /* removes the sockets of killed jobs */
        listener = gp_status_socket_listen(folder, name);
        code = listener < 0 ? errno : gp_thread_start(serve, NULL);
        gp_fail(&error, "%s: %s",
                listener < 0 ? gp_text_string(&parent) : "no thread can be started",
                strerror(code));
    }
    gp_text_destroy(&parent);
    if (!code)
        return;

    gp_status_close();
    gp_status_abandon();
    /* Stay silent about a read-only /tmp unless the job set status_dir. */
    if (code == EPERM || gp_flags_origin(gp_shim_flags, "status_dir") != GP_FROM_DEFAULT)
        gp_say("`growpool top` will not show this job: %s%s", error.text,
               code == EAGAIN ? "" : "; status_dir can name another place");
}

void gp_status_close(void)
{
    if (listener >= 0)
        unlinkat(folder, name, 0);
}

void gp_status_abandon(void)
{
    if (listener >= 0 && is_still_ours())
        close(listener);
    listener = -1;
}
