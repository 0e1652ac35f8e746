/*
 * The input is the start of a group's file, in which the holders of the first few tickets live.
 * `top` must show it, and a process must be able to join it and keep to the group's limit.
 */
#include "fuzz.h"
#include "top.h"

#include "base/status_socket.h"
#include "device/member.h"
#include "process/state.h"

#include <fcntl.h>
#include <unistd.h>

#define GROUP        "fuzzed"
#define UUID         "01234567-89ab-cdef-0123-456789abcdef"
#define LIVE_TICKETS 4
#define LIMIT        (8 * GP_GIB)

/* Whether a GiB fits beside what the live members hold, or have claimed if that is more. */
static bool has_room(const struct gp_member *member)
{
    uint64_t limit = LIMIT, total = GP_GIB;

    GP_EACH_SLOT (slot, member->file.table) {
        if (slot != member->slot && gp_group_file_has_member(&member->file, slot)) {
            limit = gp_min(limit, slot->limit);
            total += gp_min(gp_max(slot->held, slot->claim), LIMIT);
        }
    }
    return total <= limit;
}

static void join_and_claim(void)
{
    struct gp_group_state state;

    must(gp_group_allowance(gp_group_peek(".", GROUP, UUID, LIMIT)) <= LIMIT);
    struct gp_member *member = gp_member_join(UUID, LIMIT);
    must(member && member->file.fd >= 0);

    bool is_granted = gp_member_claim(member, GP_GIB, 0);
    must(member->slot->held == (is_granted ? GP_GIB : 0) && member->slot->claim == 0);
    must(is_granted == has_room(member));
    gp_member_describe(member, &state);
    for (size_t i = 0; i < GP_COUNT(state.largest); i++)
        must(memchr(state.largest[i].command, '\0', sizeof state.largest[i].command) != NULL);

    gp_group_notice_close(&member->notice);
    gp_group_file_close(&member->file);
    free(member);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct gp_flags flags = {.group = GROUP, .status_dir = "."};
    struct flock live = {.l_type = F_WRLCK, .l_start = 1, .l_len = LIVE_TICKETS};
    struct gp_group_file file;
    struct gp_error error;

    gp_shim_flags = &flags;
    int folder = gp_status_open_group_folder(".", true, &error);
    must(folder >= 0 && gp_group_file_open(&file, folder, GROUP, UUID, true));
    memset(file.table, 0, sizeof *file.table);
    memcpy(file.table, data, gp_min(size, offsetof(struct gp_group_table, slots[64])));
    /* This kind of lock is the descriptor's, so the code under test takes it for another's. */
    must(fcntl(file.fd, F_OFD_SETLK, &live) == 0);

    check_top("");
    join_and_claim();
    gp_group_file_close(&file);
    close(folder);
    return 0;
}
