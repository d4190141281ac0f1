#include "report/ranking.h"

#include <math.h>
#include <perfrec/symbol-name.h>

struct tally {
        struct ranking *ranking;
        const struct profile *profile;
        enum side side;
        struct u64map functions; /* by head, and by function or, for lines, by frame: a rank's number plus one */
        uint32_t *of_first; /* the same for the first group, which is often the only one; an array is quicker */
};

static void tally_done(struct tally *tally)
{
        u64map_done(&tally->functions);
        free(tally->of_first);
}

const char *rank_group(const struct rank *group, enum group_key key, char text[static PATH_MAX])
{
        return key == GROUP_BINARY ? group->binary : group_of_task(key, group->task, text);
}

void rank_make_key(const struct rank *rank, struct grouping grouping, struct buffer *key)
{
        char text[PATH_MAX];

        buffer_clear(key);
        buffer_append_u32(key, rank->function ? rank->head : UINT32_MAX);
        if (rank->function) {
                buffer_append_string(key, rank->function);
                buffer_append_string(key, rank->binary);
                buffer_append_string(key, rank->file ?: "");
                buffer_append_u32(key, rank->line);
                return;
        }
        for (size_t i = 0; i < grouping_count(grouping); i++)
                buffer_append_string(key, rank_group(rank, grouping.keys[i], text));
        if (grouping_has(grouping, GROUP_PID))
                buffer_append_string(key, rank->task->host);
}

static int intern_rank(struct ranking *ranking, struct rank rank, uint32_t *ret)
{
        rank_make_key(&rank, ranking->grouping, &ranking->key);

        int r = buffer_status(&ranking->key)
                        ?: interner_add(&ranking->keys, ranking->key.data, ranking->key.size, ret);
        if (r <= 0)
                return r;
        if (!rank.function)
                rank.head = *ret;
        return array_append(&ranking->ranks, rank);
}

/* The binary is UINT32_MAX unless it is a key. */
static int find_head(struct tally *tally, uint32_t task, uint32_t binary, uint32_t *ret)
{
        uint64_t key = (uint64_t)binary << 32 | task, found = u64map_get(&tally->ranking->heads[tally->side], key);

        *ret = (uint32_t)(found - 1);
        if (found != 0)
                return 0;

        struct rank rank = { .task = &tally->profile->tasks.items[task],
                             .binary = binary != UINT32_MAX ? tally->profile->binaries.items[binary].name : NULL };
        return intern_rank(tally->ranking, rank, ret)
                       ?: u64map_put(&tally->ranking->heads[tally->side], key, *ret + UINT64_C(1));
}

int ranking_find_group(struct ranking *ranking, enum side side, const struct profile *profile, uint32_t task,
                       uint32_t *ret)
{
        return find_head(&(struct tally){ .ranking = ranking, .profile = profile, .side = side }, task, UINT32_MAX,
                         ret);
}

struct rank rank_of_frame(const struct profile *profile, const struct profile_frame *frame, bool lines)
{
        const struct profile_function *function = &profile->functions.items[frame->function];
        const struct profile_binary *binary = &profile->binaries.items[function->binary];
        bool has_line = lines && *frame->file && frame->line > 0;

        return (struct rank){ .function = function->name,
                              .binary = binary->name,
                              .file = has_line ? frame->file : NULL,
                              .line = has_line ? frame->line : 0,
                              .known = function->known,
                              .lacks_name = binary->missing != NAMES_NOT_MISSING &&
                                            (!function->known || symbol_name_is_bounds(function->name)) };
}

static int find_rank(struct tally *tally, uint32_t head, const struct profile_frame *frame, uint32_t *ret)
{
        bool lines = tally->ranking->lines;
        uint32_t index = lines ? (uint32_t)(frame - tally->profile->frames.items) : frame->function;
        uint64_t key = (uint64_t)head << 32 | index;
        uint64_t found = head == 0 ? tally->of_first[index] : u64map_get(&tally->functions, key);

        *ret = (uint32_t)(found - 1);
        if (found != 0)
                return 0;

        struct rank rank = rank_of_frame(tally->profile, frame, lines);
        rank.head = head;
        if (intern_rank(tally->ranking, rank, ret) < 0)
                return -ENOMEM;
        if (head != 0)
                return u64map_put(&tally->functions, key, *ret + UINT64_C(1));
        tally->of_first[index] = *ret + 1;
        return 0;
}

void weight_add(struct weight *sum, const struct weight *weight)
{
        sum->samples += weight->samples;
        sum->period = saturating_add(sum->period, weight->period);
        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                sum->period_by_state[state] =
                        saturating_add(sum->period_by_state[state], weight->period_by_state[state]);
}

static void add_weight(struct weight *weight, const struct profile_entry *entry)
{
        weight->samples += entry->samples;
        weight->period = saturating_add(weight->period, entry->period);
        weight->period_by_state[entry->state] =
                saturating_add(weight->period_by_state[entry->state], entry->period);
}

void rank_count(struct rank *rank, enum side side, const struct profile_entry *entry, bool innermost)
{
        if (innermost)
                add_weight(&rank->self[side], entry);
        if (rank->counted != entry)
                add_weight(&rank->total[side], entry);
        rank->counted = entry;
}

static bool is_chosen(const struct tally *tally, const struct profile_frame *frame)
{
        const struct profile_function *function = &tally->profile->functions.items[frame->function];

        return streq(function->name, tally->ranking->function) &&
               streq(tally->profile->binaries.items[function->binary].name, tally->ranking->binary);
}

/* A walk from the sampled instruction outwards. */
struct walk {
        const struct profile_entry *entry;
        uint32_t head;
        const struct profile_frame *callee; /* the frame before; NULL at first */
        bool callee_ran;                    /* all frames so far are of one function */
};

static int add_frame(struct tally *tally, struct walk *walk, const struct profile_frame *frame)
{
        enum ranked ranked = tally->ranking->ranked;
        const struct profile_frame *callee = walk->callee, *counted = frame;
        bool innermost = !callee;
        uint32_t rank;

        walk->callee = frame;
        if (ranked != RANKED_FUNCTIONS) {
                const struct profile_frame *chosen = ranked == RANKED_CALLERS ? callee : frame;

                innermost = walk->callee_ran;
                walk->callee_ran = !callee || (walk->callee_ran && callee->function == frame->function);
                counted = ranked == RANKED_CALLERS ? frame : callee;
                if (!callee || !is_chosen(tally, chosen) || is_chosen(tally, counted))
                        return 0;
        }
        if (find_rank(tally, walk->head, counted, &rank) < 0)
                return -ENOMEM;
        rank_count(&tally->ranking->ranks.items[rank], tally->side, walk->entry, innermost);
        return 0;
}

static int add_entry(struct tally *tally, const struct profile_entry *entry)
{
        const struct profile *profile = tally->profile;
        struct ranking *ranking = tally->ranking;
        bool by_binary = grouping_has(ranking->grouping, GROUP_BINARY), alone = ranking->ranked == RANKED_GROUPS;
        uint32_t n_locations = alone && !by_binary ? 1 : profile->stacks.items[entry->stack].depth;
        struct walk walk = { .entry = entry };

        for (uint32_t depth = 0; depth < n_locations; depth++) {
                const struct profile_location *location = profile_stack_location(profile, entry->stack, depth);

                if (depth == 0 || by_binary) {
                        if (find_head(tally, entry->task, by_binary ? location->binary : UINT32_MAX, &walk.head) <
                            0)
                                return -ENOMEM;
                        rank_count(&ranking->ranks.items[walk.head], tally->side, entry, depth == 0);
                }
                for (uint32_t i = ranking->no_inline ? location->n_frames - 1 : 0; !alone && i < location->n_frames;
                     i++)
                        if (add_frame(tally, &walk, profile_location_frame(profile, location, i)) < 0)
                                return -ENOMEM;
        }
        return 0;
}

void rank_set_percents(struct rank *rank, enum side side, const struct profile_event *event)
{
        double whole = (double)MAX(event->period, 1);

        rank->self[side].percent = 100 * (double)rank->self[side].period / whole;
        rank->total[side].percent = 100 * (double)rank->total[side].period / whole;
}

static uint64_t hash_host(const char *host)
{
        return hash_text(0, host);
}

/* A host that recorded for a part of the fleet's time was not idle for the rest. */
static int set_recorded_parts(struct ranking *ranking, enum side side, const struct coverage *coverage)
{
        _cleanup_(u64map_done) struct u64map recorded_ns = { 0 };

        ARRAY_FOREACH(machine, &coverage->machines) {
                uint64_t key = hash_host(machine->host);

                /* Machines of one name are one group, and a fleet of their own. */
                if (machine->recorded_ns > 0 &&
                    u64map_put(&recorded_ns, key,
                               u64map_get(&recorded_ns, key) ? coverage->recorded_ns : machine->recorded_ns) < 0)
                        return -ENOMEM;
        }
        ARRAY_FOREACH(rank, &ranking->ranks)
                rank->recorded_part[side] =
                        rank->function ? ranking->ranks.items[rank->head].recorded_part[side]
                                       : (double)u64map_get(&recorded_ns, hash_host(rank->task->host)) /
                                                 (double)coverage->recorded_ns;
        return 0;
}

int ranking_end_side(struct ranking *ranking, enum side side, const struct profile *profile, uint32_t event)
{
        bool by_host = grouping_has(ranking->grouping, GROUP_HOST) || grouping_has(ranking->grouping, GROUP_PID);

        ARRAY_FOREACH(rank, &ranking->ranks)
                rank_set_percents(rank, side, &profile->events.items[event]);
        return by_host && profile->coverage.machines.count > 1 && profile->coverage.recorded_ns > 0
                       ? set_recorded_parts(ranking, side, &profile->coverage)
                       : 0;
}

int ranking_add(struct ranking *ranking, enum side side, const struct profile *profile, uint32_t event)
{
        _cleanup_(tally_done) struct tally tally = { .ranking = ranking, .profile = profile, .side = side };
        struct subset subset = ranking->subset;

        tally.of_first = calloc((ranking->lines ? profile->frames.count : profile->functions.count) + 1,
                                sizeof(*tally.of_first));
        if (!tally.of_first)
                return -ENOMEM;
        ARRAY_FOREACH(entry, &profile->entries)
                if (entry->event == event && (!subset.has || subset.has(subset.context, profile, entry)) &&
                    add_entry(&tally, entry) < 0)
                        return -ENOMEM;
        return ranking_end_side(ranking, side, profile, event);
}

struct comparison rank_comparison(const struct rank *rank, const struct comparison *comparison)
{
        struct comparison own = *comparison;

        for (enum side side = 0; side < SIDE_COUNT; side++)
                if (own.measure != MEASURE_PERCENT && rank->recorded_part[side] > 0)
                        own.divisor[side] *= rank->recorded_part[side];
        return own;
}

void rank_set_score(struct rank *rank, const struct comparison *comparison, bool by_total)
{
        struct comparison own = rank_comparison(rank, comparison);
        struct change change = weights_change(&own, by_total ? rank->total : rank->self);

        rank->score = fabs(change.value[SIDE_PROFILE] - change.value[SIDE_BASELINE]);
}

static int compare_descending(double a, double b)
{
        return (a < b) - (a > b);
}

int ranks_compare(const void *left, const void *right)
{
        const struct rank *a = left, *b = right;

        if (a->head != b->head)
                return compare_descending(a->head_score, b->head_score) ?: compare_descending(b->head, a->head);
        if (!a->function || !b->function)
                return !b->function - !a->function;

        int order = compare_descending(a->score, b->score)
                            ?: compare_descending(a->total[SIDE_PROFILE].percent, b->total[SIDE_PROFILE].percent);
        order = order ?: strcmp(a->function, b->function) ?: strcmp(a->binary, b->binary);
        return order ?: strcmp(a->file ?: "", b->file ?: "") ?: compare_descending(b->line, a->line);
}

void ranking_sort(struct ranking *ranking, const struct comparison *comparison, bool by_total)
{
        /* A group is older than its functions, so its score is there before they need it. */
        ARRAY_FOREACH(rank, &ranking->ranks) {
                rank_set_score(rank, comparison, by_total);
                rank->head_score = ranking->ranks.items[rank->head].score;
        }
        array_sort(&ranking->ranks, ranks_compare);
}

uint64_t ranking_limit(struct ranking *ranking, uint64_t limit)
{
        uint64_t n_groups = 0, n_functions = 0, n_dropped = 0;
        size_t n_kept = 0;

        ARRAY_FOREACH(rank, &ranking->ranks) {
                n_groups += !rank->function;
                n_functions = rank->function ? n_functions + 1 : 0;
                if (n_groups <= limit && n_functions <= limit)
                        ranking->ranks.items[n_kept++] = *rank;
                else if (rank->function || ranking->ranked == RANKED_GROUPS)
                        n_dropped++;
        }
        ranking->ranks.count = n_kept;
        return n_dropped;
}

void ranking_done(struct ranking *ranking)
{
        array_done(&ranking->ranks);
        interner_done(&ranking->keys);
        buffer_done(&ranking->key);
        for (enum side side = 0; side < SIDE_COUNT; side++)
                u64map_done(&ranking->heads[side]);
}
