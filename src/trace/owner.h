/*
 * Names the code that made a block or a tensor: "libnccl", "train.py:88 (forward)". Names and
 * owners are interned, so equal ones have one address. They last as long as their table. Not
 * thread-safe.
 */
#pragma once

#include "base/names.h"

#define GP_NO_STACK "(no stack)"
/* A Python frame with this file stands for an autograd node, and has the node as its function. */
#define GP_AUTOGRAD_FILE "<autograd>"

#define GP_MAX_LABELS 512

struct gp_owner {
    const char *library, *site;
    size_t depth;
    size_t inside_site;  /* how many of the frames the site's own has called */
    size_t below_python; /* the native frames inside the innermost Python frame, if there is one */
    size_t unnamed;      /* the frames inside the site, or inside the autograd node that it names */
    const char **frames; /* the outermost first */
    bool *is_own;        /* for each frame: it is the user's, not a framework's or the system's */
};

/*
 * The frame that tells a site's rows apart: the innermost Python frame if there is one, since the
 * native frames below it end in the same allocator for every tensor.
 */
static inline const char *gp_owner_call(const struct gp_owner *owner)
{
    return owner->frames[owner->depth - 1 - owner->below_python];
}

/* A key for the stacks that share their site and their gp_owner_call(). */
static inline uint64_t gp_owner_call_key(const struct gp_owner *owner)
{
    return gp_hash_combine(gp_hash((uintptr_t)owner->site), (uintptr_t)gp_owner_call(owner));
}

/* A zeroed table is empty. */
struct gp_owner_table {
    struct gp_names names;
    struct gp_map by_frames;
};

/* A place in the source. What is not known is "" or 0. */
struct gp_place {
    const char *function, *file;
    uint32_t line;
};

/* A stack that is being named. Set `table`, zero the rest, and add the frames from the innermost.
 */
struct gp_naming {
    struct gp_owner_table *table;
    const char *library, *site, *node;
    size_t count, inside_site, inside_node, unnamed, below_python;
    bool has_python, has_own_python, failed;
    const char *labels[GP_MAX_LABELS];
    bool is_own[GP_MAX_LABELS];
};

/* `module` is the path of the frame's program or library, or NULL. These come before Python's. */
void gp_naming_add_native(struct gp_naming *naming, const char *module, uint64_t offset,
                          struct gp_place place);
void gp_naming_add_python(struct gp_naming *naming, struct gp_place place);
/* `library` stands in if no frame has one. NULL if the host has no memory. */
const struct gp_owner *gp_naming_finish(struct gp_naming *naming, const char *library);

void gp_owner_table_destroy(struct gp_owner_table *table);

/*
 * What the site called, down to gp_owner_call(), to put after its name: " > ... > linear.py:134
 * (forward)". It has the `most` innermost frames, but none that the name already stands for, and
 * lives until the end of the enclosing block.
 */
#define GP_CALLS(owner, most) gp_owner_calls((char[GP_CALLS_MAX]){0}, owner, most)
#define GP_CALLS_MAX          400
const char *gp_owner_calls(char text[static GP_CALLS_MAX], const struct gp_owner *owner,
                           size_t most);
