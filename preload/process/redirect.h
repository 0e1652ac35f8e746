/*
 * Redirects the calls that go through a slot of one library's: in its global offset table, or in a
 * class's virtual table. No code is changed. An export of the shim's cannot catch a virtual call,
 * and would catch every library's calls of the other kind, in every job.
 */
#pragma once

#include "process/symtab.h"

#include <link.h>
#include <stdbool.h>

struct gp_redirect {
    void **slot;
    /* With lazy binding, a stub that overwrites the slot when it is called; or on aarch64, NULL. */
    void *original;
    bool is_protected;
};

/* These two are for dl_iterate_phdr's callback. `slot` is NULL if there is no such function. */
struct gp_redirect gp_redirect_find(const struct dl_phdr_info *library, const char *glob);
struct gp_redirect gp_redirect_find_virtual(const struct dl_phdr_info *library,
                                            struct gp_symbol table, uintptr_t method);
/*
 * False if the slot cannot be written. Several threads may repeat a call that has succeeded: a
 * protected slot is never bound lazily, so none protects its page while another writes to it.
 */
bool gp_redirect_to(const struct gp_redirect *redirect, void *function);
