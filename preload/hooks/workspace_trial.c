#include "hooks/workspace_trial.h"

#include "base/cancel.h"
#include "process/fork_gate.h"
#include "process/framework.h"

#include <execinfo.h>

#define MAX_DEPTH 16 /* of the shim's frames and the runtime's */

_Thread_local bool gp_workspace_trial_may_follow;

bool gp_is_called_by_cache_info(void)
{
    GP_CANCEL_GUARD();
    struct gp_pytorch pytorch = gp_frameworks_find().pytorch;
    void *frames[MAX_DEPTH];
    if (pytorch.backend != GP_BACKEND_ASYNC)
        return false;

    gp_fork_gate_enter();
    int count = backtrace(frames, MAX_DEPTH);
    gp_fork_gate_leave();
    for (int i = 0; i < count; i++)
        if ((uintptr_t)frames[i] > pytorch.cache_info_start &&
            (uintptr_t)frames[i] < pytorch.cache_info_end)
            return true;
    return false;
}
