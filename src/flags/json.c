/*
 * jansson is opened privately, and only when there is JSON to read: the shim enters every child
 * process, so it must load with libc alone, and must not lend its symbols to the job.
 */
#include "flags/flags.h"

#include <dlfcn.h>
#include <jansson.h>

#define LIBRARY "libjansson.so.4"

#define JANSSON_CALLS(X)                                                                           \
    X(json_loads)                                                                                  \
    X(json_dumpb)                                                                                  \
    X(json_delete)                                                                                 \
    X(json_string_value)                                                                           \
    X(json_object_iter)                                                                            \
    X(json_object_iter_next)                                                                       \
    X(json_object_iter_key)                                                                        \
    X(json_object_iter_value)

struct jansson {
#define DECLARE(name) __typeof__(name) *(name);
    JANSSON_CALLS(DECLARE)
};

/* Each thread's own, so that opening it needs no lock. */
static _Thread_local struct jansson opened;

bool gp_json_prepare(void)
{
    struct jansson calls;
    if (opened.json_loads)
        return true;

    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    bool found = library != NULL;
#define BIND(name) found = found && (calls.name = dlsym(library, #name));
    JANSSON_CALLS(BIND)
    if (found)
        opened = calls;
    return found;
}

static enum gp_status visit_members(const struct jansson *calls, json_t *object,
                                    gp_member_visitor *visit, void *context)
{
    enum gp_status status = GP_OK;
    for (void *at = calls->json_object_iter(object); at && status == GP_OK;
         at = calls->json_object_iter_next(object, at)) {
        json_t *value = calls->json_object_iter_value(at);
        if (json_is_null(value)) /* which means "not set" */
            continue;
        const char *text = calls->json_string_value(value);
        char printed[64] = "";
        if (!text) {
            calls->json_dumpb(value, printed, sizeof printed - 1, JSON_ENCODE_ANY);
            text = printed;
        }
        status = visit(context, calls->json_object_iter_key(at), text);
    }
    return status;
}

enum gp_status gp_json_members(const char *json, const char *label, gp_member_visitor *visit,
                               void *context, struct gp_error *error)
{
    if (!gp_json_prepare())
        return gp_fail(error, "%s: reading it needs " LIBRARY " (%s); install jansson", label,
                       dlerror());

    json_error_t json_error;
    json_t *object = opened.json_loads(json, JSON_REJECT_DUPLICATES, &json_error);
    if (!object)
        return gp_fail(error, "%s: bad value \"%.200s\" (%s); expected a JSON object", label, json,
                       json_error.text);

    enum gp_status status =
        json_is_object(object)
            ? visit_members(&opened, object, visit, context)
            : gp_fail(error, "%s: bad value \"%.200s\"; expected a JSON object", label, json);
    opened.json_delete(object);
    return status;
}
