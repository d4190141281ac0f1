/* The entries of a branch are dealt out among its own branches, and only those that are shown are followed. So the
 * work is at most one step for each frame, and the whole tree is never in memory. */
#include "report/call-tree.h"

/* An entry on its way through the tree. */
struct cursor {
        const struct profile_entry *entry;
        enum side side;
        uint32_t next;         /* in the same branch, plus one */
        uint32_t depth, index; /* of the next location and of its frame; depth is past the stack at the end */
        bool ran;              /* for callers: the function that matched was the innermost */
};

struct branch {
        struct rank rank;
        uint32_t first; /* cursor, plus one */
        uint32_t name;
};

struct builder {
        struct ranking *ranking;
        const struct call_tree_options *options;
        bool upwards;
        ARRAY(struct cursor) cursors;
        struct u64map firsts;        /* by group, as in a branch */
        bool *matches[SIDE_COUNT];   /* by function */
        uint32_t *names[SIDE_COUNT]; /* by frame: a number that both sides share, plus one */
        struct interner name_keys;
        struct buffer key;
        ARRAY(uint32_t) places; /* by name: where it last was among the children */
        ARRAY(struct branch) children, pending;
        ARRAY(struct rank) rows;
};

static void builder_done(struct builder *builder)
{
        for (enum side side = 0; side < SIDE_COUNT; side++) {
                free(builder->matches[side]);
                free(builder->names[side]);
        }
        array_done(&builder->cursors);
        u64map_done(&builder->firsts);
        interner_done(&builder->name_keys);
        buffer_done(&builder->key);
        array_done(&builder->places);
        array_done(&builder->children);
        array_done(&builder->pending);
        array_done(&builder->rows);
}

/* NULL at the stack's end. */
static const struct profile_frame *peek(const struct builder *builder, const struct cursor *cursor)
{
        const struct profile *profile = builder->options->profiles[cursor->side];
        uint32_t n_locations = profile->stacks.items[cursor->entry->stack].depth;

        if (cursor->depth == n_locations)
                return NULL;

        const struct profile_location *location = profile_stack_location(
                profile, cursor->entry->stack, builder->upwards ? cursor->depth : n_locations - 1 - cursor->depth);
        bool from_innermost = builder->upwards && !builder->ranking->no_inline;
        return profile_location_frame(profile, location,
                                      from_innermost ? cursor->index : location->n_frames - 1 - cursor->index);
}

static void step(const struct builder *builder, struct cursor *cursor)
{
        const struct profile *profile = builder->options->profiles[cursor->side];
        uint32_t n_locations = profile->stacks.items[cursor->entry->stack].depth;
        const struct profile_location *location = profile_stack_location(
                profile, cursor->entry->stack, builder->upwards ? cursor->depth : n_locations - 1 - cursor->depth);

        if (builder->ranking->no_inline || ++cursor->index == location->n_frames) {
                cursor->depth++;
                cursor->index = 0;
        }
}

/* Steps over all frames in a row of the next function, and returns the innermost. NULL at the stack's end. */
static const struct profile_frame *take_function(const struct builder *builder, struct cursor *cursor)
{
        const struct profile_frame *taken = peek(builder, cursor);

        for (const struct profile_frame *frame = taken; frame && frame->function == taken->function;
             frame = peek(builder, cursor)) {
                taken = builder->upwards ? taken : frame;
                step(builder, cursor);
        }
        return taken;
}

/* Whether the entry is a part of the tree. */
static bool seek_start(const struct builder *builder, struct cursor *cursor)
{
        const struct profile_frame *frame;

        cursor->ran = true;
        while (builder->upwards && (frame = peek(builder, cursor)) &&
               !builder->matches[cursor->side][frame->function]) {
                cursor->ran = false;
                step(builder, cursor);
        }
        return peek(builder, cursor);
}

static int add_entry(struct builder *builder, enum side side, const struct profile_entry *entry)
{
        struct cursor cursor = { .entry = entry, .side = side };
        uint32_t head;

        if (!seek_start(builder, &cursor))
                return 0;
        if (ranking_find_group(builder->ranking, side, builder->options->profiles[side], entry->task, &head) < 0)
                return -ENOMEM;
        rank_count(&builder->ranking->ranks.items[head], side, entry, cursor.ran);
        cursor.next = (uint32_t)u64map_get(&builder->firsts, head);
        return array_append(&builder->cursors, cursor)
                       ?: u64map_put(&builder->firsts, head, builder->cursors.count);
}

static int add_side(struct builder *builder, enum side side)
{
        const struct call_tree_options *options = builder->options;
        const struct profile *profile = options->profiles[side];

        builder->names[side] = calloc(profile->frames.count, sizeof(uint32_t));
        builder->matches[side] = calloc(profile->functions.count, sizeof(bool));
        if (!builder->names[side] || !builder->matches[side])
                return -ENOMEM;
        for (size_t i = 0; i < profile->functions.count; i++)
                builder->matches[side][i] = function_matches(options->callers_of, &profile->functions.items[i]);
        ARRAY_FOREACH(entry, &profile->entries)
                if (entry->event == options->events[side] && add_entry(builder, side, entry) < 0)
                        return -ENOMEM;
        return ranking_end_side(builder->ranking, side, profile, options->events[side]);
}

static int find_name(struct builder *builder, enum side side, const struct profile_frame *frame, bool lines,
                     uint32_t *ret)
{
        const struct profile *profile = builder->options->profiles[side];
        uint32_t *known = &builder->names[side][frame - profile->frames.items];
        bool is_usual = lines == builder->ranking->lines;

        *ret = *known - 1;
        if (is_usual && *known != 0)
                return 0;

        struct rank rank = rank_of_frame(profile, frame, lines);
        rank_make_key(&rank, builder->ranking->grouping, &builder->key);

        int r = buffer_status(&builder->key)
                        ?: interner_add(&builder->name_keys, builder->key.data, builder->key.size, ret);
        if (r >= 0 && is_usual)
                *known = *ret + 1;
        return r > 0 ? array_append(&builder->places, 0) : r;
}

/* NULL without memory. */
static struct branch *find_child(struct builder *builder, const struct rank *parent, enum side side,
                                 const struct profile_frame *frame)
{
        /* The function whose callers are shown stays whole. */
        bool lines = builder->ranking->lines && (parent->function || !builder->upwards);
        uint32_t name;

        if (find_name(builder, side, frame, lines, &name) < 0)
                return NULL;

        uint32_t *place = &builder->places.items[name];
        if (*place < builder->children.count && builder->children.items[*place].name == name)
                return &builder->children.items[*place];

        *place = (uint32_t)builder->children.count;
        struct branch *child = array_push(&builder->children);
        if (child)
                *child = (struct branch){ rank_of_frame(builder->options->profiles[side], frame, lines), 0, name };
        return child;
}

static int deal_out(struct builder *builder, const struct branch *parent)
{
        builder->children.count = 0;
        for (uint32_t number = parent->first, next; number != 0; number = next) {
                struct cursor *cursor = &builder->cursors.items[number - 1];
                const struct profile_frame *frame = take_function(builder, cursor);

                next = cursor->next;
                if (!frame)
                        continue;

                struct branch *child = find_child(builder, &parent->rank, cursor->side, frame);
                if (!child)
                        return -ENOMEM;
                rank_count(&child->rank, cursor->side, cursor->entry,
                           builder->upwards ? cursor->ran : !peek(builder, cursor));
                cursor->next = child->first;
                child->first = number;
        }
        return 0;
}

static void complete(const struct builder *builder, struct rank *rank, const struct rank *parent)
{
        const struct call_tree_options *options = builder->options;

        rank->head = parent->head;
        rank->depth = parent->function ? parent->depth + 1 : 0;
        memcpy(rank->recorded_part, parent->recorded_part, sizeof(rank->recorded_part));
        for (enum side side = 0; side < SIDE_COUNT && options->profiles[side]; side++)
                rank_set_percents(rank, side, &options->profiles[side]->events.items[options->events[side]]);
        rank_set_score(rank, options->comparison, options->by_total);
}

static bool is_small(const struct rank *rank, const struct rank *group)
{
        for (enum side side = 0; side < SIDE_COUNT; side++)
                if (rank->total[side].period > 0 &&
                    100 * (double)rank->total[side].period >=
                            SMALL_BRANCH_PERCENT * (double)group->total[side].period)
                        return false;
        return true;
}

static int compare_branches(const void *left, const void *right)
{
        return ranks_compare(&((const struct branch *)left)->rank, &((const struct branch *)right)->rank);
}

/* Keeps the children that are shown, in their order, and returns the sum of the others. */
static struct rank choose_children(struct builder *builder, const struct rank *parent, const struct rank *group)
{
        struct rank rest = { .function = "", .binary = "" };
        size_t n_kept = 0;

        ARRAY_FOREACH(child, &builder->children)
                complete(builder, &child->rank, parent);
        array_sort(&builder->children, compare_branches);
        ARRAY_FOREACH(child, &builder->children) {
                if (n_kept < builder->options->limit &&
                    (builder->options->keeps_small || !is_small(&child->rank, group))) {
                        builder->children.items[n_kept++] = *child;
                        continue;
                }
                rest.n_summed++;
                for (enum side side = 0; side < SIDE_COUNT; side++) {
                        weight_add(&rest.total[side], &child->rank.total[side]);
                        /* Downwards, it stands for all that those call too. */
                        weight_add(&rest.self[side],
                                   builder->upwards ? &child->rank.self[side] : &child->rank.total[side]);
                }
        }
        builder->children.count = n_kept;
        complete(builder, &rest, parent);
        return rest;
}

/* A lone branch goes on at its parent's level, so that a deep stack needs no width. The sum of the others then has
 * to come before it. */
static int push_children(struct builder *builder, const struct rank *parent, const struct rank *group)
{
        struct branch rest = { .rank = choose_children(builder, parent, group) };
        bool forks = builder->children.count != 1, has_rest = rest.rank.n_summed > 0;
        int r = 0;

        rest.rank.level = parent->level + 1;
        rest.rank.joint = forks ? JOINT_LAST : JOINT_FORK;
        if (has_rest && forks)
                r = array_append(&builder->pending, rest);
        for (size_t i = builder->children.count; r >= 0 && i-- > 0;) {
                struct branch *child = &builder->children.items[i];

                child->rank.level = parent->level + forks;
                child->rank.joint = !forks                                        ? JOINT_NONE
                                    : has_rest || i + 1 < builder->children.count ? JOINT_FORK
                                                                                  : JOINT_LAST;
                r = array_append(&builder->pending, *child);
        }
        return r >= 0 && has_rest && !forks ? array_append(&builder->pending, rest) : r;
}

static int add_tree(struct builder *builder, const struct rank *group)
{
        int r = array_append(
                &builder->pending,
                (struct branch){ .rank = *group, .first = (uint32_t)u64map_get(&builder->firsts, group->head) });

        while (r >= 0 && builder->pending.count > 0) {
                struct branch branch = builder->pending.items[--builder->pending.count];

                r = array_append(&builder->rows, branch.rank)
                            ?: deal_out(builder, &branch) ?: push_children(builder, &branch.rank, group);
        }
        return r;
}

int call_tree_build(struct ranking *ranking, const struct call_tree_options *options, uint64_t *n_hidden)
{
        _cleanup_(builder_done) struct builder builder = { .ranking = ranking,
                                                           .options = options,
                                                           .upwards = options->callers_of->count > 0 };

        for (enum side side = 0; side < SIDE_COUNT && options->profiles[side]; side++)
                if (add_side(&builder, side) < 0)
                        return -ENOMEM;
        ranking_sort(ranking, options->comparison, options->by_total);
        *n_hidden += saturating_sub(ranking->ranks.count, options->limit);
        for (size_t i = 0; i < MIN(ranking->ranks.count, options->limit); i++)
                if (add_tree(&builder, &ranking->ranks.items[i]) < 0)
                        return -ENOMEM;
        free(ranking->ranks.items);
        ranking->ranks.items = TAKE_PTR(builder.rows.items);
        ranking->ranks.count = builder.rows.count;
        ranking->ranks.capacity = builder.rows.capacity;
        return 0;
}
