/*
 * Every dlsym of the process comes through here, including those that a sanitizer makes before it
 * has started. So this file is built unsanitized, and until a look-up is known to be for a hook it
 * takes no lock and calls nothing but the loader: not even strcmp.
 */
#include "hooks/dlsym_route.h"

#include "hooks/table.h"

#include <dlfcn.h>
#include <errno.h>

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

/* Returns our hook only for the driver's or NVML's symbol, not another library's of that name. */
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
    /* Global look-ups find our exported hooks by themselves. */
    if (handle == RTLD_DEFAULT || handle == RTLD_NEXT || !hook_for(symbol))
        return gp_next_dlsym();
    return look_up_hooked;
}
