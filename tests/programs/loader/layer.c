/* Built several times, as libraries that define the same names; LAYER tells them apart. */
#include <dlfcn.h>
#include <stddef.h>

int layer(void);
int cudnnCreate(void);
int cuMemFree_v2(void);
void *look_past_self(void);

int layer(void)
{
    return LAYER;
}

int cudnnCreate(void)
{
    return LAYER;
}

#if LAYER == 2
int only_in_layer_2 = LAYER;
#elif LAYER == 3
int cuMemFree_v2(void)
{
    return LAYER;
}
#endif

void *look_past_self(void)
{
    void *volatile next = dlsym(RTLD_NEXT, "layer"); /* volatile: no tail call */
    return next;
}
