#include "status/dump.h"

#include "base/cancel.h"
#include "base/file.h"
#include "base/pattern.h"
#include "pool/describe.h"
#include "process/state.h"
#include "status/sites.h"
#include "trace/format.h"
#include "tracing/tracer.h"

#include <errno.h>
#include <unistd.h>

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_DUMP);
static struct gp_text name;     /* empty without dump_file */
static struct gp_text files[2]; /* each empty until it is created */
static atomic_bool first_has_refusal;

void gp_dump_prepare(void)
{
    if (gp_shim_flags->dump_file[0])
        gp_pattern_path(&name, gp_shim_flags->dump_file);
    gp_text_string(&name);
}

enum detail {
    FIGURES,
    WITH_SITES,
    WITH_BLOCKS, /* and sites */
};

/* `oom_gpu` is the GPU that ran out of memory, or NULL. We wait longer for its lock. */
static void put_device(struct gp_text *out, struct gp_gpu *gpu, const struct gp_gpu *oom_gpu,
                       enum detail detail)
{
    gp_emit_object(out, NULL);
    gp_emit_number(out, "device", gp_gpu_device(gpu));
    if (gp_lock_within(&gpu->lock, gpu == oom_gpu ? 60 : 1)) {
        if (gpu->uuid[0])
            gp_emit_string(out, "uuid", gpu->uuid);
        gp_describe_figures(out, &gpu->ledger);
        if (gp_shim_flags->spill)
            gp_spills_describe(out, "spill", gp_tracer_spills(gp_gpu_device(gpu)), gp_shim_flags,
                               gp_shim_now_ns());
        if (detail >= WITH_SITES)
            gp_sites_describe(out, gpu);
        if (detail >= WITH_BLOCKS)
            gp_describe_blocks(out, &gpu->ledger);
        gp_unlock(&gpu->lock);
    } else {
        gp_emit_if_true(out, "busy", true);
    }
    gp_emit_object_end(out);
}

static void put_state(struct gp_text *out, const char *occasion, const struct gp_gpu *oom_gpu,
                      const char *file, enum detail detail)
{
    gp_format_opening(out, GP_DUMP_FORMAT);
    gp_emit_raw(out, NULL, gp_shim_description);
    gp_emit_word(out, "occasion", occasion);
    gp_emit_number(out, "time_ns", gp_shim_now_ns());
    if (file)
        gp_emit_string(out, "file", file);
    gp_emit_array(out, "devices");
    GP_EACH_GPU (gpu) {
        gp_emit_line_break(out);
        put_device(out, gpu, oom_gpu, detail);
    }
    gp_emit_array_end(out);
    gp_emit_object_end(out);
    gp_text_put(out, "\n");
}

static void warn_unwritable(const char *path, int error)
{
    GP_SAY_ONCE("cannot write the dump %s: %s; the job goes on", path, gp_file_strerror(error));
}

static struct gp_text *name_for(bool refusal)
{
    return &files[!refusal && first_has_refusal];
}

/* Creates the file when it is first needed. NULL if there is none. */
static const char *file_for(bool refusal)
{
    struct gp_text *file = name_for(refusal);
    if (file->length > 0 || name.length == 0)
        return file->length ? gp_text_string(file) : NULL;

    int fd = gp_file_create(name.data, file);
    if (fd >= 0) {
        close(fd);
        return gp_text_string(file);
    }
    warn_unwritable(gp_text_string(file), errno);
    file->length = 0;
    return NULL;
}

static void dump(struct gp_text *out, const char *occasion, const struct gp_gpu *oom_gpu)
{
    GP_CANCEL_GUARD();

    if (!gp_lock_within(&lock, 10))
        return;
    bool is_new = name_for(oom_gpu)->length == 0;
    const char *file = file_for(oom_gpu);
    put_state(out, occasion, oom_gpu, file, WITH_BLOCKS);
    int error = file ? gp_file_replace(file, out) : 0;
    if (error)
        warn_unwritable(file, error);
    if (error && is_new && gp_file_is_empty(file) && unlink(file) == 0)
        name_for(oom_gpu)->length = 0;
    first_has_refusal |= oom_gpu && file && !error;
    gp_unlock(&lock);
}

static void dump_to_file(const char *occasion, const struct gp_gpu *oom_gpu)
{
    struct gp_text document = {0};
    if (name.length > 0)
        dump(&document, occasion, oom_gpu);
    gp_text_destroy(&document);
}

void gp_dump_at_refusal(const struct gp_gpu *gpu)
{
    dump_to_file("refusal", gpu);
}

void gp_dump_at_recovery(const struct gp_gpu *gpu)
{
    dump_to_file("recovery", gpu);
}

const char *gp_dump_at_exit(void)
{
    dump_to_file("exit", NULL);
    return first_has_refusal ? files[0].data : NULL;
}

void gp_dump_on_request(struct gp_text *out)
{
    dump(out, "request", NULL);
}

void gp_dump_figures(struct gp_text *out, bool with_sites)
{
    put_state(out, "request", NULL, NULL, with_sites ? WITH_SITES : FIGURES);
}
