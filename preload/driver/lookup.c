/* Built unsanitized: see hooks/dlsym_route.c. */
#include "driver/lookup.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>

gp_dlsym_function *gp_next_dlsym(void)
{
    static gp_dlsym_function *_Atomic known;

    gp_dlsym_function *next = atomic_load_explicit(&known, memory_order_relaxed);
    if (next)
        return next;

    int saved_errno = errno;
    /* A versioned look-up passes over other wrappers; asking libc's then finds the next of them. */
    gp_dlsym_function *libc = dlvsym(RTLD_NEXT, "dlsym", GP_DLSYM_VERSION);
    if (!libc) /* libc comes before us, which happens only when we are not preloaded */
        libc = dlvsym(RTLD_DEFAULT, "dlsym", GP_DLSYM_VERSION);
    next = libc(RTLD_NEXT, "dlsym");
    next = next ? next : libc;
    atomic_store_explicit(&known, next, memory_order_relaxed);
    errno = saved_errno;
    return next;
}

void *gp_loaded_symbol(const char *library, const char *symbol)
{
    int saved_errno = errno;
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *function = handle ? gp_next_dlsym()(handle, symbol) : NULL;
    if (handle)
        dlclose(handle);
    dlerror();
    errno = saved_errno;
    return function;
}
