#include "scope.h"

#include "base/text.h"

#include <growpool/growpool.h>
#include <pthread.h>
#include <stdlib.h>

/* Keeps an event well within what readers take, even if pops are forgotten. */
#define LABEL_MAX 4096

/* Each scope holds the whole label, so that an event only copies it. */
struct scope {
    struct scope *outer;
    struct gp_text label;
};

static _Thread_local struct scope *innermost;
static pthread_key_t cleaner;

const char *gp_scope_label(void)
{
    return innermost ? innermost->label.data : NULL;
}

static void delete_scope(struct scope *scope)
{
    gp_text_destroy(&scope->label);
    free(scope);
}

static void pop_all(void *unused)
{
    (void)unused;
    while (innermost)
        growpool_pop_scope();
}

static void create_cleaner(void)
{
    pthread_key_create(&cleaner, pop_all);
}

enum growpool_status growpool_push_scope(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!name || !*name)
        return GROWPOOL_INVALID;
    struct scope *scope = calloc(1, sizeof *scope);
    if (!scope)
        return GROWPOOL_OUT_OF_MEMORY;

    /* The new name's opening quote takes the place of the outer label's closing one. */
    struct gp_text *label = &scope->label;
    size_t joint = innermost ? innermost->label.length - 1 : 0;
    gp_text_bytes(label, innermost ? innermost->label.data : "", joint);
    gp_text_quoted(label, name);
    if (!*gp_text_string(label) || label->length > LABEL_MAX) {
        enum growpool_status status = label->failed ? GROWPOOL_OUT_OF_MEMORY : GROWPOOL_INVALID;
        delete_scope(scope);
        return status;
    }
    if (innermost)
        label->data[joint] = '/';

    pthread_once(&once, create_cleaner);
    pthread_setspecific(cleaner, &innermost);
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
    delete_scope(scope);
    return GROWPOOL_OK;
}
