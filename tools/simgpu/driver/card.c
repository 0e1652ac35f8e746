/*
 * Memory in use on each device. Processes that name the same SIMGPU_CARD file share its capacity.
 * Each keeps its usage in a slot of that file, which counts only while the process holds the slot's
 * fcntl lock, so a killed process holds nothing.
 */
#include "sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define SLOTS      256
#define TABLE_LOCK SLOTS /* the byte that is locked while slots are read or written */

static uint64_t used[SIM_MAX_DEVICES], peaks[SIM_MAX_DEVICES];
static int card = -1, my_slot;

static bool lock_byte(int command, short type, int byte)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(card, command, &range) == 0 && (command != F_GETLK || range.l_type == F_UNLCK);
}

static void lock_table(void)
{
    if (card >= 0)
        lock_byte(F_SETLKW, F_WRLCK, TABLE_LOCK);
}

static void save_and_unlock_table(void)
{
    if (card < 0)
        return;
    if (pwrite(card, used, sizeof used, (off_t)(my_slot * sizeof used)) != sizeof used)
        sim_say("cannot write SIMGPU_CARD");
    lock_byte(F_SETLK, F_UNLCK, TABLE_LOCK);
}

bool sim_card_open(const char *path)
{
    if (!path)
        return true;
    card = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (card < 0) {
        perror("simgpu: SIMGPU_CARD");
        return false;
    }
    lock_table();
    while (my_slot < SLOTS && !lock_byte(F_SETLK, F_WRLCK, my_slot))
        my_slot++;
    save_and_unlock_table();
    if (my_slot == SLOTS)
        sim_say("too many processes share SIMGPU_CARD");
    return my_slot < SLOTS;
}

static uint64_t room(CUdevice device)
{
    uint64_t taken = used[device], theirs[SIM_MAX_DEVICES];

    for (int slot = 0; card >= 0 && slot < SLOTS; slot++) {
        if (pread(card, theirs, sizeof theirs, (off_t)(slot * sizeof theirs)) != sizeof theirs)
            break;
        if (!lock_byte(F_GETLK, F_WRLCK, slot))
            taken += theirs[device];
    }
    return taken < sim_config.capacity ? sim_config.capacity - taken : 0;
}

uint64_t sim_card_free(CUdevice device)
{
    lock_table();
    uint64_t bytes = room(device);
    save_and_unlock_table();
    return bytes;
}

bool sim_card_take(CUdevice device, uint64_t bytes)
{
    lock_table();
    bool fits = bytes <= room(device);
    used[device] += fits ? bytes : 0;
    peaks[device] = used[device] > peaks[device] ? used[device] : peaks[device];
    save_and_unlock_table();
    return fits;
}

void sim_card_give(CUdevice device, uint64_t bytes)
{
    lock_table();
    used[device] -= bytes;
    save_and_unlock_table();
}

uint64_t simgpu_peak(CUdevice device)
{
    sim_lock();
    uint64_t peak = peaks[device];
    sim_unlock();
    return peak;
}
