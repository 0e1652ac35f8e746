/*
 * The exporter's thread, which answers importers from the table of page_exports.h. It waits for no
 * importer, takes no GPU's lock, and runs from the first export until the process ends.
 */
#pragma once

#include "driver/abi.h"

/* Listens under the name in this process's tickets, unless it does. Call with no lock held. */
CUresult gp_page_server_start(uint64_t exporter);
