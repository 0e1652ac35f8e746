#include "ipc/page_server.h"

#include "base/clock.h"
#include "base/lock.h"
#include "base/message.h"
#include "base/thread.h"
#include "driver/driver.h"
#include "ipc/page_exports.h"
#include "process/fork_gate.h"
#include "process/state.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

/* A socket that the job has closed stays open, and keeps its name, until our poll() returns. */
#define RECHECK_MS 1000
#define RETRY_MS   10

/*
 * Importers that have connected, but not asked yet. One that is dropped for being silent too long,
 * or to make room, connects again.
 */
#define MAX_CLIENTS 8
#define SILENCE_NS  GP_NS_PER_S

struct client {
    struct gp_page_socket link;
    uint64_t since_ns;
};

static struct gp_lock start_lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static atomic_bool has_started;

/* Once the thread runs, these are its own. */
static uint64_t name;
static struct gp_page_socket listener;
static struct client clients[MAX_CLIENTS]; /* oldest first */
static size_t client_count;

/* False if the request has yet to come. If the reply cannot be sent, the importer asks again. */
static bool answer(const struct gp_page_socket *link)
{
    struct gp_page_reply reply = {0};
    struct gp_page_batch batch = {0};

    int error = gp_page_socket_receive(link, &reply.request, sizeof reply.request, NULL);
    if (error)
        return error != EAGAIN;
    gp_page_exports_answer(&reply, &batch);
    gp_page_socket_send(link, &reply, sizeof reply, &batch);
    gp_page_batch_close(&batch);
    return true;
}

static void drop_client(size_t index)
{
    gp_page_socket_close(&clients[index].link);
    memmove(&clients[index], &clients[index + 1], (--client_count - index) * sizeof *clients);
}

static void answer_clients(void)
{
    for (size_t i = client_count; i-- > 0;) {
        gp_fork_gate_enter();
        if (answer(&clients[i].link) || gp_now_ns() - clients[i].since_ns > SILENCE_NS)
            drop_client(i);
        gp_fork_gate_leave();
    }
}

/* Returns 0 or an errno. If the job has closed the socket, its tickets work again from here on. */
static int admit_client(void)
{
    struct client client = {.since_ns = gp_now_ns()};

    if (!gp_page_socket_is_open(&listener)) {
        gp_page_socket_close(&listener);
        return gp_page_socket_listen(name, &listener);
    }
    int error = gp_page_socket_accept(&listener, &client.link);
    if (error)
        return error == EAGAIN || error == EACCES ? 0 : error;
    if (client_count == MAX_CLIENTS)
        drop_client(0);
    clients[client_count++] = client;
    return 0;
}

static void await_input(void)
{
    struct pollfd waiting[1 + MAX_CLIENTS] = {{listener.fd, .events = POLLIN}};

    for (size_t i = 0; i < client_count; i++)
        waiting[1 + i] = (struct pollfd){clients[i].link.fd, .events = POLLIN};
    poll(waiting, 1 + client_count, RECHECK_MS);
}

static void *serve(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "growpool-ipc");
    gp_driver_relax();
    for (;;) {
        await_input();
        gp_fork_gate_enter();
        int error = admit_client();
        gp_fork_gate_leave();
        answer_clients();
        if (error) /* out of descriptors, most likely */
            poll(NULL, 0, RETRY_MS);
    }
    return NULL;
}

/* This runs before the driver's own exit handlers, since it is added after them. */
static void at_exit(void)
{
    if (gp_shim_active())
        gp_page_exports_end();
}

static int start(uint64_t exporter)
{
    name = exporter;
    int error = gp_page_socket_listen(name, &listener);
    if (!error)
        error = atexit(at_exit) != 0 ? ENOMEM : gp_thread_start(serve, NULL);
    if (error)
        gp_page_socket_close(&listener);
    has_started = !error;
    return error;
}

CUresult gp_page_server_start(uint64_t exporter)
{
    if (has_started)
        return CUDA_SUCCESS;

    gp_fork_gate_enter();
    gp_lock(&start_lock);
    int error = has_started ? 0 : start(exporter);
    gp_unlock(&start_lock);
    gp_fork_gate_leave();
    if (!error)
        return CUDA_SUCCESS;
    GP_SAY_ONCE("cannot export a stitched block, for want of a Unix socket and a thread (%s); turn "
                "off use_virtual_memory_auto_growth",
                strerror(error));
    return CUDA_ERROR_MAP_FAILED;
}
