#include "base/span.h"

#include "base/map.h"

static bool has_higher_priority(const struct gp_span *a, const struct gp_span *b)
{
    return gp_hash(a->addr) > gp_hash(b->addr);
}

/* The pointer through which the tree reaches `span`. */
static struct gp_span **link_to(struct gp_span **root, const struct gp_span *span)
{
    struct gp_span *parent = span->parent;
    return parent ? &parent->child[parent->child[1] == span] : root;
}

/* Lifts `span` above its parent. */
static void rotate_up(struct gp_span **root, struct gp_span *span)
{
    struct gp_span *parent = span->parent;
    int side = parent->child[1] == span;
    struct gp_span *inner = span->child[!side];

    *link_to(root, parent) = span;
    span->parent = parent->parent;
    span->child[!side] = parent;
    parent->parent = span;
    parent->child[side] = inner;
    if (inner)
        inner->parent = parent;
}

static inline void insert(struct gp_span **root, struct gp_span *span, bool by_size)
{
    struct gp_span *parent = NULL, **link = root;
    while (*link) {
        parent = *link;
        bool higher = span->addr > parent->addr; /* breaks a tie of sizes, with no branch */
        link = &parent->child[by_size ? span->size + higher > parent->size : higher];
    }
    *link = span;
    span->parent = parent;
    span->child[0] = span->child[1] = NULL;
    while (span->parent && has_higher_priority(span, span->parent))
        rotate_up(root, span);
}

void gp_spans_insert_by_size(struct gp_span **root, struct gp_span *span)
{
    insert(root, span, true);
}

void gp_spans_insert_by_address(struct gp_span **root, struct gp_span *span)
{
    insert(root, span, false);
}

void gp_spans_remove(struct gp_span **root, struct gp_span *span)
{
    while (span->child[0] && span->child[1])
        rotate_up(root, span->child[has_higher_priority(span->child[1], span->child[0])]);

    struct gp_span *replacement = span->child[span->child[0] == NULL];
    *link_to(root, span) = replacement;
    if (replacement)
        replacement->parent = span->parent;
}

struct gp_span *gp_spans_first(struct gp_span *root)
{
    while (root && root->child[0])
        root = root->child[0];
    return root;
}

struct gp_span *gp_spans_next(const struct gp_span *span)
{
    if (span->child[1])
        return gp_spans_first(span->child[1]);
    while (span->parent && span->parent->child[1] == span)
        span = span->parent;
    return span->parent;
}

struct gp_span *gp_spans_smallest_fit(struct gp_span *root, uint64_t size)
{
    struct gp_span *best = NULL;
    while (root) {
        bool fits = root->size >= size;
        best = fits ? root : best;
        root = root->child[!fits];
    }
    return best;
}

struct gp_span *gp_spans_containing(struct gp_span *root, uint64_t addr)
{
    while (root && addr - root->addr >= root->size)
        root = root->child[addr > root->addr];
    return root;
}

struct gp_span *gp_spans_overlapping(struct gp_span *root, uint64_t addr, uint64_t size)
{
    while (root && addr - root->addr >= root->size && root->addr - addr >= size)
        root = root->child[addr > root->addr];
    return root;
}

struct gp_span *gp_spans_from(struct gp_span *root, uint64_t addr)
{
    struct gp_span *found = NULL;
    for (; root; root = root->child[root->addr < addr])
        if (root->addr >= addr)
            found = root;
    return found;
}
