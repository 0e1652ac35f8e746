/*
 * How much of each device is taken. Processes that name the same SIMGPU_CARD file share its
 * capacity: each keeps its usage in a seat of that file, and a seat counts while its owner's record
 * lock stands, so a killed process holds nothing.
 */
#include "sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define SEATS 256
#define DOOR  SEATS /* the byte that is locked while the seats are read or written */

static uint64_t used[SIM_MAX_DEVICES], peaks[SIM_MAX_DEVICES];
static int card = -1, my_seat;

static bool lock_byte(int command, short type, int byte)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(card, command, &range) == 0 && (command != F_GETLK || range.l_type == F_UNLCK);
}

static void enter_card(void)
{
    if (card >= 0)
        lock_byte(F_SETLKW, F_WRLCK, DOOR);
}

static void leave_card(void)
{
    if (card < 0)
        return;
    if (pwrite(card, used, sizeof used, (off_t)(my_seat * sizeof used)) != sizeof used)
        sim_say("cannot write SIMGPU_CARD");
    lock_byte(F_SETLK, F_UNLCK, DOOR);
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
    enter_card();
    while (my_seat < SEATS && !lock_byte(F_SETLK, F_WRLCK, my_seat))
        my_seat++;
    leave_card();
    if (my_seat == SEATS)
        sim_say("too many processes share SIMGPU_CARD");
    return my_seat < SEATS;
}

static uint64_t room(CUdevice device)
{
    uint64_t taken = used[device], theirs[SIM_MAX_DEVICES];

    for (int seat = 0; card >= 0 && seat < SEATS; seat++) {
        if (pread(card, theirs, sizeof theirs, (off_t)(seat * sizeof theirs)) != sizeof theirs)
            break;
        if (!lock_byte(F_GETLK, F_WRLCK, seat))
            taken += theirs[device];
    }
    return taken < sim_config.capacity ? sim_config.capacity - taken : 0;
}

uint64_t sim_card_free(CUdevice device)
{
    enter_card();
    uint64_t bytes = room(device);
    leave_card();
    return bytes;
}

bool sim_card_take(CUdevice device, uint64_t bytes)
{
    enter_card();
    bool fits = bytes <= room(device);
    used[device] += fits ? bytes : 0;
    peaks[device] = used[device] > peaks[device] ? used[device] : peaks[device];
    leave_card();
    return fits;
}

void sim_card_give(CUdevice device, uint64_t bytes)
{
    enter_card();
    used[device] -= bytes;
    leave_card();
}

uint64_t simgpu_peak(CUdevice device)
{
    sim_lock();
    uint64_t peak = peaks[device];
    sim_unlock();
    return peak;
}
