#include "tracing/scope.h"

#include <growpool/growpool.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Keeps an event well within what readers take, even if pops are forgotten. */
#define LABEL_MAX 4096

/* Each scope holds the whole label, so that an event only copies it. */
struct scope {
    struct scope *outer;
    char label[];
};

static _Thread_local struct scope *innermost;
static pthread_key_t cleanup_key;

const char *gp_scope_label(void)
{
    return innermost ? innermost->label : NULL;
}

static void pop_all(void *unused)
{
    (void)unused;
    while (innermost)
        growpool_pop_scope();
}

static void create_cleanup_key(void)
{
    pthread_key_create(&cleanup_key, pop_all);
}

enum growpool_status growpool_push_scope(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!name || !*name)
        return GROWPOOL_INVALID;
    size_t size = (innermost ? strlen(innermost->label) + 1 : 0) + strnlen(name, LABEL_MAX + 1) + 1;
    if (size > LABEL_MAX + 1)
        return GROWPOOL_INVALID;
    struct scope *scope = malloc(sizeof *scope + size);
    if (!scope)
        return GROWPOOL_OUT_OF_MEMORY;
    snprintf(scope->label, size, "%s%s%s", innermost ? innermost->label : "", innermost ? "/" : "",
             name);

    pthread_once(&once, create_cleanup_key);
    pthread_setspecific(cleanup_key, &innermost);
    scope->outer = innermost;
    innermost = scope;
    return GROWPOOL_OK;
}

enum growpool_status growpool_pop_scope(void)
{
    struct scope *scope = innermost;
    if (!scope)
        return GROWPOOL_INVALID;
    innermost = scope->outer;
    free(scope);
    return GROWPOOL_OK;
}
