/* The second process, which is this program again. It reads blocks from its standard input. */
#include "stress.h"

#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct message {
    struct block block;
    CUipcMemHandle handle;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t partner;
static int ends[2];

void partner_start(void)
{
    char *words[] = {(char[]){"stress"}, (char[]){"partner"}, NULL};
    posix_spawn_file_actions_t actions;

    MUST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
    MUST(posix_spawn_file_actions_init(&actions));
    MUST(posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO));
    MUST(posix_spawn(&partner, "/proc/self/exe", &actions, NULL, words, environ));
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
}

bool partner_is_running(void)
{
    return partner != 0;
}

void partner_send(const struct block *block, CUipcMemHandle handle)
{
    struct message message = {*block, handle};
    char done;

    pthread_mutex_lock(&lock);
    MUST(write(ends[0], &message, sizeof message) != sizeof message);
    MUST(read(ends[0], &done, 1) != 1);
    pthread_mutex_unlock(&lock);
}

void partner_end(void)
{
    int status;

    if (!partner)
        return;
    close(ends[0]);
    MUST(waitpid(partner, &status, 0) != partner || status != 0);
}

static void check_and_mark(struct message *message)
{
    struct block *block = &message->block;

    MUST(cuIpcOpenMemHandle(&block->addr, message->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    MUST(verify_block(block, NULL));
    block->mark++;
    MUST(mark_block(block, NULL));
    MUST(cuCtxSynchronize());
    MUST(corrupted_blocks());
    MUST(cuIpcCloseMemHandle(block->addr));
}

/* In a group, the other process has to ask for the idle memory that this leaves. */
static void allocate_and_free(size_t size)
{
    CUdeviceptr addr;
    CUresult result = cuMemAlloc(&addr, size);

    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        MUST(result ? result : cuMemFree(addr));
}

int partner_main(void)
{
    CUcontext contexts[2] = {NULL};
    struct message message;

    MUST(cuInit(0));
    while (read(STDIN_FILENO, &message, sizeof message) == sizeof message) {
        CUcontext *context = &contexts[message.block.device];
        if (!*context)
            MUST(cuDevicePrimaryCtxRetain(context, message.block.device));
        MUST(cuCtxSetCurrent(*context));
        check_and_mark(&message);
        MUST(write(STDIN_FILENO, "", 1) != 1);
        allocate_and_free((1 + message.block.mark % 8) << 20);
    }
    return EXIT_SUCCESS;
}
