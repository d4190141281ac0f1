#include "vitals/cgroups.h"

#include <perfrec/clock.h>

#define THOROUGH_INTERVAL_NS NS_PER_MINUTE
/* Periods are told for this long after throttling, so that a quota which is never reached costs no bytes. */
#define PERIODS_AFTER_NS (5 * NS_PER_MINUTE)
/* Every file states the memory of this many, though it has not moved. Names are most of what they take. */
#define LARGEST_MAX 64U

struct teller {
        const struct cgroup_request *request;
        struct vital_news **news;
        uint64_t since_ns, until_ns;
};

static struct vital_entry entry_of(const struct teller *teller, const struct cgroup_node *node, enum vital vital,
                                   uint64_t value)
{
        return (struct vital_entry){ .subject = { node->path, "", 0 },
                                     .vital = vital,
                                     .since_ns = teller->since_ns,
                                     .until_ns = teller->until_ns,
                                     .value = value };
}

/* A unit that restarts has one cgroup end and another begin. Nobody knows when, so the first half of the time is
 * for ends, and the second for beginnings. */
static uint64_t middle_ns(const struct teller *teller)
{
        return teller->since_ns + (teller->until_ns - teller->since_ns) / 2;
}

static void tell_end(void *context, const struct cgroup_node *node)
{
        const struct teller *teller = context;
        struct vital_entry entry = entry_of(teller, node, VITAL_MEMORY, 0);

        if (!cgroup_node_matters(node))
                return;
        entry.until_ns = middle_ns(teller);
        if (node->told_bytes > 0)
                vital_news_add_level(teller->news, entry, node->told_bytes);
        entry.vital = VITAL_MEMORY_LIMIT;
        if (node->told_limit_bytes > 0)
                vital_news_add_level(teller->news, entry, node->told_limit_bytes);
}

/* Returns whether it has been short of memory. */
static bool tell_counters(const struct teller *teller, struct cgroup_node *node)
{
        bool is_short = false;

        if (node->growth[VITAL_THROTTLED_PERIODS] > 0)
                node->throttled_ns = teller->until_ns;
        if (node->throttled_ns == 0 || teller->until_ns > node->throttled_ns + PERIODS_AFTER_NS)
                node->growth[VITAL_PERIODS] = 0;

        for (enum vital vital = 0; !vital_is_level(vital); vital++) {
                uint64_t growth = TAKE_STRUCT(node->growth[vital]);

                if (growth == 0 || (vital != VITAL_OOM_KILLS && !cgroup_node_matters(node)))
                        continue;

                struct vital_entry entry = entry_of(teller, node, vital, growth);
                if (vital == VITAL_OOM_KILLS)
                        entry.since_ns = teller->request->oom_since_ns;
                if (vital_news_add_growth(teller->news, entry))
                        is_short |= vital == VITAL_MEMORY_PRESSURE || vital == VITAL_OOM_KILLS;
        }
        return is_short;
}

static void tell_levels(const struct teller *teller, struct cgroup_node *node, bool states)
{
        uint64_t bytes = node->totals[VITAL_MEMORY], limit_bytes = node->totals[VITAL_MEMORY_LIMIT];
        struct vital_entry entry = entry_of(teller, node, VITAL_MEMORY, bytes);
        bool begins = node->is_new || (node->was_empty && node->told_bytes == 0);

        if (node->is_new)
                entry.since_ns = middle_ns(teller);
        if (!begins && node->told_bytes == 0)
                node->told_bytes = bytes;
        if (node->told_limit_bytes == 0)
                states |= (node->told_limit_bytes = limit_bytes) > 0 && teller->since_ns < teller->until_ns;
        if (!begins && !vital_level_has_moved(node->told_bytes, bytes))
                entry.value = node->told_bytes;
        if (!states && entry.value == node->told_bytes && limit_bytes == node->told_limit_bytes)
                return;

        vital_news_add_level(teller->news, entry, node->told_bytes);
        node->told_bytes = entry.value;
        entry.vital = VITAL_MEMORY_LIMIT;
        entry.value = limit_bytes;
        if (node->told_limit_bytes > 0)
                vital_news_add_level(teller->news, entry, node->told_limit_bytes);
        node->told_limit_bytes = limit_bytes;
}

static int compare_sizes(const void *left, const void *right)
{
        const uint64_t *a = left, *b = right;

        return (*a < *b) - (*a > *b);
}

/* The least that one of the largest has. */
static uint64_t find_large_bytes(const struct cgroup_nodes *list)
{
        ARRAY(uint64_t) sizes = { 0 };

        ARRAY_FOREACH(node, list)
                if ((*node)->told_bytes > 0 && cgroup_node_matters(*node))
                        (void)array_append(&sizes, (*node)->told_bytes);
        array_sort(&sizes, compare_sizes);

        uint64_t bytes = sizes.count > LARGEST_MAX ? sizes.items[LARGEST_MAX] + 1 : 0;
        array_done(&sizes);
        return bytes;
}

void cgroup_vitals_read(struct cgroup_vitals *cgroups, const struct cgroup_request *request, uint64_t now_ns,
                        struct vital_news **news)
{
        bool is_first = cgroups->read_ns == 0;
        struct teller teller = { request, news, cgroups->read_ns ?: now_ns, now_ns };
        _cleanup_(u64map_done) struct u64map idle_paths = { 0 };
        const struct cgroup_walk walk = { .now_ns = now_ns,
                                          .wanted = request->wanted,
                                          .is_thorough =
                                                  is_first || now_ns >= cgroups->thorough_ns + THOROUGH_INTERVAL_NS,
                                          .has_oom_kills = is_first || request->oom_since_ns > 0,
                                          .idle_paths = &idle_paths,
                                          .bury = tell_end,
                                          .context = &teller };
        struct cgroup_nodes list = { 0 };

        for (enum hierarchy hierarchy = 0; hierarchy < HIERARCHIES; hierarchy++) {
                if (is_first)
                        cgroup_tree_open(&cgroups->trees[hierarchy], request->root_fd, hierarchy);
                cgroup_tree_walk(&cgroups->trees[hierarchy], &walk, &list);
        }

        uint64_t large_bytes = find_large_bytes(&list);
        ARRAY_FOREACH(slot, &list) {
                struct cgroup_node *node = *slot;
                bool is_short = tell_counters(&teller, node);

                if (!cgroup_node_matters(node))
                        node->told_bytes = node->totals[VITAL_MEMORY];
                else if (node->totals[VITAL_MEMORY] > 0 || node->told_bytes > 0)
                        tell_levels(&teller, node,
                                    !is_first && (is_short || node->is_wanted || node->told_bytes >= large_bytes));
                node->is_new = false;
                node->was_empty = node->charge_bytes == 0;
        }
        array_done(&list);
        cgroups->read_ns = now_ns;
        cgroups->thorough_ns = walk.is_thorough ? now_ns : cgroups->thorough_ns;
}

void cgroup_vitals_done(struct cgroup_vitals *cgroups)
{
        for (enum hierarchy hierarchy = 0; hierarchy < HIERARCHIES; hierarchy++)
                cgroup_tree_done(&cgroups->trees[hierarchy]);
}
