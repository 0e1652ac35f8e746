/*
 * The flags: their one table, and how values get from the environment, JSON and the command line
 * into a `struct gp_flags`. That struct is plain data and may be copied.
 */
#pragma once

#include "base/group_file.h"
#include "base/message.h"
#include "base/text.h"

#include <inttypes.h>
#include <limits.h>

enum gp_strategy {
    GP_AUTO_GROWTH,
    GP_NAIVE_BEST_FIT,
    GP_THREAD_LOCAL,
    GP_PASSTHROUGH,
    GP_CACHING,
};

enum gp_free_mode {
    GP_FREE_WAIT,
    GP_FREE_ORDERED,
};

enum gp_stack_mode {
    GP_STACKS_OFF,
    GP_STACKS_NATIVE,
    GP_STACKS_PYTHON,
};

enum gp_origin {
    GP_FROM_DEFAULT,
    GP_FROM_FLAGS_VARIABLE,
    GP_FROM_FLAGS_JSON,
    GP_FROM_OWN_VARIABLE,
    GP_FROM_TRACE,
    GP_FROM_OPTION,
};

#define GP_FLAGS_MAX 56

/* The group of a job that has job_limit_mb and names none. */
#define GP_JOB_GROUP_FORMAT "job-%016" PRIx64

/* stitch_page_mb's default under compact. */
#define GP_COMPACT_PAGE (4 * GP_MIB)

/* One device's. At most one of the two is not 0. */
struct gp_limit {
    uint64_t bytes;
    double percent;
};

/* Sizes are in bytes, whatever unit the flag's name has. */
struct gp_flags {
    bool disable;
    struct gp_limit limits[GP_MAX_DEVICES];
    struct gp_limit job_limits[GP_MAX_DEVICES];
    char group[GP_GROUP_NAME_MAX];
    int64_t group_wait_ms;
    uint64_t overhead; /* GP_UNLIMITED stands for "auto" */
    bool count_managed;
    int strategy; /* enum gp_strategy */
    uint64_t alignment;
    int free_mode;           /* enum gp_free_mode */
    bool orders_only_paddle; /* no flag: compact has chosen that mode, for Paddle's frees alone */

    uint64_t growth;
    uint64_t small_threshold, small_growth, large_growth, small_prealloc, large_prealloc;
    bool free_idle_chunk, free_when_no_cache_hit;
    uint64_t max_idle, reserve;
    int64_t idle_timeout_ms;

    bool v2;
    int64_t v2_warmup_allocations;
    uint64_t first_arena, later_arena;
    double arena_fraction;
    bool async_backend;
    bool compact, stitched, stream_ordered;
    uint64_t page, spill;

    int64_t fill_value;
    bool sync_after_alloc;
    int64_t retry_ms;
    bool print_totals, print_chunks;

    int64_t fail_nth, fail_count, fail_seed;
    double fail_probability;

    char trace_file[PATH_MAX], dump_file[PATH_MAX], status_dir[PATH_MAX];
    uint64_t trace_buffer, trace_max;
    int stacks; /* enum gp_stack_mode */
    bool track_tensors;

    unsigned char origin[GP_FLAGS_MAX]; /* enum gp_origin, by position in the table */
};

enum gp_flag_type {
    GP_FLAG_BOOL,
    GP_FLAG_SIZE,
    GP_FLAG_POWER_OF_TWO,
    GP_FLAG_INTEGER,
    GP_FLAG_FRACTION,
    GP_FLAG_CHOICE,
    GP_FLAG_PATTERN,
    GP_FLAG_LIMITS,
    GP_FLAG_NAME,
};

struct gp_flag {
    const char *name;
    enum gp_flag_type type;
    size_t offset;
    const char *fallback;
    const char *help;
    uint64_t unit;              /* SIZE, POWER_OF_TWO: what a bare number counts */
    int64_t least, most;        /* INTEGER, POWER_OF_TWO; `most` also bounds a SIZE, unless 0 */
    const char *const *choices; /* CHOICE */
    const char *word;           /* SIZE: taken too, and kept as GP_UNLIMITED */
    bool paddle;                /* Paddle's own pool acts on the FLAGS_ name too */
    bool shapes_pool;           /* setting it asks for Paddle's rules */
};

/* table.c */
extern const struct gp_flag gp_flag_table[];
extern const size_t gp_flag_count;
const struct gp_flag *gp_flag_named(const char *name);
#define GP_VARIABLE_MAX 64
/* The name under which `flag` comes from `origin`. */
const char *gp_flag_variable(char name[static GP_VARIABLE_MAX], const struct gp_flag *flag,
                             enum gp_origin origin);

/* flags.c */
void gp_flags_init(struct gp_flags *flags);
enum gp_origin gp_flags_origin(const struct gp_flags *flags, const char *name);
/* `label` is what to call the flag in an error: its name as the user wrote it. */
enum gp_status gp_flags_set(struct gp_flags *flags, const struct gp_flag *flag, const char *value,
                            enum gp_origin origin, const char *label, struct gp_error *error);
/* Takes NAME=VALUE, as --set does. */
enum gp_status gp_flags_assign(struct gp_flags *flags, const char *assignment,
                               struct gp_error *error);
/* Whether max_idle_mb is left for the shim to choose. */
bool gp_flags_idle_is_automatic(const struct gp_flags *flags);
/* Gives trace_stacks and trace_buffer_kb the defaults that they have under track_tensors. */
void gp_flags_follow_track_tensors(struct gp_flags *flags);
/* Turns compact on under spill_mb, and gives the stitched pools' flags their defaults under it. */
void gp_flags_follow_compact(struct gp_flags *flags);
/* The strategy in force: the default gives way to auto_growth if a flag shapes Paddle's pool. */
enum gp_strategy gp_flags_strategy(const struct gp_flags *flags);
/* How long idle memory is kept; 0 is for ever. */
uint64_t gp_flags_idle_timeout_ns(const struct gp_flags *flags);

/* limit.c */
bool gp_limits_are_set(const struct gp_limit limits[static GP_MAX_DEVICES]);
/* These three take in both gpu_memory_limit_mb and job_limit_mb. */
bool gp_flags_have_limit(const struct gp_flags *flags);
bool gp_flags_have_percent_limit(const struct gp_flags *flags);
/* What the limits leave for the process's allocations on a device of that size; or GP_UNLIMITED. */
uint64_t gp_flags_budget(const struct gp_flags *flags, int device, uint64_t capacity);
/* The same for job_limit_mb alone, which is for all the processes of the group. */
uint64_t gp_flags_job_budget(const struct gp_flags *flags, int device, uint64_t capacity);

/* environment.c */
enum gp_reading {
    GP_READ_ALL,
    GP_LEAVE_PADDLE_NAMES, /* Paddle's pool is active, and applies them itself */
    GP_PEEK,               /* the same, but with no warnings: the flags will be read again */
    GP_PEEK_ALL,           /* GP_READ_ALL with no warnings */
};

/*
 * Sets each flag that no option has set, carrying on after a bad value. A misspelt name, or an
 * unknown GROWPOOL_ one, draws a warning; or an error if it would leave the job with no limit.
 */
enum gp_status gp_flags_read_environment(struct gp_flags *flags, enum gp_reading how,
                                         struct gp_error *error);
/* After that: sets a variable, so that child processes repeat no such warning. */
void gp_flags_pass_on_warnings(const struct gp_flags *flags);

/* suggest.c: the flag that `name`, in any case and with any of our prefixes, was meant to be. */
const struct gp_flag *gp_flag_suggest(const char *name);
/* A looser guess, for a name that is known to be meant for us; or NULL. */
const struct gp_flag *gp_flag_guess(const char *name);

/* json.c: opens jansson, so that this thread can then read JSON without calling the loader. */
bool gp_json_prepare(void);
/* Calls `visit` with each member of a JSON object, its value as text, until one fails. */
typedef enum gp_status gp_member_visitor(void *context, const char *key, const char *value);
enum gp_status gp_json_members(const char *json, const char *label, gp_member_visitor *visit,
                               void *context, struct gp_error *error);
