#include "status/server.h"

#include "base/file.h"
#include "base/kept_fd.h"
#include "base/pattern.h"
#include "base/status_socket.h"
#include "base/thread.h"
#include "process/state.h"
#include "status/dump.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

/* A socket that the job has closed stays open, and takes clients, until our poll() returns. */
#define RECHECK_MS       2000
#define CLIENT_TIMEOUT_S 2

static int folder = -1, listener = -1;
static char name[NAME_MAX + 1];

static bool is_this_user(int client)
{
    struct ucred who;
    socklen_t size = sizeof who;
    return getsockopt(client, SOL_SOCKET, SO_PEERCRED, &who, &size) == 0 &&
           (who.uid == geteuid() || who.uid == 0);
}

static bool is_connected(int client)
{
    return gp_fd_is_kept(client, GP_FD_STATUS_CLIENT);
}

static void answer(int client)
{
    static const struct timeval timeout = {.tv_sec = CLIENT_TIMEOUT_S};
    struct pollfd waiting = {client, .events = POLLIN};
    struct gp_text reply = {0};
    char request = 0;

    setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (!is_this_user(client) || poll(&waiting, 1, 1000 * CLIENT_TIMEOUT_S) <= 0 ||
        !is_connected(client) || recv(client, &request, 1, MSG_DONTWAIT) != 1)
        return;
    if (request == GP_ASK_FIGURES || request == GP_ASK_SITES)
        gp_dump_figures(&reply, request == GP_ASK_SITES);
    else if (request == GP_ASK_DUMP)
        gp_dump_on_request(&reply);

    ssize_t sent = 0;
    for (size_t done = 0; !reply.failed && done < reply.length && sent >= 0 && is_connected(client);
         done += sent)
        sent = send(client, reply.data + done, reply.length - done, MSG_NOSIGNAL);
    gp_text_destroy(&reply);
}

/*
 * Waits in poll(), which takes nothing. An accept() that the kernel restarts after a stop could
 * take a connection from a socket that the job has opened under our number meanwhile.
 */
static int next_client(void)
{
    struct pollfd waiting = {listener, .events = POLLIN};

    if (poll(&waiting, 1, RECHECK_MS) <= 0 || !gp_fd_is_kept(listener, GP_FD_STATUS_LISTENER))
        return -1;
    int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (client < 0)
        sleep(1); /* out of descriptors, most likely */
    return gp_fd_keep(gp_file_move_fd_high(client), GP_FD_STATUS_CLIENT);
}

static void *serve(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "growpool");
    while (gp_fd_is_kept(listener, GP_FD_STATUS_LISTENER)) {
        int client = next_client();
        if (client >= 0)
            answer(client);
        if (is_connected(client))
            shutdown(client, SHUT_RDWR); /* a child forked meanwhile has it open too */
        gp_fd_close(&client, GP_FD_STATUS_CLIENT);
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
        gp_fd_keep(folder, GP_FD_STATUS_FOLDER);
        gp_status_socket_each(folder, NULL, NULL); /* removes the sockets of killed jobs */
        listener = gp_fd_keep(gp_status_socket_listen(folder, name), GP_FD_STATUS_LISTENER);
        code = listener < 0 ? errno : gp_thread_start(serve, NULL);
        gp_fail(&error, "%s: %s",
                listener < 0 ? gp_text_string(&parent) : "no thread can be started",
                strerror(code));
    }
    gp_text_destroy(&parent);
    if (!code)
        return;

    bool has_folder = folder >= 0, is_taken = code == EPERM;
    gp_status_close();
    gp_status_abandon();
    if (!has_folder && gp_shim_flags->group[0] && !is_taken)
        return; /* joining the group fails too, and says so */
    /* Stay silent about a read-only /tmp unless the job set status_dir. */
    if (is_taken || gp_flags_origin(gp_shim_flags, "status_dir") != GP_FROM_DEFAULT)
        gp_say("`growpool top` will not show this job: %s%s", error.text,
               code == EAGAIN ? "" : "; status_dir can name another place");
}

void gp_status_close(void)
{
    if (listener >= 0 && gp_fd_is_kept(folder, GP_FD_STATUS_FOLDER))
        unlinkat(folder, name, 0);
}

void gp_status_abandon(void)
{
    gp_fd_close(&listener, GP_FD_STATUS_LISTENER);
    gp_fd_close(&folder, GP_FD_STATUS_FOLDER);
}
