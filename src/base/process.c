#include "base/process.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ANY_OF(...) ((const char *const[]){__VA_ARGS__, NULL})

static int number_in(const char *const *variables)
{
    for (; *variables; variables++) {
        const char *value = getenv(*variables);
        char *end = NULL;
        long number = value ? strtol(value, &end, 10) : -1;
        if (number >= 0 && number <= INT_MAX && end != value && !*end)
            return (int)number;
    }
    return -1;
}

/*
 * Launchers that run inside MPI's or Slurm's tasks, which are then not ranks. A cluster may set
 * RANK or PADDLE_TRAINER_ID for each node, but only Paddle's launcher sets PADDLE_GLOBAL_RANK.
 */
static const struct launcher {
    const char *rank, *world_size;
} launchers[] = {
    {"PADDLE_GLOBAL_RANK", "PADDLE_GLOBAL_SIZE"},
    {"RANK", "WORLD_SIZE"},
    {"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"},
};

static const struct launcher *find_launcher(void)
{
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++)
        if (number_in(ANY_OF(launchers[i].rank)) >= 0)
            return &launchers[i];
    return NULL;
}

int gp_process_rank(void)
{
    const struct launcher *launcher = find_launcher();
    if (launcher)
        return number_in(ANY_OF(launcher->rank));
    return number_in(ANY_OF("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK",
                            "SLURM_PROCID"));
}

int gp_process_world_size(void)
{
    const struct launcher *launcher = find_launcher();
    if (launcher)
        return number_in(ANY_OF(launcher->world_size));
    return number_in(ANY_OF("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE",
                            "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"));
}

int gp_process_attempt(void)
{
    int inner = number_in(ANY_OF("TORCHELASTIC_RESTART_COUNT"));
    int outer = number_in(ANY_OF("SLURM_RESTART_COUNT"));

    /* After a requeue, torchrun counts from 0 again. */
    if (inner >= 0 && outer > 0 && outer < INT_MAX / 2000)
        return 1000 * outer + inner % 1000;
    return inner >= 0 ? inner : outer;
}

const char *gp_process_job(void)
{
    const char *const *variables =
        ANY_OF("TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID",
               "PADDLE_MASTER");
    for (; *variables; variables++) {
        const char *value = getenv(*variables);
        if (value && *value && strcmp(value, "none") != 0) /* torchrun's default */
            return value;
    }
    return NULL;
}

const char *gp_process_host(char name[static GP_HOST_MAX])
{
    name[GP_HOST_MAX - 1] = '\0';
    return gethostname(name, GP_HOST_MAX - 1) == 0 ? name : "unknown";
}
