#include "ipc/page_socket.h"

#include "base/file.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_SOCKETS 256
#define FLAGS       (SOCK_CLOEXEC | SOCK_NONBLOCK)

/* It has no lock, since a fork that has given up on the gate may come at any moment. */
static struct {
    atomic_bool is_taken;
    _Atomic enum gp_fd_role role;
    atomic_int fd;
} sockets[MAX_SOCKETS];

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(GP_PAGE_BATCH * sizeof(int))];
};

void gp_page_batch_close(struct gp_page_batch *batch)
{
    while (batch->count > 0)
        close(batch->fds[--batch->count]);
}

static void after_fork_in_child(void)
{
    for (size_t slot = 0; slot < MAX_SOCKETS; slot++)
        if (sockets[slot].is_taken && atomic_exchange(&sockets[slot].is_taken, false))
            gp_fd_close(&(int){sockets[slot].fd}, sockets[slot].role);
}

/* Not at first use: inside the gate, this could wait for a fork that waits for the gate. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

/* `fd` is a new socket, or -1 with errno. */
static int adopt(int fd, enum gp_fd_role role, struct gp_page_socket *adopted)
{
    *adopted = (struct gp_page_socket){.fd = -1};
    if (fd < 0)
        return errno;
    for (unsigned slot = 0; slot < MAX_SOCKETS; slot++) {
        if (!atomic_exchange(&sockets[slot].is_taken, true)) {
            sockets[slot].role = role;
            sockets[slot].fd = fd = gp_fd_keep(gp_file_move_fd_high(fd), role);
            *adopted = (struct gp_page_socket){fd, role, slot};
            return 0;
        }
    }
    close(fd);
    return EAGAIN;
}

void gp_page_socket_close(struct gp_page_socket *link)
{
    if (link->fd < 0)
        return;
    gp_fd_close(&link->fd, link->role);
    sockets[link->slot].is_taken = false;
}

static int close_on_error(struct gp_page_socket *link, int error)
{
    if (error)
        gp_page_socket_close(link);
    return error;
}

static socklen_t address_of(uint64_t exporter, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "growpool-pages-%016" PRIx64, exporter);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

/* An abstract socket has no permissions, and anyone may take the name of a dead exporter. */
static int check_user(const struct gp_page_socket *link)
{
    struct ucred who;
    socklen_t size = sizeof who;

    if (getsockopt(link->fd, SOL_SOCKET, SO_PEERCRED, &who, &size) != 0)
        return errno;
    return who.uid == geteuid() ? 0 : EACCES;
}

int gp_page_socket_listen(uint64_t exporter, struct gp_page_socket *listener)
{
    struct sockaddr_un address;
    socklen_t length = address_of(exporter, &address);

    int error = adopt(socket(AF_UNIX, SOCK_SEQPACKET | FLAGS, 0), GP_FD_IPC_LISTENER, listener);
    if (!error && (bind(listener->fd, (struct sockaddr *)&address, length) != 0 ||
                   listen(listener->fd, SOMAXCONN) != 0))
        error = errno;
    return close_on_error(listener, error);
}

int gp_page_socket_accept(const struct gp_page_socket *listener, struct gp_page_socket *client)
{
    if (!gp_page_socket_is_open(listener))
        return EBADF;
    int error = adopt(accept4(listener->fd, NULL, NULL, FLAGS), GP_FD_IPC_EXPORTER_END, client);
    return close_on_error(client, error ? error : check_user(client));
}

int gp_page_socket_connect(uint64_t exporter, struct gp_page_socket *link)
{
    struct sockaddr_un address;
    socklen_t length = address_of(exporter, &address);

    int error = adopt(socket(AF_UNIX, SOCK_SEQPACKET | FLAGS, 0), GP_FD_IPC_IMPORTER_END, link);
    if (!error && connect(link->fd, (struct sockaddr *)&address, length) != 0)
        error = errno;
    return close_on_error(link, error ? error : check_user(link));
}

int gp_page_socket_send(const struct gp_page_socket *link, const void *message, size_t size,
                        const struct gp_page_batch *batch)
{
    struct msghdr header = {.msg_iov = &(struct iovec){(void *)message, size}, .msg_iovlen = 1};
    size_t bytes = batch ? batch->count * sizeof(int) : 0;
    union control control = {.bytes = {0}};

    if (bytes > 0) {
        control.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(control.bytes + CMSG_LEN(0), batch->fds, bytes);
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(bytes);
    }
    if (!gp_page_socket_is_open(link))
        return EBADF;
    return sendmsg(link->fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno : 0;
}

int gp_page_socket_receive(const struct gp_page_socket *link, void *message, size_t size,
                           struct gp_page_batch *batch)
{
    union control control;
    /* With no room for them, the kernel closes any descriptors that were sent. */
    struct msghdr header = {
        .msg_iov = &(struct iovec){message, size},
        .msg_iovlen = 1,
        .msg_control = batch ? &control : NULL,
        .msg_controllen = batch ? sizeof control : 0,
    };
    if (!gp_page_socket_is_open(link))
        return EBADF;
    ssize_t received = recvmsg(link->fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (received < 0)
        return errno;

    const struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (batch && rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        batch->count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(batch->fds, control.bytes + CMSG_LEN(0), batch->count * sizeof(int));
    }
    if ((size_t)received == size && !(header.msg_flags & MSG_TRUNC))
        return 0;
    if (batch)
        gp_page_batch_close(batch);
    return received == 0 ? ECONNRESET : EPROTO;
}
