#include "stress.h"

#include <pthread.h>
#include <search.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *owned;
static uint64_t live[2];

static int compare(const void *left, const void *right)
{
    const struct block *a = left, *b = right;
    return a->addr + a->size <= b->addr ? -1 : b->addr + b->size <= a->addr;
}

void model_add(struct block *block)
{
    pthread_mutex_lock(&lock);
    struct block **found = tsearch(block, &owned, compare);
    if (!found || *found != block)
        fail("two live blocks overlap, at", (long)block->addr);
    live[block->device] += block->size;
    pthread_mutex_unlock(&lock);
}

void model_remove(struct block *block)
{
    pthread_mutex_lock(&lock);
    tdelete(block, &owned, compare);
    live[block->device] -= block->size;
    pthread_mutex_unlock(&lock);
}

uint64_t model_live(int device)
{
    return live[device];
}
