/* Symbol look-ups that bypass the shim's own dlsym. */
#pragma once

typedef void *gp_dlsym_function(void *handle, const char *symbol);

/* The dlsym that would have run without us: the next preloaded library's, or libc's. */
gp_dlsym_function *gp_next_dlsym(void);
/* A library's own function, if that library is loaded already; else NULL. */
void *gp_loaded_symbol(const char *library, const char *symbol);
