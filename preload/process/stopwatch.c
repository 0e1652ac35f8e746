#include "process/stopwatch.h"

bool gp_stopwatch_runs;
_Thread_local uint64_t gp_driver_ns, gp_wait_ns;
