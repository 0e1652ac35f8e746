/*
 * Reads a C++ function's scopes and name from its symbol: "net::Layer::weights" from
 * _ZN3net5LayerIfE7weightsEm. libstdc++'s demangler would not do in the shim: the job may not have
 * loaded it, and it takes more of the thread's stack the longer a name is.
 */
#pragma once

#define GP_PLAIN_NAME_MAX 256

/*
 * A lambda is named by the function that it is in. "..." stands for what could not be read. Returns
 * `symbol` itself if that is not a C++ name.
 */
const char *gp_plain_name(char text[static GP_PLAIN_NAME_MAX], const char *symbol);
