#include "base/shm.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/shm.h>

struct shm_region {
    uint64_t nonce;
    _Alignas(64) char contents[];
};

static struct shm_region *attach(int id)
{
    void *start = shmat(id, NULL, 0);
    return (intptr_t)start == -1 ? NULL : start;
}

void *gp_shm_create(size_t bytes, struct gp_shm_name *name)
{
    uint64_t nonce;
    if (getrandom(&nonce, sizeof nonce, 0) != sizeof nonce)
        return NULL;

    /* Until it is marked for removal the memory would outlive us, so block signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int id = shmget(IPC_PRIVATE, sizeof(struct shm_region) + bytes, 0600 | SHM_NORESERVE);
    struct shm_region *shm = id < 0 ? NULL : attach(id);
    if (id >= 0)
        shmctl(id, IPC_RMID, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!shm)
        return NULL;

    madvise(shm, sizeof *shm + bytes, MADV_DONTFORK);
    shm->nonce = nonce;
    *name = (struct gp_shm_name){nonce, id};
    return shm->contents;
}

void *gp_shm_attach(struct gp_shm_name name, size_t bytes)
{
    struct shmid_ds about;
    if (shmctl((int)name.id, IPC_STAT, &about) != 0 ||
        about.shm_segsz != sizeof(struct shm_region) + bytes)
        return NULL;

    struct shm_region *shm = attach((int)name.id);
    if (!shm)
        return NULL;
    if (shm->nonce == name.nonce)
        return shm->contents;
    shmdt(shm);
    return NULL;
}

void gp_shm_let_children_inherit(void *contents, size_t bytes)
{
    size_t offset = offsetof(struct shm_region, contents);
    madvise((char *)contents - offset, offset + bytes, MADV_DOFORK);
}

void gp_shm_detach(void *contents)
{
    shmdt((char *)contents - offsetof(struct shm_region, contents));
}
