#include "base/shm.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/shm.h>

struct segment {
    uint64_t nonce;
    _Alignas(64) char contents[];
};

static struct segment *attach(int id)
{
    void *start = shmat(id, NULL, 0);
    return (intptr_t)start == -1 ? NULL : start;
}

void *gp_shm_create(size_t bytes, struct gp_shm_name *name)
{
    uint64_t nonce;
    if (getrandom(&nonce, sizeof nonce, 0) != sizeof nonce)
        return NULL;

    /* Until it is marked for removal the segment would outlive us, so put off signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int id = shmget(IPC_PRIVATE, sizeof(struct segment) + bytes, 0600 | SHM_NORESERVE);
    struct segment *segment = id < 0 ? NULL : attach(id);
    if (id >= 0)
        shmctl(id, IPC_RMID, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!segment)
        return NULL;

    madvise(segment, sizeof *segment + bytes, MADV_DONTFORK);
    segment->nonce = nonce;
    *name = (struct gp_shm_name){nonce, id};
    return segment->contents;
}

void *gp_shm_attach(struct gp_shm_name name, size_t bytes)
{
    struct shmid_ds about;
    if (shmctl((int)name.id, IPC_STAT, &about) != 0 ||
        about.shm_segsz != sizeof(struct segment) + bytes)
        return NULL;

    struct segment *segment = attach((int)name.id);
    if (!segment)
        return NULL;
    if (segment->nonce == name.nonce)
        return segment->contents;
    shmdt(segment);
    return NULL;
}

void gp_shm_detach(void *contents)
{
    shmdt((char *)contents - offsetof(struct segment, contents));
}
