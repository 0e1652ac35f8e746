/* The shim's dlsym, through which programs that open the driver themselves reach our hooks. */
#pragma once

#include "driver/lookup.h"

/* Where dlsym.S jumps for this look-up. */
gp_dlsym_function *gp_dlsym_route(void *handle, const char *symbol);
