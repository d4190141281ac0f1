/* Puts a flame graph into the order that the page reads. */
#include "flame/flame.h"

#define PAGE_CELLS_MAX 2000000U

/* Where a node goes. */
struct place {
        uint32_t target;  /* its index in the new order */
        uint32_t n_nodes; /* with its descendants */
        uint32_t next;    /* the target of its next child */
};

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

/* Into preorder. Siblings are sorted by name, or else keep their order, which is quicker. */
static int sort_nodes(struct flame *flame, bool by_name)
{
        size_t count = flame->nodes.count;
        _cleanup_free_ struct place *places = calloc(count, sizeof(*places));
        _cleanup_free_ struct flame_node *sorted = calloc(count, sizeof(*sorted));
        _cleanup_free_ uint32_t *order = calloc(count, sizeof(*order));
        if (!places || !sorted || !order)
                return -ENOMEM;

        for (uint32_t i = 0; i < count; i++)
                order[i] = i;
        if (by_name)
                qsort_r(order + 1, count - 1, sizeof(*order), compare_names, flame);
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
        int r = flame_is_too_large(flame) ? sort_nodes(flame, false) ?: flame_prune(flame) : 0;
        if (r >= 0)
                r = sort_nodes(flame, true);
        if (r < 0)
                return r;

        array_sort(&flame->cells, compare_cells);
        do
                merge_cells(flame);
        while (flame->cells.count > PAGE_CELLS_MAX && (r = flame_widen_slices(flame)) > 0);
        return r < 0 ? r : flame_slice_vitals(flame);
}
