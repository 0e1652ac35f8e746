#include "device/peers.h"

#include "base/lock.h"

#include <stdatomic.h>
#include <stdlib.h>

struct grant {
    struct grant *next;
    CUcontext owner;
    struct gp_peer peer;
};

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct grant *grants;
static atomic_bool any_granted;

bool gp_peers_exist(void)
{
    return atomic_load_explicit(&any_granted, memory_order_acquire);
}

size_t gp_peers_of(CUcontext owner, struct gp_peer peers[static GP_PEERS_MAX])
{
    size_t count = 0;
    if (!gp_peers_exist())
        return 0;

    gp_lock(&lock);
    for (const struct grant *grant = grants; grant && count < GP_PEERS_MAX; grant = grant->next)
        if (grant->owner == owner)
            peers[count++] = grant->peer;
    gp_unlock(&lock);
    return count;
}

bool gp_peers_any(CUcontext owner)
{
    struct gp_peer peers[GP_PEERS_MAX];
    return gp_peers_of(owner, peers) > 0;
}

bool gp_peers_has(CUcontext owner, CUcontext peer)
{
    struct gp_peer peers[GP_PEERS_MAX];

    for (size_t i = gp_peers_of(owner, peers); i-- > 0;)
        if (peers[i].context == peer)
            return true;
    return false;
}

bool gp_peers_add(CUcontext owner, struct gp_peer peer)
{
    struct gp_peer present[GP_PEERS_MAX];
    struct grant *grant = gp_peers_of(owner, present) < GP_PEERS_MAX ? malloc(sizeof *grant) : NULL;
    if (!grant)
        return false;

    gp_lock(&lock);
    *grant = (struct grant){grants, owner, peer};
    grants = grant;
    any_granted = true;
    gp_unlock(&lock);
    return true;
}

/* NULL matches any context. */
static void remove_matching(CUcontext owner, CUcontext peer)
{
    gp_lock(&lock);
    for (struct grant **link = &grants, *grant; (grant = *link);) {
        if ((!owner || grant->owner == owner) && (!peer || grant->peer.context == peer)) {
            *link = grant->next;
            free(grant);
        } else {
            link = &grant->next;
        }
    }
    gp_unlock(&lock);
}

void gp_peers_remove(CUcontext owner, CUcontext peer)
{
    remove_matching(owner, peer);
}

void gp_peers_forget(CUcontext context)
{
    remove_matching(context, NULL);
    remove_matching(NULL, context);
}
