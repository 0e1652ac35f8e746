#include "process/state.h"

_Atomic enum gp_shim_state gp_shim_state;
const struct gp_flags *gp_shim_flags;
const char *gp_shim_description;
uint64_t gp_shim_origin_ns;
