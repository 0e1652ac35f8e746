#include "trace/event.h"

#define BLOCK (GP_KEY_POOL | GP_KEY_ADDR | GP_KEY_SIZE)

const struct gp_op_form gp_op_forms[GP_OPS] = {
    [GP_OP_UNKNOWN] = {"", 0},
    [GP_OP_ALLOC] = {"alloc", BLOCK | GP_KEY_CALL},
    [GP_OP_ALLOC_FAILED] = {"alloc_failed",
                            GP_KEY_POOL | GP_KEY_SIZE | GP_KEY_CALL | GP_KEY_REASON},
    [GP_OP_FREE] = {"free", BLOCK | GP_KEY_CALL},
    [GP_OP_FREE_REFUSED] = {"free_refused", GP_KEY_POOL | GP_KEY_ADDR | GP_KEY_CALL},
    [GP_OP_REUSABLE] = {"reusable", BLOCK},
    [GP_OP_EXPORT] = {"export", BLOCK},
    [GP_OP_TRIM] = {"trim", GP_KEY_POOL},
    [GP_OP_TRIM_TO] = {"trim_to", GP_KEY_POOL | GP_KEY_SIZE},
    [GP_OP_PASSED] = {"passed", GP_KEY_POOL},
    [GP_OP_HAND_OVER] = {"hand_over", GP_KEY_POOL},
    [GP_OP_WARMUP_END] = {"warmup_end", GP_KEY_POOL},
    [GP_OP_MAX_IDLE] = {"max_idle", GP_KEY_POOL | GP_KEY_SIZE},
    [GP_OP_POOL_OPEN] = {"pool_open", GP_KEY_POOL | GP_KEY_SIZE},
    [GP_OP_POOL_CLOSE] = {"pool_close", GP_KEY_POOL},
    [GP_OP_CHUNK_ALLOC] = {"chunk_alloc", BLOCK},
    [GP_OP_CHUNK_REFUSED] = {"chunk_refused", GP_KEY_POOL | GP_KEY_SIZE | GP_KEY_REASON},
    [GP_OP_CHUNK_FREE] = {"chunk_free", BLOCK},
    [GP_OP_AVAILABLE] = {"available", GP_KEY_POOL | GP_KEY_SIZE},
    [GP_OP_RANGE_ALLOC] = {"range_alloc", BLOCK},
    [GP_OP_RANGE_FREE] = {"range_free", BLOCK},
    [GP_OP_ALIAS] = {"alias", BLOCK},
    [GP_OP_END] = {"end", 0},
};

const char *const gp_api_names[GP_APIS] = {
    [GP_API_NONE] = "",
    [GP_API_MEM_ALLOC] = "cuMemAlloc",
    [GP_API_MEM_FREE] = "cuMemFree",
    [GP_API_MEM_FREE_ASYNC] = "cuMemFreeAsync",
    [GP_API_MEM_ALLOC_ASYNC] = "cuMemAllocAsync",
};

const char *const gp_reason_names[] = {
    [GP_OK] = "",
    [GP_OVER_LIMIT] = "limit",
    [GP_DEVICE_FULL] = "device_full",
    [GP_DEVICE_ERROR] = "device_error",
    [GP_NO_HOST_MEMORY] = "host_memory",
};
