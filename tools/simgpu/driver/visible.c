/* CUDA_VISIBLE_DEVICES: which of the machine's cards CUDA sees, and in what order. */
#include "sim.h"

#include <ctype.h>
#include <stdio.h>

/* The card with that index, or the only one whose UUID begins so; else -1. */
static int card_named(const char *name, size_t length)
{
    int found = -1, matches = 0;

    if (isdigit((unsigned char)*name)) {
        unsigned long index = strtoul(name, NULL, 10);
        return index < (unsigned long)sim_config.cards ? (int)index : -1;
    }
    for (int card = 0; card < sim_config.cards && length > strlen("GPU-"); card++) {
        char uuid[64];
        snprintf(uuid, sizeof uuid, SIM_UUID_FORMAT, card);
        if (strncmp(uuid, name, length) == 0) {
            found = card;
            matches++;
        }
    }
    return matches == 1 ? found : -1;
}

/* As with the real driver, the list ends at the first entry that names no card. */
static CUresult read_list(const char *list)
{
    uint32_t seen = 0;

    for (;; list++) {
        list += strspn(list, " ");
        int card = card_named(list, strcspn(list, ", "));
        if (card < 0)
            break;
        if (seen & 1u << card)
            return CUDA_ERROR_INVALID_DEVICE;
        seen |= 1u << card;
        sim_config.card_of[sim_config.devices++] = card;
        if (!(list = strchr(list, ',')))
            break;
    }
    return seen ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult sim_choose_devices(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");

    sim_config.devices = list ? 0 : sim_config.cards;
    for (CUdevice device = 0; device < sim_config.devices; device++)
        sim_config.card_of[device] = device;

    CUresult result = list ? read_list(list) : CUDA_SUCCESS;
    if (result == CUDA_ERROR_NO_DEVICE)
        sim_say("CUDA_VISIBLE_DEVICES hides every simulated device");
    return result;
}
