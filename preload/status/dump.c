#include "status/dump.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/pattern.h"
#include "pool/describe.h"
#include "startup.h"
#include "trace/format.h"

#include <errno.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gp_text name;     /* empty without dump_file */
static struct gp_text files[2]; /* each empty until it is created */
static atomic_bool first_has_refusal;

void gp_dump_prepare(void)
{
    if (gp_shim_flags.dump_file[0])
        gp_pattern_path(&name, gp_shim_flags.dump_file);
    gp_text_string(&name);
}

/* `refuser` is the device that the dump is about, which is worth any wait; or NULL. */
static void put_device(struct gp_text *out, struct gp_gpu *gpu, const struct gp_gpu *refuser,
                       bool with_blocks)
{
    gp_text_number(out, "{\"device\":", gpu - gp_gpus);
    if (gpu == refuser ? pthread_mutex_lock(&gpu->lock) == 0 : gp_gpu_try_lock(gpu)) {
        gp_describe_figures(out, &gpu->ledger);
        if (with_blocks)
            gp_describe_blocks(out, &gpu->ledger);
        pthread_mutex_unlock(&gpu->lock);
    } else {
        gp_text_put(out, ",\"busy\":true");
    }
    gp_text_put(out, "}");
}

static void put_state(struct gp_text *out, const char *occasion, const struct gp_gpu *refuser,
                      const char *file, bool with_blocks)
{
    const char *separator = "\n ";

    gp_format_opening(out, GP_DUMP_FORMAT, gp_shim_process());
    gp_text_word(out, ",\"occasion\":", occasion);
    gp_text_number(out, ",\"time_ns\":", gp_shim_now_ns());
    if (file) {
        gp_text_put(out, ",\"file\":");
        gp_text_quoted(out, file);
    }
    gp_text_put(out, ",\"devices\":[");
    for (struct gp_gpu *gpu = gp_gpus; gpu < gp_gpus + GP_MAX_DEVICES; gpu++) {
        if (!gpu->in_use)
            continue;
        gp_text_put(out, separator);
        put_device(out, gpu, refuser, with_blocks);
        separator = ",\n ";
    }
    gp_text_put(out, "]}\n");
}

static void complain(const char *path, int problem)
{
    GP_SAY_ONCE("cannot write the dump %s: %s; the job goes on", path, gp_file_problem(problem));
}

static struct gp_text *name_for(bool refusal)
{
    return &files[!refusal && first_has_refusal];
}

/* NULL if there is none to be had. */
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
    complain(gp_text_string(file), errno);
    file->length = 0;
    return NULL;
}

static void dump(struct gp_text *out, const char *occasion, const struct gp_gpu *refuser)
{
    /* A signal handler that calls exit() may have interrupted the thread that holds the lock. */
    struct timespec deadline = gp_timespec(gp_clock_ns(CLOCK_REALTIME) + 10 * GP_NS_PER_S);
    int saved_errno = errno, cancellable;

    if (pthread_mutex_timedlock(&lock, &deadline) != 0)
        return;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    bool is_new = name_for(refuser)->length == 0;
    const char *file = file_for(refuser);
    put_state(out, occasion, refuser, file, true);
    int problem = file ? gp_file_replace(file, out) : 0;
    if (problem)
        complain(file, problem);
    if (problem && is_new && gp_file_is_empty(file) && unlink(file) == 0)
        name_for(refuser)->length = 0;
    first_has_refusal |= refuser && file && !problem;
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(cancellable, NULL);
    errno = saved_errno;
}

static void dump_to_file(const char *occasion, const struct gp_gpu *refuser)
{
    struct gp_text document = {0};
    if (name.length > 0)
        dump(&document, occasion, refuser);
    gp_text_destroy(&document);
}

void gp_dump_at_refusal(const struct gp_gpu *gpu)
{
    dump_to_file("refusal", gpu);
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

void gp_dump_figures(struct gp_text *out)
{
    put_state(out, "request", NULL, NULL, false);
}
