#include "device/context_refs.h"

#include "base/lock.h"

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static LIST_HEAD(, gp_context_ref) refs;
static _Thread_local size_t own_refs;

void gp_context_ref(struct gp_context_ref *ref, CUcontext context)
{
    ref->context = context;
    own_refs++;
    gp_lock(&lock);
    LIST_INSERT_HEAD(&refs, ref, link);
    gp_unlock(&lock);
}

void gp_context_unref(struct gp_context_ref *ref)
{
    gp_lock(&lock);
    LIST_REMOVE(ref, link);
    gp_unlock(&lock);
    own_refs--;
}

bool gp_context_is_referenced(CUcontext context)
{
    gp_lock(&lock);
    const struct gp_context_ref *ref = LIST_FIRST(&refs);
    while (ref && ref->context != context)
        ref = LIST_NEXT(ref, link);
    gp_unlock(&lock);
    return ref;
}

bool gp_thread_has_context_refs(void)
{
    return own_refs > 0;
}
