/* Which other contexts can reach a context's memory. A free has to wait for their work too. */
#pragma once

#include "base/base.h"
#include "driver/abi.h"

#define GP_PEERS_MAX GP_MAX_DEVICES

struct gp_peer {
    CUcontext context;
    CUdevice device;
};

/* False until the process first enables peer access. */
bool gp_peers_exist(void);
size_t gp_peers_of(CUcontext owner, struct gp_peer peers[static GP_PEERS_MAX]);
bool gp_peers_any(CUcontext owner);
bool gp_peers_has(CUcontext owner, CUcontext peer);
/* False if there is no room to remember it. */
bool gp_peers_add(CUcontext owner, struct gp_peer peer);
void gp_peers_remove(CUcontext owner, CUcontext peer);
/* The context is gone, as an owner and as a peer. */
void gp_peers_forget(CUcontext context);
