/*
 * Every dlsym of the process comes through here, including those that a sanitizer makes before it
 * has started. So this file is built unsanitized, and until a look-up is known to be for a hook it
 * takes no lock and calls nothing but the loader: not even strcmp.
 */
#include "hooks/dlsym_route.h"

#include "driver/driver.h"

#include <dlfcn.h>
#include <errno.h>

gp_dlsym_function *gp_next_dlsym(void)
{
    static gp_dlsym_function *_Atomic known;

    gp_dlsym_function *next = atomic_load_explicit(&known, memory_order_relaxed);
    if (next)
        return next;

    int saved_errno = errno;
    /* A versioned look-up passes over other wrappers; asking libc's then finds the next of them. */
    gp_dlsym_function *libc = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    if (!libc) /* libc comes before us, which happens only when we are not preloaded */
        libc = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5");
    next = libc(RTLD_NEXT, "dlsym");
    next = next ? next : libc;
    atomic_store_explicit(&known, next, memory_order_relaxed);
    errno = saved_errno;
    return next;
}

static bool same(const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    return *a == *b;
}

static const struct gp_hook *hook_for(const char *symbol)
{
    if (!symbol ||
        !((symbol[0] == 'c' && symbol[1] == 'u') || (symbol[0] == 'n' && symbol[1] == 'v')))
        return NULL;
    for (size_t i = 0; i < gp_hook_count; i++)
        if (same(symbol, gp_hooks[i].symbol))
            return &gp_hooks[i];
    return NULL;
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

/* Another library's function of the same name stays that library's. */
static void *look_up_hooked(void *handle, const char *symbol)
{
    void *found = gp_next_dlsym()(handle, symbol);
    if (!found)
        return NULL;

    int saved_errno = errno;
    const struct gp_hook *hook = hook_for(symbol);
    if (found == gp_loaded_symbol(hook->library, symbol) &&
        !gp_hook_forwards_to(hook, __builtin_return_address(0)))
        found = hook->function;
    dlerror();
    errno = saved_errno;
    return found;
}

gp_dlsym_function *gp_dlsym_route(void *handle, const char *symbol)
{
    /* The global scope needs no help: our exports are in it. */
    if (handle == RTLD_DEFAULT || handle == RTLD_NEXT || !hook_for(symbol))
        return gp_next_dlsym();
    return look_up_hooked;
}
