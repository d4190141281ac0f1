/* A treap whose priorities are a hash of the start address. A node with one reference is changed in place. */
#include <perfrec/mapping.h>

static uint64_t priority(const struct maps *node)
{
        uint64_t hash = node->mapping.start * UINT64_C(0x9e3779b97f4a7c15);
        return (hash ^ (hash >> 32)) * UINT64_C(0xd6e8feb86659fd93);
}

static struct maps *node_new(const struct mapping *mapping)
{
        struct maps *node = malloc(sizeof(*node));

        if (node) {
                *node = (struct maps){ .mapping = *mapping, .references = 1 };
                binary_ref(mapping->binary);
        }
        return node;
}

struct maps *maps_ref(struct maps *maps)
{
        if (maps)
                maps->references++;
        return maps;
}

void maps_unref(struct maps *maps)
{
        /* Rotating lower children up frees the tree without a stack. */
        if (!maps || --maps->references > 0)
                return;

        while (maps) {
                struct maps *lower = maps->lower, *higher = maps->higher;

                if (lower && --lower->references == 0) {
                        maps->lower = lower->higher;
                        maps->references = 1;
                        lower->higher = maps;
                        maps = lower;
                        continue;
                }
                binary_unref(maps->mapping.binary);
                free(maps);
                maps = higher && --higher->references == 0 ? higher : NULL;
        }
}

/* Trades a reference to the node for one to a node that nobody else holds. NULL without memory. */
static struct maps *unshare(struct maps *node, bool *failed)
{
        if (node->references == 1) {
                node->is_settled = false;
                return node;
        }

        struct maps *copy = node_new(&node->mapping);
        if (copy) {
                copy->lower = maps_ref(node->lower);
                copy->higher = maps_ref(node->higher);
        }
        *failed |= !copy;
        node->references--;
        return copy;
}

/* Consumes the tree. Mappings that start below the address go to the lower half. */
static void split(struct maps *tree, uint64_t address, struct maps **lower, struct maps **higher, bool *failed)
{
        while (tree && (tree = unshare(tree, failed))) {
                if (tree->mapping.start < address) {
                        *lower = tree;
                        lower = &tree->higher;
                        tree = tree->higher;
                } else {
                        *higher = tree;
                        higher = &tree->lower;
                        tree = tree->lower;
                }
        }
        *lower = *higher = NULL;
}

/* Consumes both trees. */
static struct maps *join(struct maps *lower, struct maps *higher, bool *failed)
{
        struct maps *root = NULL, **link = &root;

        while (lower && higher) {
                bool lower_first = priority(lower) > priority(higher);
                struct maps **rest = lower_first ? &lower : &higher;
                struct maps *node = unshare(TAKE_PTR(*rest), failed);
                if (!node)
                        break;

                *link = node;
                link = lower_first ? &node->higher : &node->lower;
                *rest = *link;
        }
        *link = lower ? lower : higher;
        return root;
}

const struct mapping *maps_next(const struct maps *maps, uint64_t address)
{
        const struct mapping *best = NULL;

        while (maps) {
                bool above = maps->mapping.end > address;
                if (above)
                        best = &maps->mapping;
                maps = above ? maps->lower : maps->higher;
        }
        return best;
}

/* NOLINTNEXTLINE(misc-no-recursion): the tree's depth is logarithmic. */
bool maps_are_settled(struct maps *maps)
{
        if (maps && !maps->is_settled)
                maps->is_settled = binary_state(maps->mapping.binary) != BINARY_PENDING &&
                                   maps_are_settled(maps->lower) && maps_are_settled(maps->higher);
        return !maps || maps->is_settled;
}

/* A node for the part of the mapping between two addresses, or NULL if that is empty. */
static struct maps *piece_new(const struct mapping *mapping, uint64_t start, uint64_t end, bool *failed)
{
        if (!mapping)
                return NULL;

        struct mapping piece = *mapping;
        piece.start = MAX(start, mapping->start);
        piece.end = MIN(end, mapping->end);
        piece.file_offset += piece.start - mapping->start;
        if (piece.start >= piece.end)
                return NULL;

        struct maps *node = node_new(&piece);
        *failed |= !node;
        return node;
}

static int replace_range(struct maps **maps, uint64_t start, uint64_t end, const struct mapping *mapping)
{
        struct maps *lower, *rest, *covered, *higher;
        bool failed = false;

        if (start >= end)
                return 0;

        struct maps *left = piece_new(maps_find(*maps, start), 0, start, &failed);
        struct maps *middle = piece_new(mapping, start, end, &failed);
        struct maps *right = piece_new(maps_find(*maps, end - 1), end, UINT64_MAX, &failed);

        split(*maps, left ? left->mapping.start : start, &lower, &rest, &failed);
        split(rest, end, &covered, &higher, &failed);
        maps_unref(covered);
        *maps = join(join(lower, join(left, join(middle, right, &failed), &failed), &failed), higher, &failed);
        if (!failed)
                return 0;

        maps_unref(TAKE_PTR(*maps));
        return -ENOMEM;
}

int maps_insert(struct maps **maps, const struct mapping *mapping)
{
        return replace_range(maps, mapping->start, mapping->end, mapping);
}

int maps_remove(struct maps **maps, uint64_t start, uint64_t end)
{
        return replace_range(maps, start, end, NULL);
}
