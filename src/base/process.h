/* This process's rank and job, as torchrun, Paddle, MPI or Slurm gives them. Unknown is -1. */
#pragma once

int gp_process_rank(void);
int gp_process_world_size(void);
/* How often its job has been restarted. */
int gp_process_attempt(void);
/* The id that all ranks of one launch share, or NULL. */
const char *gp_process_job(void);

#define GP_HOST_MAX 256
const char *gp_process_host(char name[static GP_HOST_MAX]);
