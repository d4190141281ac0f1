/* Makes a flame graph fit a page. No weight is dropped: detail is. */
#include "flame/flame.h"

#define PAGE_NODES_MAX 200000U
#define PAGE_NAMES_MAX_BYTES (4U << 20)
#define PAGE_CELLS_MAX 1000000U

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* What is known of each node of the old tree. */
struct place {
        double share;     /* of both sides, with its descendants */
        uint32_t target;  /* its index in the new tree */
        uint32_t n_nodes; /* with its descendants */
        uint32_t next;    /* the target of its next child */
        bool kept;
};

/* Begins with the root, whatever the order. NULL without memory. */
static uint32_t *nodes_sorted(const struct flame *flame, int (*compare)(const void *, const void *, void *),
                              void *context)
{
        uint32_t *order = calloc(flame->nodes.count, sizeof(*order));
        if (!order)
                return NULL;

        for (uint32_t i = 0; i < flame->nodes.count; i++)
                order[i] = i;
        qsort_r(order + 1, flame->nodes.count - 1, sizeof(*order), compare, context);
        return order;
}

/* Puts a parent before its children. */
static int compare_shares(const void *left, const void *right, void *context)
{
        const struct place *places = context;
        uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

        return COMPARE(places[b].share, places[a].share) ?: COMPARE(a, b);
}

static int compare_names(const void *left, const void *right, void *context)
{
        const struct flame *flame = context;
        const struct flame_node *a = &flame->nodes.items[*(const uint32_t *)left],
                                *b = &flame->nodes.items[*(const uint32_t *)right];

        return COMPARE(a->parent, b->parent) ?:
                       strcmp(flame->frames.items[a->frame].name, flame->frames.items[b->frame].name) ?:
                       COMPARE(a->frame, b->frame);
}

static int compare_cells(const void *left, const void *right)
{
        const struct flame_cell *a = left, *b = right;

        return COMPARE(a->node, b->node) ?: COMPARE(a->slice, b->slice);
}

/* Returns how many nodes are not kept. */
static int keep_widest(const struct flame *flame, struct place *places)
{
        for (size_t i = flame->nodes.count - 1; i > 0; i--) {
                const struct flame_node *node = &flame->nodes.items[i];
                for (size_t side = 0; side < ELEMENTSOF(node->self); side++)
                        places[i].share += (double)node->self[side] / (double)MAX(flame->total[side], 1);
                places[node->parent].share += places[i].share;
        }

        _cleanup_free_ uint32_t *order = nodes_sorted(flame, compare_shares, places);
        _cleanup_free_ bool *named = calloc(flame->frames.count, sizeof(*named));
        if (!order || !named)
                return -ENOMEM;

        size_t n = 0;
        for (size_t bytes = 0; n < MIN(flame->nodes.count, PAGE_NODES_MAX) && bytes < PAGE_NAMES_MAX_BYTES; n++) {
                uint32_t frame = flame->nodes.items[order[n]].frame;
                if (!named[frame])
                        bytes +=
                                strlen(flame->frames.items[frame].name) + strlen(flame->frames.items[frame].binary);
                named[frame] = places[order[n]].kept = true;
        }
        return (int)(flame->nodes.count - n);
}

/* Builds the tree again from the widest nodes. Under each, one node stands for all the children that went. */
static int prune(struct flame *flame)
{
        _cleanup_free_ struct place *places = calloc(flame->nodes.count, sizeof(*places));
        int n_merged = places ? keep_widest(flame, places) : -ENOMEM;
        if (n_merged <= 0)
                return n_merged;

        _cleanup_(flame_done) struct flame pruned = { 0 };
        int r = flame_init(&pruned);
        for (size_t i = 1; r >= 0 && i < flame->nodes.count; i++) {
                const struct flame_node *node = &flame->nodes.items[i];
                const struct flame_frame *frame = &flame->frames.items[node->frame];

                r = (int)places[node->parent].target;
                if (places[i].kept)
                        r = flame_child(&pruned, r, flame_frame(&pruned, frame->name, frame->binary, frame->kind));
                else if (places[node->parent].kept)
                        r = flame_child(&pruned, r, flame_frame(&pruned, "[narrow frames]", "", FLAME_UNKNOWN));
                places[i].target = (uint32_t)r;
                for (size_t side = 0; r >= 0 && side < ELEMENTSOF(node->self); side++)
                        pruned.nodes.items[r].self[side] += node->self[side];
        }
        if (r < 0)
                return r;

        ARRAY_FOREACH(cell, &flame->cells)
                cell->node = places[cell->node].target;
        struct flame old = *flame;
        flame->frames = pruned.frames;
        flame->nodes = pruned.nodes;
        pruned.frames = old.frames;
        pruned.nodes = old.nodes;
        return strings_addf(&flame->summary, "the %d narrowest frames are merged, and cannot be searched",
                            n_merged);
}

static int sort_nodes(struct flame *flame)
{
        size_t count = flame->nodes.count;
        _cleanup_free_ struct place *places = calloc(count, sizeof(*places));
        _cleanup_free_ struct flame_node *sorted = calloc(count, sizeof(*sorted));
        _cleanup_free_ uint32_t *order = nodes_sorted(flame, compare_names, flame);
        if (!places || !sorted || !order)
                return -ENOMEM;

        for (size_t i = count - 1; i > 0; i--)
                places[flame->nodes.items[i].parent].n_nodes += ++places[i].n_nodes;
        places[FLAME_ROOT].next = 1;
        sorted[FLAME_ROOT] = flame->nodes.items[FLAME_ROOT];
        for (size_t i = 1; i < count; i++) {
                struct flame_node node = flame->nodes.items[order[i]];
                struct place *place = &places[order[i]], *parent = &places[node.parent];

                place->target = parent->next;
                place->next = place->target + 1;
                parent->next += place->n_nodes;
                node.parent = parent->target;
                sorted[place->target] = node;
        }
        memcpy(flame->nodes.items, sorted, count * sizeof(*sorted));
        ARRAY_FOREACH(cell, &flame->cells)
                cell->node = places[cell->node].target;
        return 0;
}

static void merge_cells(struct flame *flame)
{
        struct flame_cell *cells = flame->cells.items;
        size_t n = 0;

        ARRAY_FOREACH(cell, &flame->cells)
                if (n > 0 && compare_cells(&cells[n - 1], cell) == 0)
                        cells[n - 1].weight += cell->weight;
                else
                        cells[n++] = *cell;
        flame->cells.count = n;
}

int flame_finish(struct flame *flame)
{
        u64map_done(&flame->frame_by_hash);
        u64map_done(&flame->node_by_edge);
        int r = prune(flame);
        if (r >= 0)
                r = sort_nodes(flame);
        if (r < 0)
                return r;

        array_sort(&flame->cells, compare_cells);
        for (merge_cells(flame); flame->cells.count > PAGE_CELLS_MAX; merge_cells(flame)) {
                flame->slice_ns *= 2;
                ARRAY_FOREACH(cell, &flame->cells)
                        cell->slice /= 2;
        }
        return 0;
}
