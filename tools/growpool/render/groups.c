#include "render/groups.h"

#include "base/group_file.h"
#include "base/pattern.h"
#include "base/status_socket.h"
#include "launch/gpu.h"
#include "read/record.h"

#include <unistd.h>

struct listing {
    int folder;
    pid_t only;
    json_t *groups;
};

static json_t *member_json(const struct gp_slot *slot, uint64_t held)
{
    char command[GP_COMMAND_MAX] = "";

    memcpy(command, slot->command, sizeof command - 1);
    return json_pack("{s:i, s:o, s:o, s:b}", "pid", slot->pid, "command", cli_json_string(command),
                     "held", cli_json_size(held), "waiting", slot->waiting > 0);
}

static void add_group(void *context, const char *name, const char *uuid)
{
    const struct listing *listing = context;
    uint64_t limit = GP_UNLIMITED, total = 0;
    struct gp_group_file file;
    bool is_wanted = false;

    if (!gp_group_file_open(&file, listing->folder, name, uuid, false))
        return;
    json_t *members = json_array();
    GP_EACH_SLOT (slot, file.table) {
        if (!gp_group_file_has_member(&file, slot))
            continue;
        uint64_t held = slot->held;
        json_array_append_new(members, member_json(slot, held));
        limit = gp_min(limit, slot->limit);
        total += held;
        is_wanted |= !listing->only || slot->pid == listing->only;
    }
    gp_group_file_close(&file);

    if (is_wanted) {
        struct cli_card_memory card = cli_card_memory(uuid);
        json_array_append_new(listing->groups,
                              json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:O}", "name",
                                        cli_json_string(name), "uuid", cli_json_string(uuid),
                                        "limit", cli_json_size(limit), "held", cli_json_size(total),
                                        "card_used", cli_json_size(card.used), "card_total",
                                        cli_json_size(card.total), "members", members));
    }
    json_decref(members);
}

json_t *cli_groups(const struct gp_flags *flags, pid_t pid)
{
    struct listing listing = {.only = pid, .groups = json_array()};
    struct gp_text parent = {0};
    struct gp_error error;

    gp_pattern_path(&parent, flags->status_dir);
    listing.folder = gp_status_open_group_folder(gp_text_string(&parent), false, &error);
    gp_text_destroy(&parent);
    if (listing.folder >= 0) {
        gp_group_file_each(listing.folder, add_group, &listing);
        close(listing.folder);
    }
    return listing.groups;
}

#define ROW "%8s %11s %8s  %.60s"

static void print_group(const json_t *group)
{
    uint64_t limit = gp_json_size(group, "limit", 0);
    json_t *member;
    size_t i;

    putchar('\n');
    cli_line("group %s on GPU-%s", gp_json_text(group, "name"), gp_json_text(group, "uuid"));
    printf("holds %s%s%s", CLI_SIZE_CELL(group, "held"), limit ? " of " : ", with no limit",
           limit ? GP_HUMAN(limit) : "");
    if (gp_json_size(group, "card_total", 0))
        printf("; the card has %s in use, of %s", CLI_SIZE_CELL(group, "card_used"),
               CLI_SIZE_CELL(group, "card_total"));
    putchar('\n');
    cli_line(ROW, "PID", "SHARE", "WAITING", "COMMAND");
    json_array_foreach (json_object_get(group, "members"), i, member)
        cli_line(ROW, CLI_COUNT_CELL(member, "pid"), CLI_SIZE_CELL(member, "held"),
                 json_is_true(json_object_get(member, "waiting")) ? "yes" : "-",
                 gp_json_text(member, "command"));
}

void cli_print_groups(const json_t *groups)
{
    for (size_t i = 0; i < json_array_size(groups); i++)
        print_group(json_array_get(groups, i));
}
