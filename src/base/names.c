#include "base/names.h"

#include <stdlib.h>
#include <string.h>

/* malloc()'s header and padding, and a name's share of a map that is a quarter full. */
#define NAME_OVERHEAD (24 + 4 * sizeof(struct gp_map_slot))

const char *gp_intern(struct gp_names *names, const char *text)
{
    uint64_t key = gp_hash_string(0, text);
    char *name;

    while ((name = gp_map_get(&names->by_hash, key)) && strcmp(name, text) != 0)
        key++;
    if (!name && gp_map_reserve(&names->by_hash) && (name = strdup(text))) {
        gp_map_add(&names->by_hash, key, name);
        names->bytes += strlen(name) + NAME_OVERHEAD;
    }
    return name;
}

void gp_names_destroy(struct gp_names *names)
{
    gp_map_destroy_all(&names->by_hash);
}
