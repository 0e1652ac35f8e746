#include "render/prometheus.h"

#include "read/record.h"

#include <inttypes.h>

#define MAX_LABEL 200 /* bytes */

struct metric {
    const char *name, *type;
    const char *object, *key; /* where its value is; `object` may be NULL */
    const char *help;
};

static const struct metric device_metrics[] = {
    {"tensor_bytes", "gauge", "tensors", "bytes", "The framework's live tensors."},
    {"live_bytes", "gauge", NULL, "requested", "Live blocks, a framework's cache included."},
    {"held_bytes", "gauge", NULL, "reserved", "Device memory held from the driver."},
    {"spilled_bytes", "gauge", "spill", "bytes", "The part of live blocks that is in host pages."},
    {"limit_bytes", "gauge", NULL, "limit", "The most that the process may hold."},
    {"refusals_total", "counter", NULL, "refusals", "Requests that got an out-of-memory error."},
};

static const struct metric group_metrics[] = {
    {"group_held_bytes", "gauge", NULL, "held", "Device memory that the group's members hold."},
    {"group_limit_bytes", "gauge", NULL, "limit", "The most that they may hold together."},
};

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

static void put_label(struct gp_text *labels, const char *name, const char *value)
{
    gp_text_put(labels, labels->length ? "," : "");
    gp_text_put(labels, name);
    gp_text_put(labels, "=\"");
    for (const char *at = value; *at && (at - value < MAX_LABEL || continues_character(*at));
         at++) {
        if (strchr("\\\"\n", *at))
            gp_text_put(labels, "\\");
        gp_text_bytes(labels, *at == '\n' ? "n" : at, 1);
    }
    gp_text_put(labels, "\"");
}

static void put_number_label(struct gp_text *labels, const json_t *object, const char *key)
{
    const char *number = CLI_COUNT_CELL(object, key);
    put_label(labels, key, *number == '-' ? "" : number);
}

static void put_process_labels(struct gp_text *labels, const json_t *process)
{
    struct gp_text command = {0};

    cli_put_command(&command, process);
    put_label(labels, "group", gp_json_text(process, "group"));
    put_number_label(labels, process, "rank");
    put_number_label(labels, process, "pid");
    put_label(labels, "command", gp_text_string(&command));
    gp_text_destroy(&command);
}

/* As NVML gives it. */
static void put_uuid(struct gp_text *labels, const json_t *object)
{
    char uuid[64];
    const char *bare = gp_json_text(object, "uuid");

    snprintf(uuid, sizeof uuid, "%s%s", *bare ? "GPU-" : "", bare);
    put_label(labels, "uuid", uuid);
}

static void print_heading(const struct metric *metric)
{
    printf("# HELP growpool_%s %s\n# TYPE growpool_%s %s\n", metric->name, metric->help,
           metric->name, metric->type);
}

/* A figure that is not known, or a limit that there is not, has no sample. Empties `labels`. */
static void print_sample(const struct metric *metric, struct gp_text *labels, const json_t *from)
{
    uint64_t value = gp_json_size(metric->object ? json_object_get(from, metric->object) : from,
                                  metric->key, GP_UNLIMITED);

    cli_check_memory(!labels->failed);
    if (value != GP_UNLIMITED)
        cli_line("growpool_%s{%s} %" PRIu64, metric->name, gp_text_string(labels), value);
    labels->length = 0;
}

void cli_print_prometheus(const json_t *processes, const json_t *groups)
{
    struct gp_text labels = {0};
    json_t *process, *device, *group;
    size_t i, j;

    for (size_t m = 0; m < GP_COUNT(device_metrics); m++) {
        print_heading(&device_metrics[m]);
        json_array_foreach (processes, i, process) {
            json_array_foreach (json_object_get(process, "devices"), j, device) {
                put_uuid(&labels, device);
                put_number_label(&labels, device, "device");
                put_process_labels(&labels, process);
                print_sample(&device_metrics[m], &labels, device);
            }
        }
    }
    for (size_t m = 0; m < GP_COUNT(group_metrics); m++) {
        print_heading(&group_metrics[m]);
        json_array_foreach (groups, i, group) {
            put_uuid(&labels, group);
            put_label(&labels, "group", gp_json_text(group, "name"));
            print_sample(&group_metrics[m], &labels, group);
        }
    }
    gp_text_destroy(&labels);
}
