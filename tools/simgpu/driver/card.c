/*
 * Memory in use on each card. Processes that name the same SIMGPU_CARD file share its capacity.
 * Each keeps its usage in a slot of that file, which counts only while the process holds the slot's
 * fcntl lock, so a killed process holds nothing.
 */
#include "sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define SLOTS      SIMGPU_MAX_PROCESSES
#define TABLE_LOCK SLOTS /* the byte that is locked while slots are read or written */

static uint64_t used[SIM_MAX_DEVICES], peaks[SIM_MAX_DEVICES]; /* by the card's index */
static int card = -1, my_slot;

static bool lock_byte(int command, short type, int byte)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(card, command, &range) == 0;
}

/* False if the slot is free, or this process's. */
static bool find_owner(int slot, pid_t *pid)
{
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
    bool is_held = fcntl(card, F_GETLK, &range) == 0 && range.l_type != F_UNLCK;
    *pid = range.l_pid;
    return is_held;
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
    sim_pages_locate(path);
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

/* With the table locked. */
static unsigned list_processes(int index, struct simgpu_process list[static SLOTS])
{
    uint64_t theirs[SIM_MAX_DEVICES];
    unsigned count = 0;
    pid_t pid;

    if (used[index])
        list[count++] = (struct simgpu_process){getpid(), used[index]};
    for (int slot = 0; card >= 0 && slot < SLOTS && count < SLOTS; slot++) {
        if (pread(card, theirs, sizeof theirs, (off_t)(slot * sizeof theirs)) != sizeof theirs)
            break;
        if (theirs[index] && find_owner(slot, &pid))
            list[count++] = (struct simgpu_process){pid, theirs[index]};
    }
    return count;
}

static uint64_t room(int index)
{
    struct simgpu_process list[SLOTS];
    uint64_t taken = sim_pages_orphaned(index);

    for (unsigned i = list_processes(index, list); i-- > 0;)
        taken += list[i].bytes;
    return taken < sim_config.capacity ? sim_config.capacity - taken : 0;
}

uint64_t sim_card_free_by_index(int index)
{
    lock_table();
    uint64_t bytes = room(index);
    save_and_unlock_table();
    return bytes;
}

uint64_t sim_card_free(CUdevice device)
{
    return sim_card_free_by_index(sim_config.card_of[device]);
}

bool sim_card_take(CUdevice device, uint64_t bytes)
{
    int index = sim_config.card_of[device];

    lock_table();
    bool fits = bytes <= room(index);
    used[index] += fits ? bytes : 0;
    peaks[index] = used[index] > peaks[index] ? used[index] : peaks[index];
    save_and_unlock_table();
    return fits;
}

void sim_card_give(CUdevice device, uint64_t bytes)
{
    lock_table();
    used[sim_config.card_of[device]] -= bytes;
    save_and_unlock_table();
}

uint64_t simgpu_peak(int index)
{
    sim_lock();
    uint64_t peak = peaks[index];
    sim_unlock();
    return peak;
}

unsigned simgpu_processes(int index, struct simgpu_process list[static SIMGPU_MAX_PROCESSES])
{
    sim_lock();
    lock_table();
    unsigned count = list_processes(index, list);
    save_and_unlock_table();
    sim_unlock();
    return count;
}
