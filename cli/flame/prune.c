/* Makes a flame graph fit a page. No weight is dropped, and each function's sums are kept: only detail goes. */
#include "flame/flame.h"

#include <perfrec/interner.h>

#define PAGE_NODES_MAX 1000000U
/* For the nodes' names. Those of the functions in merged nodes may take as much again. */
#define PAGE_NAMES_MAX_BYTES (8U << 20)

/* What is known of each node of the old tree. */
struct place {
        uint64_t total[SIDE_COUNT];
        uint32_t n_descendants;
        uint32_t target; /* its index in the new tree */
        bool kept;
};

/* One name in one binary, be it called or inlined. */
struct function {
        struct flame_merged merged;
        uint32_t counted_until; /* the nodes below this index are inside a call that has been counted */
        bool named, has_merged_nodes;
};

struct pruning {
        struct flame *flame;
        struct place *places;
        uint32_t *function_of_frame;
        ARRAY(struct function) functions;
        struct flame pruned;
};

static void pruning_done(struct pruning *pruning)
{
        free(pruning->places);
        free(pruning->function_of_frame);
        array_done(&pruning->functions);
        flame_done(&pruning->pruned);
}

static size_t name_bytes(const struct flame_frame *frame)
{
        return strlen(frame->name) + strlen(frame->binary);
}

bool flame_is_too_large(const struct flame *flame)
{
        size_t bytes = 0;

        ARRAY_FOREACH(frame, &flame->frames)
                bytes += name_bytes(frame);
        return flame->nodes.count > PAGE_NODES_MAX || bytes > PAGE_NAMES_MAX_BYTES;
}

/* tree.js tells functions apart in the same way. */
static int find_functions(struct pruning *pruning)
{
        _cleanup_(interner_done) struct interner keys = { 0 };
        _cleanup_(buffer_done) struct buffer key = { 0 };
        int r = 0;

        for (uint32_t i = 0; r >= 0 && i < pruning->flame->frames.count; i++) {
                const struct flame_frame *frame = &pruning->flame->frames.items[i];

                buffer_clear(&key);
                buffer_append_string(&key, frame->name);
                buffer_append_string(&key, frame->binary);
                buffer_append_u64(&key, frame->kind < FLAME_USER || frame->kind == FLAME_KERNEL ? frame->kind
                                                                                                : FLAME_USER);
                r = buffer_status(&key) ?: interner_add(&keys, key.data, key.size, &pruning->function_of_frame[i]);
                if (r > 0)
                        r = array_append(&pruning->functions, (struct function){ .merged.frame = i });
        }
        return MIN(r, 0);
}

static struct function *function_of(const struct pruning *pruning, size_t node)
{
        return &pruning->functions.items[pruning->function_of_frame[pruning->flame->nodes.items[node].frame]];
}

/* Whether the node is the [blocked] or [preempted] of its parent. In folded stacks, those are functions. */
static bool is_state(const struct flame *flame, size_t node)
{
        enum flame_kind kind = flame->frames.items[flame->nodes.items[node].frame].kind;

        return flame->folded_scale == 0 && (kind == FLAME_BLOCKED || kind == FLAME_PREEMPTED);
}

static double share(const struct flame *flame, const uint64_t weights[static SIDE_COUNT])
{
        return (double)weights[SIDE_PROFILE] / (double)MAX(flame->total[SIDE_PROFILE], 1) +
               (double)weights[SIDE_BASELINE] / (double)MAX(flame->total[SIDE_BASELINE], 1);
}

/* Puts a parent before its children. */
static int compare_nodes(const void *left, const void *right, void *context)
{
        const struct pruning *pruning = context;
        uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
        double share_a = share(pruning->flame, pruning->places[a].total),
               share_b = share(pruning->flame, pruning->places[b].total);

        return COMPARE(share_b, share_a) ?: COMPARE(a, b);
}

static int compare_functions(const void *left, const void *right, void *flame)
{
        const struct flame_merged *a = &((const struct function *)left)->merged,
                                  *b = &((const struct function *)right)->merged;

        return COMPARE(share(flame, b->total), share(flame, a->total)) ?: COMPARE(a->frame, b->frame);
}

static int keep_widest(struct pruning *pruning)
{
        const struct flame *flame = pruning->flame;
        struct place *places = pruning->places;
        _cleanup_free_ uint32_t *order = calloc(flame->nodes.count, sizeof(*order));
        if (!order)
                return -ENOMEM;

        for (size_t i = flame->nodes.count - 1; i > 0; i--) {
                const struct flame_node *node = &flame->nodes.items[i];

                order[i] = (uint32_t)i;
                places[node->parent].n_descendants += places[i].n_descendants + 1;
                for (enum side side = 0; side < SIDE_COUNT; side++)
                        places[node->parent].total[side] += places[i].total[side] += node->self[side];
        }
        qsort_r(order + 1, flame->nodes.count - 1, sizeof(*order), compare_nodes, pruning);

        for (size_t i = 0, bytes = 0; i < MIN(flame->nodes.count, PAGE_NODES_MAX) && bytes < PAGE_NAMES_MAX_BYTES;
             i++) {
                struct function *function = function_of(pruning, order[i]);

                bytes += function->named ? 0 : name_bytes(&flame->frames.items[function->merged.frame]);
                function->named = places[order[i]].kept = true;
        }
        for (size_t i = 1; i < flame->nodes.count; i++)
                places[i].kept |= is_state(flame, i) && places[flame->nodes.items[i].parent].kept;
        return 0;
}

/* Returns how many nodes are merged. */
static size_t sum_merged(struct pruning *pruning)
{
        const struct flame *flame = pruning->flame;
        size_t n_merged = 0;

        for (uint32_t i = 1; i < flame->nodes.count; i++) {
                const struct flame_node *node = &flame->nodes.items[i];
                const struct place *place = &pruning->places[i];
                struct function *function = function_of(pruning, i);
                struct function *owner = is_state(flame, i) ? function_of(pruning, node->parent) : function;
                bool is_outermost = i >= function->counted_until;

                if (is_outermost)
                        function->counted_until = i + 1 + place->n_descendants;
                if (place->kept)
                        continue;
                n_merged++;
                function->has_merged_nodes = true;
                for (enum side side = 0; side < SIDE_COUNT; side++) {
                        owner->merged.self[side] += node->self[side];
                        function->merged.total[side] += is_outermost ? place->total[side] : 0;
                }
        }
        return n_merged;
}

static int copy_frame(struct pruning *pruning, uint32_t index)
{
        const struct flame_frame *frame = &pruning->flame->frames.items[index];

        return flame_frame(&pruning->pruned, frame->name, frame->binary, frame->kind);
}

/* Under each node that is kept, one node stands for all the children that went. */
static int copy_nodes(struct pruning *pruning)
{
        struct flame *pruned = &pruning->pruned;
        struct place *places = pruning->places;

        for (size_t i = 1; i < pruning->flame->nodes.count; i++) {
                const struct flame_node *node = &pruning->flame->nodes.items[i];
                int r = (int)places[node->parent].target;

                if (places[i].kept)
                        r = flame_child(pruned, r, copy_frame(pruning, node->frame));
                else if (places[node->parent].kept)
                        r = flame_child(pruned, r, flame_frame(pruned, "[narrow frames]", "", FLAME_MERGED));
                if (r < 0)
                        return r;
                places[i].target = (uint32_t)r;
                for (enum side side = 0; side < SIDE_COUNT; side++)
                        pruned->nodes.items[r].self[side] += node->self[side];
        }
        return 0;
}

/* The largest first, as long as there is room for their names. */
static int list_merged(struct pruning *pruning)
{
        struct flame *flame = pruning->flame;
        size_t bytes = 0;

        qsort_r(pruning->functions.items, pruning->functions.count, sizeof(struct function), compare_functions,
                flame);
        ARRAY_FOREACH(function, &pruning->functions) {
                struct flame_merged merged = function->merged;

                if (!function->has_merged_nodes)
                        continue;
                bytes += function->named ? 0 : name_bytes(&flame->frames.items[merged.frame]);
                if (!function->named && bytes > PAGE_NAMES_MAX_BYTES) {
                        flame->n_unnamed++;
                        continue;
                }

                int frame = copy_frame(pruning, merged.frame);
                merged.frame = (uint32_t)frame;
                if (frame < 0 || array_append(&flame->merged, merged) < 0)
                        return -ENOMEM;
        }
        return 0;
}

int flame_prune(struct flame *flame)
{
        _cleanup_(pruning_done) struct pruning pruning = {
                .flame = flame,
                .places = calloc(flame->nodes.count, sizeof(struct place)),
                .function_of_frame = calloc(flame->frames.count, sizeof(uint32_t)),
        };
        if (!pruning.places || !pruning.function_of_frame || find_functions(&pruning) < 0 ||
            keep_widest(&pruning) < 0)
                return -ENOMEM;

        size_t n_merged = sum_merged(&pruning);
        if (n_merged == 0)
                return 0;
        int r = flame_init(&pruning.pruned) ?: copy_nodes(&pruning) ?: list_merged(&pruning);
        if (r < 0)
                return r;

        ARRAY_FOREACH(cell, &flame->cells)
                cell->node = pruning.places[cell->node].target;
        struct flame old = *flame;
        flame->frames = pruning.pruned.frames;
        flame->nodes = pruning.pruned.nodes;
        pruning.pruned.frames = old.frames;
        pruning.pruned.nodes = old.nodes;

        r = strings_addf(&flame->summary, "the %zu narrowest frames are merged", n_merged);
        if (r >= 0 && flame->n_unnamed > 0)
                r = strings_addf(&flame->summary, "%zu functions in them are not listed", flame->n_unnamed);
        return r;
}
