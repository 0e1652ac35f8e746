/*
 * The functions of a loaded library by address, from its file's symbol table. The file is mapped
 * only during a call, and is not used once it differs from what was loaded. Nothing here calls the
 * loader. Indexes and names last until the process ends.
 */
#pragma once

#include <link.h>
#include <stdint.h>

struct gp_functions;

/*
 * For dl_iterate_phdr's callback. `build_id` is in the library's memory, and may be NULL. Returns
 * NULL if the file at `path` is not the one that was loaded.
 */
struct gp_functions *gp_functions_new(const struct dl_phdr_info *library, const char *path,
                                      const void *build_id, size_t build_id_size);
/*
 * Gives the mangled name of the function at each offset, or NULL. `functions` may be NULL. Call
 * with no lock held.
 */
void gp_functions_name(struct gp_functions *functions, const uintptr_t *offsets, size_t count,
                       const char **names);
