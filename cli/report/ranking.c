#include "report/ranking.h"

#include <math.h>
#include <perfrec/workload.h>

const char *const grouping_names[GROUP_COUNT] = {
        [GROUP_NONE] = "none",     [GROUP_PROCESS] = "process",     [GROUP_THREAD] = "thread",
        [GROUP_UNIT] = "unit",     [GROUP_CONTAINER] = "container", [GROUP_POD] = "pod",
        [GROUP_CGROUP] = "cgroup", [GROUP_HOST] = "host",           [GROUP_BINARY] = "binary",
};

/* What one side's indices stand for, each as the number of a rank plus one. */
struct tally {
        struct ranking *ranking;
        const struct profile *profile;
        struct u64map heads;     /* by task, or by binary if those are the groups */
        struct u64map functions; /* by head and function */
        struct buffer key;
};

static void tally_done(struct tally *tally)
{
        u64map_done(&tally->heads);
        u64map_done(&tally->functions);
        buffer_done(&tally->key);
}

static const char *group_of_task(enum grouping grouping, const struct profile_task *task, struct workload *workload)
{
        *workload = workload_from_cgroup(task->cgroup);

        const char *const names[GROUP_COUNT] = {
                [GROUP_NONE] = "",
                [GROUP_PROCESS] = task->process,
                [GROUP_THREAD] = task->thread,
                [GROUP_UNIT] = workload->unit,
                [GROUP_CONTAINER] = workload->container,
                [GROUP_POD] = workload->pod,
                [GROUP_CGROUP] = task->cgroup,
                [GROUP_HOST] = task->host,
        };
        return names[grouping];
}

static int intern_rank(struct tally *tally, const char *group, struct rank rank, uint32_t *ret)
{
        buffer_clear(&tally->key);
        buffer_append_string(&tally->key, group);
        if (rank.function) {
                buffer_append_string(&tally->key, rank.function);
                buffer_append_string(&tally->key, rank.binary);
        }

        int r = buffer_status(&tally->key)
                        ?: interner_add(&tally->ranking->keys, tally->key.data, tally->key.size, ret);
        if (r <= 0)
                return r;

        struct rank *added = array_push(&tally->ranking->ranks);
        if (!added)
                return -ENOMEM;
        *added = rank;
        if (rank.function)
                return 0;
        added->head = *ret;
        added->group = strdup(group);
        return added->group ? 0 : -ENOMEM;
}

static int find_head(struct tally *tally, uint32_t task, uint32_t binary, uint32_t *ret)
{
        enum grouping grouping = tally->ranking->grouping;
        uint32_t key = grouping == GROUP_BINARY ? binary : task;
        uint64_t found = u64map_get(&tally->heads, key);
        struct workload workload;

        *ret = (uint32_t)(found - 1);
        if (found != 0)
                return 0;

        const char *group = grouping == GROUP_BINARY
                                    ? tally->profile->binaries.items[binary].name
                                    : group_of_task(grouping, &tally->profile->tasks.items[task], &workload);
        return intern_rank(tally, group, (struct rank){ 0 }, ret)
                       ?: u64map_put(&tally->heads, key, *ret + UINT64_C(1));
}

static int find_rank(struct tally *tally, uint32_t head, uint32_t index, uint32_t *ret)
{
        uint64_t key = (uint64_t)head << 32 | index, found = u64map_get(&tally->functions, key);

        *ret = (uint32_t)(found - 1);
        if (found != 0)
                return 0;

        const struct profile_function *function = &tally->profile->functions.items[index];
        struct rank rank = { .function = function->name,
                             .binary = tally->profile->binaries.items[function->binary].name,
                             .known = function->known,
                             .head = head };
        return intern_rank(tally, tally->ranking->ranks.items[head].group, rank, ret)
                       ?: u64map_put(&tally->functions, key, *ret + UINT64_C(1));
}

static void add_weight(struct weight *weight, const struct profile_entry *entry)
{
        weight->samples += entry->samples;
        weight->period = saturating_add(weight->period, entry->period);
        weight->period_by_state[entry->state] =
                saturating_add(weight->period_by_state[entry->state], entry->period);
}

static void count(struct rank *rank, enum side side, const struct profile_entry *entry, bool innermost)
{
        if (innermost)
                add_weight(&rank->self[side], entry);
        if (rank->counted != entry)
                add_weight(&rank->total[side], entry);
        rank->counted = entry;
}

static int add_entry(struct tally *tally, enum side side, const struct profile_entry *entry)
{
        const struct profile *profile = tally->profile;
        uint32_t head, rank;

        for (uint32_t depth = 0; depth < profile->stacks.items[entry->stack].depth; depth++) {
                const struct profile_location *location = profile_stack_location(profile, entry->stack, depth);

                if (find_head(tally, entry->task, location->binary, &head) < 0)
                        return -ENOMEM;
                count(&tally->ranking->ranks.items[head], side, entry, depth == 0);
                for (uint32_t i = 0; i < location->n_frames; i++) {
                        if (find_rank(tally, head, profile_location_frame(profile, location, i)->function, &rank) <
                            0)
                                return -ENOMEM;
                        count(&tally->ranking->ranks.items[rank], side, entry, depth == 0 && i == 0);
                }
        }
        return 0;
}

static void set_percent(struct weight *weight, const struct profile_event *event)
{
        weight->percent = 100 * (double)weight->period / (double)event->period;
}

int ranking_add(struct ranking *ranking, enum side side, const struct profile *profile, uint32_t event)
{
        _cleanup_(tally_done) struct tally tally = { .ranking = ranking, .profile = profile };

        ARRAY_FOREACH(entry, &profile->entries)
                if (entry->event == event && add_entry(&tally, side, entry) < 0)
                        return -ENOMEM;
        ARRAY_FOREACH(rank, &ranking->ranks) {
                set_percent(&rank->self[side], &profile->events.items[event]);
                set_percent(&rank->total[side], &profile->events.items[event]);
        }
        return 0;
}

static int compare_descending(double a, double b)
{
        return (a < b) - (a > b);
}

static int compare_ranks(const void *left, const void *right)
{
        const struct rank *a = left, *b = right;

        if (a->head != b->head)
                return compare_descending(a->head_score, b->head_score) ?: compare_descending(b->head, a->head);
        if (!a->function || !b->function)
                return !b->function - !a->function;
        return compare_descending(a->score, b->score) ?: compare_descending(a->total[SIDE_PROFILE].percent, b->total[SIDE_PROFILE].percent) ?: strcmp(a->function, b->function) ?: strcmp(a->binary, b->binary);
}

void ranking_sort(struct ranking *ranking, const struct comparison *comparison, bool by_total)
{
        /* A group is older than its functions, so its score is there before they need it. */
        ARRAY_FOREACH(rank, &ranking->ranks) {
                struct change change = weights_change(comparison, by_total ? rank->total : rank->self);

                rank->score = fabs(change.value[SIDE_PROFILE] - change.value[SIDE_BASELINE]);
                rank->head_score = ranking->ranks.items[rank->head].score;
        }
        array_sort(&ranking->ranks, compare_ranks);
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
                else if (rank->function)
                        n_dropped++;
                else
                        free(rank->group);
        }
        ranking->ranks.count = n_kept;
        return n_dropped;
}

void ranking_done(struct ranking *ranking)
{
        ARRAY_FOREACH(rank, &ranking->ranks)
                free(rank->group);
        array_done(&ranking->ranks);
        interner_done(&ranking->keys);
}
