/* Who this process is, as torchrun, else MPI, else Slurm has told it. A number that none gives is
 * -1. */
#pragma once

int gp_process_rank(void);
int gp_process_world_size(void);
/* How often its job has been restarted. */
int gp_process_attempt(void);
/* What all the ranks of one launch share, or NULL. */
const char *gp_process_job(void);

#define GP_HOST_MAX 256
const char *gp_process_host(char name[static GP_HOST_MAX]);
