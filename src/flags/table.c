#include "flags/flags.h"

#include <stdio.h>

#define FIELD(member) offsetof(struct gp_flags, member)

static const char *const strategies[] = {
    [GP_AUTO_GROWTH] = "auto_growth",   [GP_NAIVE_BEST_FIT] = "naive_best_fit",
    [GP_THREAD_LOCAL] = "thread_local", [GP_PASSTHROUGH] = "passthrough",
    [GP_CACHING] = "caching",           NULL,
};

static const char *const free_modes[] = {
    [GP_FREE_WAIT] = "wait", [GP_FREE_ORDERED] = "ordered", NULL};

static const char *const stack_modes[] = {
    [GP_STACKS_OFF] = "off", [GP_STACKS_NATIVE] = "native", [GP_STACKS_PYTHON] = "python", NULL};

const struct gp_flag gp_flag_table[] = {
    {"disable", GP_FLAG_BOOL, FIELD(disable), "false", .help = "every hook only forwards"},
    {"gpu_memory_limit_mb", GP_FLAG_LIMITS, FIELD(limits), "0",
     .help = "the most that the process holds on each device: 10GB, 25%, or by device as in "
             "0:10GB,*:25%; 0 is no limit"},
    {"job_limit_mb", GP_FLAG_LIMITS, FIELD(job_limits), "0",
     .help = "the most that all the processes of the job, or of its group, hold together on each "
             "device; written as gpu_memory_limit_mb is"},
    {"group", GP_FLAG_NAME, FIELD(group), "",
     .help = "this user's jobs with the same name share job_limit_mb, or else the card, and give "
             "each other their idle memory"},
    {"group_wait_ms", GP_FLAG_INTEGER, FIELD(group_wait_ms), "5000",
     "how long a request that lacks room waits for the other processes of its job or group",
     .most = INT32_MAX},
    {"overhead_mb", GP_FLAG_SIZE, FIELD(overhead), "auto",
     "taken off the limit for what no hook sees, such as the context; auto takes 1 GiB off a "
     "percentage, and nothing off a size",
     .unit = GP_MIB, .word = "auto"},
    {"count_managed", GP_FLAG_BOOL, FIELD(count_managed), "true",
     .help = "count managed memory in full, on the device that is current when it is allocated"},
    {"allocator_strategy", GP_FLAG_CHOICE, FIELD(strategy), "caching",
     "grow by chunks under Paddle's rules, grow by large arenas, make every block a driver "
     "allocation, or reuse such allocations whole; defaults to auto_growth if a flag shapes "
     "Paddle's pool",
     .choices = strategies, .paddle = true},
    {"alignment_size", GP_FLAG_POWER_OF_TWO, FIELD(alignment), "512",
     "bytes that sizes are rounded up to; 256 gives Paddle's byte counts", .unit = 1,
     .least = 256 /* which CUDA promises, and kernels rely on */, .most = 2 * GP_MIB,
     .shapes_pool = true},
    {"free_mode", GP_FLAG_CHOICE, FIELD(free_mode), "wait",
     "a free waits for the GPU as the driver's does, or only orders later work behind it",
     .choices = free_modes},

    {"auto_growth_chunk_size_in_mb", GP_FLAG_SIZE, FIELD(growth), "0",
     "the least that the pool grows by, when it has one class", .unit = GP_MIB, .paddle = true,
     .shapes_pool = true},
    {"small_pool_size_in_mb", GP_FLAG_SIZE, FIELD(small_threshold), "0",
     "blocks up to this size form a class of their own; 0 is one class", .unit = GP_MIB,
     .paddle = true, .shapes_pool = true},
    {"small_pool_auto_growth_chunk_size_in_mb", GP_FLAG_SIZE, FIELD(small_growth), "0",
     "the least that the small class grows by", .unit = GP_MIB, .paddle = true,
     .shapes_pool = true},
    {"large_pool_auto_growth_chunk_size_in_mb", GP_FLAG_SIZE, FIELD(large_growth), "0",
     "the least that the large class grows by", .unit = GP_MIB, .paddle = true,
     .shapes_pool = true},
    {"small_pool_pre_alloc_in_mb", GP_FLAG_SIZE, FIELD(small_prealloc), "0",
     "a chunk for the small class, taken at first use", .unit = GP_MIB, .paddle = true,
     .shapes_pool = true},
    {"large_pool_pre_alloc_in_mb", GP_FLAG_SIZE, FIELD(large_prealloc), "0",
     "a chunk for the large class, taken at first use", .unit = GP_MIB, .paddle = true,
     .shapes_pool = true},

    {"free_idle_chunk", GP_FLAG_BOOL, FIELD(free_idle_chunk), "false",
     "release idle chunks after every free", .paddle = true, .shapes_pool = true},
    {"free_when_no_cache_hit", GP_FLAG_BOOL, FIELD(free_when_no_cache_hit), "false",
     "release idle chunks before growing", .paddle = true, .shapes_pool = true},
    {"max_idle_mb", GP_FLAG_SIZE, FIELD(max_idle), "unlimited",
     "idle chunks kept, beyond pre-allocated and reserved ones; defaults to 0 under a framework's "
     "cache",
     .unit = GP_MIB, .word = "unlimited"},
    {"idle_timeout_ms", GP_FLAG_INTEGER, FIELD(idle_timeout_ms), "10000",
     "memory that has been idle this long goes back to the driver; 0 is never, which is the "
     "default "
     "unless the strategy is caching or compact is set",
     .most = INT32_MAX},
    {"reserve_mb", GP_FLAG_SIZE, FIELD(reserve), "0",
     "taken at first use of a device, and kept from other processes", .unit = GP_MIB},

    {"use_auto_growth_v2", GP_FLAG_BOOL, FIELD(v2), "false",
     "during a warm-up, reuse only blocks of exactly the size asked for", .paddle = true,
     .shapes_pool = true},
    {"v2_warmup_allocations", GP_FLAG_INTEGER, FIELD(v2_warmup_allocations), "0",
     "end that warm-up after so many allocations; 0 leaves it to growpool_end_warmup()",
     .most = INT32_MAX},
    {"initial_gpu_memory_in_mb", GP_FLAG_SIZE, FIELD(first_arena), "0",
     "the first arena of naive_best_fit and thread_local", .unit = GP_MIB, .paddle = true,
     .shapes_pool = true},
    {"reallocate_gpu_memory_in_mb", GP_FLAG_SIZE, FIELD(later_arena), "0", "their later arenas",
     .unit = GP_MIB, .paddle = true, .shapes_pool = true},
    {"fraction_of_gpu_memory_to_use", GP_FLAG_FRACTION, FIELD(arena_fraction), "0.92",
     "an arena of size 0 takes this share of 95% of the available memory; not a limit",
     .paddle = true, .shapes_pool = true},
    {"use_cuda_malloc_async_allocator", GP_FLAG_BOOL, FIELD(async_backend), "false",
     "serve each block from a stream-ordered pool of the driver's", .paddle = true,
     .shapes_pool = true},

    {"compact", GP_FLAG_BOOL, FIELD(compact), "false",
     .help = "have a framework's cache hand its idle segments to a stitched pool; the next two "
             "flags then default to true"},
    {"use_virtual_memory_auto_growth", GP_FLAG_BOOL, FIELD(stitched), "false",
     "serve cudaMalloc from a stitched pool, which does not fragment", .paddle = true,
     .shapes_pool = true},
    {"serve_stream_ordered", GP_FLAG_BOOL, FIELD(stream_ordered), "false",
     .help = "serve cudaMallocAsync on the default pool, from a stitched pool of its own"},
    {"stitch_page_mb", GP_FLAG_POWER_OF_TWO, FIELD(page), "8",
     "a stitched pool's page; smaller wastes less, and larger calls the driver less; defaults to 4 "
     "under compact",
     .unit = GP_MIB, .least = 2 * GP_MIB, .most = GP_GIB},
    {"spill_mb", GP_FLAG_SIZE, FIELD(spill), "0",
     "the most host memory that stands in for each device's, when that or the limit is full; "
     "compact then defaults to true",
     .unit = GP_MIB, .most = 4096 * GP_GIB},

    {"alloc_fill_value", GP_FLAG_INTEGER, FIELD(fill_value), "-1",
     "fill each new block with this byte; -1 is off", .least = -1, .most = 255, .paddle = true},
    {"sync_after_alloc", GP_FLAG_BOOL, FIELD(sync_after_alloc), "false",
     "wait for the device after each allocation", .paddle = true},
    {"gpu_allocator_retry_time", GP_FLAG_INTEGER, FIELD(retry_ms), "0",
     "milliseconds that a refused request waits for a free, by any process; 0 or -1 is off",
     .least = -1, .most = INT32_MAX, .paddle = true},
    {"print_allocator_trace_info", GP_FLAG_BOOL, FIELD(print_totals), "false",
     "print the totals after each release of idle chunks", .paddle = true},
    {"dump_chunk_info", GP_FLAG_BOOL, FIELD(print_chunks), "false",
     "print a line for each chunk on each miss, growth and free", .paddle = true},

    {"fail_nth", GP_FLAG_INTEGER, FIELD(fail_nth), "0",
     "the number of the one request to refuse, counting from 1; 0 is off", .most = GP_SIZE_MAX},
    {"fail_probability", GP_FLAG_FRACTION, FIELD(fail_probability), "0",
     .help = "refuse each request with this probability"},
    {"fail_seed", GP_FLAG_INTEGER, FIELD(fail_seed), "0", "which requests those are",
     .most = GP_SIZE_MAX},
    {"fail_count", GP_FLAG_INTEGER, FIELD(fail_count), "1",
     "requests refused in a row each time; a framework that flushes and retries needs 2 or more",
     .least = 1, .most = 1000},

    {"track_tensors", GP_FLAG_BOOL, FIELD(track_tensors), "false",
     .help = "record who makes each tensor; trace_stacks then defaults to python, and "
             "trace_buffer_kb to 256"},
    {"trace_file", GP_FLAG_PATTERN, FIELD(trace_file), "",
     .help = "where to write the trace; %p is the pid, %h the host, %r the rank, %q{VAR} a "
             "variable"},
    {"trace_buffer_kb", GP_FLAG_SIZE, FIELD(trace_buffer), "0",
     "events held before a write, and so the most that a kill loses; 0 writes each at once",
     .unit = GP_KIB, .most = GP_GIB},
    {"trace_max_mb", GP_FLAG_SIZE, FIELD(trace_max), "4096",
     "the disk that a process's trace may take; beyond it the oldest events go; 0 is no bound",
     .unit = GP_MIB},
    {"trace_stacks", GP_FLAG_CHOICE, FIELD(stacks), "off",
     "record who made each allocation, by native frames or by those and Python's",
     .choices = stack_modes},
    {"dump_file", GP_FLAG_PATTERN, FIELD(dump_file), "",
     .help = "where to write the state at a refusal, at exit and on `growpool dump`; named as a "
             "trace is"},
    {"status_dir", GP_FLAG_PATTERN, FIELD(status_dir), "/tmp",
     .help =
         "where jobs, groups and `growpool top` meet, in a private folder; empty turns that off"},
};

const size_t gp_flag_count = GP_COUNT(gp_flag_table);
_Static_assert(GP_COUNT(gp_flag_table) <= GP_FLAGS_MAX, "raise GP_FLAGS_MAX");

const struct gp_flag *gp_flag_named(const char *name)
{
    for (size_t i = 0; i < gp_flag_count; i++)
        if (strcmp(gp_flag_table[i].name, name) == 0)
            return &gp_flag_table[i];
    return NULL;
}

const char *gp_flag_variable(char name[static GP_VARIABLE_MAX], const struct gp_flag *flag,
                             enum gp_origin origin)
{
    bool own = origin == GP_FROM_OWN_VARIABLE;
    snprintf(name, GP_VARIABLE_MAX, "%s_%s", own ? "GROWPOOL" : "FLAGS", flag->name);
    for (char *at = name; own && *at; at++)
        if (*at >= 'a' && *at <= 'z') /* not toupper(): the job's locale may be Turkish */
            *at -= 'a' - 'A';
    return name;
}
