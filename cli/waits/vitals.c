/* Waits for a CPU. Their stacks are the same under a quota and beside other tasks, and stalls have none of them. */
#include "waits/waits.h"

#include <perfrec/log.h>
#include <perfrec/timeline.h>

/* Any service has some pressure. Under this part of the time, it explains no slowness. */
#define SLIGHT_US_PER_S UINT64_C(100000)

struct node {
        struct cgroup_vitals vitals;
        struct node *parent; /* the nearest cgroup above it that has vital signs */
        bool is_selected, holds_selected;
        /* Of the tasks under its quota. */
        uint64_t running_ns, preempted_ns;
        uint32_t n_preempted;
};

struct tree {
        ARRAY(struct node) nodes;
        struct u64map by_path; /* a node's number plus one */
};

static void tree_done(struct tree *tree)
{
        array_done(&tree->nodes);
        u64map_done(&tree->by_path);
}

static uint64_t hash_path(const char *host, const char *cgroup, size_t length)
{
        return hash_bytes(hash_text(0, host), cgroup, length);
}

/* That of the first so many bytes of the path, or else the nearest above. */
static struct node *find_node(const struct tree *tree, const char *host, const char *cgroup, size_t length)
{
        for (; length > 0; length--) {
                bool is_whole = cgroup[length] == '\0' || cgroup[length] == '/';
                uint64_t found = is_whole ? u64map_get(&tree->by_path, hash_path(host, cgroup, length)) : 0;

                if (found > 0)
                        return &tree->nodes.items[found - 1];
        }
        return NULL;
}

/* A counter's growth, in the points in which that was at least so fast. */
static uint64_t growth_of(const struct vitals *vitals, const struct vital_series *sibling, enum vital vital,
                          uint64_t min_per_s)
{
        const struct vital_series *series = vitals_find(vitals, sibling->host, sibling->cgroup, vital);
        uint64_t sum = 0;

        for (size_t i = 0; series && i < series->points.count; i++)
                if (series->points.items[i].value >= series->points.items[i].n_seconds * min_per_s)
                        sum = saturating_add(sum, series->points.items[i].value);
        return MIN(sum, UINT64_MAX / NS_PER_US);
}

static int add_node(struct tree *tree, const struct vitals *vitals, const struct vital_series *series,
                    struct profile *profile)
{
        uint64_t key = hash_path(series->host, series->cgroup, strlen(series->cgroup));

        if (series->pid != 0 || !*series->cgroup || u64map_get(&tree->by_path, key))
                return 0;

        uint64_t cpu_us = growth_of(vitals, series, VITAL_CPU_PRESSURE, 0);
        const struct cgroup_vitals own = {
                .host = profile_text(profile, series->host),
                .cgroup = profile_text(profile, series->cgroup),
                .throttled_ns = growth_of(vitals, series, VITAL_THROTTLED, 0) * NS_PER_US,
                .periods = growth_of(vitals, series, VITAL_PERIODS, 0),
                .throttled_periods = growth_of(vitals, series, VITAL_THROTTLED_PERIODS, 0),
                .cpu_pressure_ns = cpu_us * NS_PER_US,
                .slight_ns = (cpu_us - growth_of(vitals, series, VITAL_CPU_PRESSURE, SLIGHT_US_PER_S)) * NS_PER_US,
                .io_pressure_ns = growth_of(vitals, series, VITAL_IO_PRESSURE, SLIGHT_US_PER_S) * NS_PER_US,
                .memory_pressure_ns = growth_of(vitals, series, VITAL_MEMORY_PRESSURE, SLIGHT_US_PER_S) * NS_PER_US,
        };
        if (!own.host || !own.cgroup)
                return -ENOMEM;
        return array_append(&tree->nodes, ((struct node){ .vitals = own }))
                       ?: u64map_put(&tree->by_path, key, tree->nodes.count);
}

/* The cgroup, at or above this one, whose quota held it back most. NULL if none did. */
static struct node *find_quota(struct node *node)
{
        struct node *quota = NULL;

        for (; node; node = node->parent)
                if (node->vitals.throttled_ns > (quota ? quota->vitals.throttled_ns : 0))
                        quota = node;
        return quota;
}

/* A cgroup's pressure includes that of the cgroups below it, and the time for which it was throttled. Its path
 * sorts before theirs, so each is subtracted while it is still whole. */
static void link_nodes(struct tree *tree)
{
        ARRAY_FOREACH(node, &tree->nodes) {
                struct cgroup_vitals *own = &node->vitals;

                node->parent = find_node(tree, own->host, own->cgroup, strlen(own->cgroup) - 1);
                if (node->parent) {
                        struct cgroup_vitals *above = &node->parent->vitals;

                        above->cpu_pressure_ns = saturating_sub(above->cpu_pressure_ns, own->cpu_pressure_ns);
                        above->woken_ns = saturating_sub(above->woken_ns, own->cpu_pressure_ns);
                        above->io_pressure_ns = saturating_sub(above->io_pressure_ns, own->io_pressure_ns);
                        above->memory_pressure_ns =
                                saturating_sub(above->memory_pressure_ns, own->memory_pressure_ns);
                }

                const struct node *quota = find_quota(node);
                own->woken_ns = own->cpu_pressure_ns;
                own->cpu_pressure_ns = saturating_sub(own->cpu_pressure_ns, quota ? quota->vitals.throttled_ns : 0);
        }
}

static struct node *node_of_task(const struct tree *tree, const struct profile_task *task)
{
        return find_node(tree, task->host, task->cgroup, strlen(task->cgroup));
}

/* The kernel counts throttled time for each CPU, however many threads wait there. If only the cgroup's own threads
 * competed, they would be as many as its runnable time over the time in which it ran or was throttled. */
static double estimate_throttled_part(const struct node *quota)
{
        double throttled = (double)quota->vitals.throttled_ns, running = (double)quota->running_ns,
               preempted = (double)quota->preempted_ns;
        double n_waiting = MIN((preempted + running) / (throttled + running), (double)quota->n_preempted);

        return preempted > 0 ? MIN(throttled * MAX(n_waiting, 1.0) / preempted, 1.0) : 0;
}

/* The entries are sorted by task, and then by state. */
static void divide_preemptions(const struct tree *tree, const struct profile *profile, double *throttled_part)
{
        const struct profile_entry *before = NULL;
        struct node *own = NULL, *quota = NULL;

        ARRAY_FOREACH(entry, &profile->entries) {
                bool is_new_task = !before || before->task != entry->task;

                if (is_new_task)
                        quota = find_quota(own = node_of_task(tree, &profile->tasks.items[entry->task]));
                if (own && entry->state == STATE_PREEMPTED)
                        own->vitals.woken_ns = saturating_sub(own->vitals.woken_ns, entry->period);
                if (quota && entry->state == STATE_RUNNING)
                        quota->running_ns = saturating_add(quota->running_ns, entry->period);
                if (quota && entry->state == STATE_PREEMPTED) {
                        quota->preempted_ns = saturating_add(quota->preempted_ns, entry->period);
                        quota->n_preempted += is_new_task || before->state != STATE_PREEMPTED;
                }
                before = entry;
        }
        for (size_t i = 0; i < profile->tasks.count; i++)
                if ((quota = find_quota(node_of_task(tree, &profile->tasks.items[i]))))
                        throttled_part[i] = estimate_throttled_part(quota);
}

/* Vital signs know nothing of threads and functions, so those select the cgroups of the samples that they leave. */
static int keep_selected(struct wait_vitals *vitals, struct tree *tree, const struct selection *selection,
                         const struct profile *profile, bool has_sleeps)
{
        bool keeps_all = selection->pids.count + selection->names.count + selection->focus.count == 0;

        ARRAY_FOREACH(entry, &profile->entries) {
                bool is_new_task = entry == profile->entries.items || entry[-1].task != entry->task;
                struct node *node = is_new_task ? node_of_task(tree, &profile->tasks.items[entry->task]) : NULL;

                if (node)
                        node->is_selected = true;
                for (; node; node = node->parent)
                        node->holds_selected = true;
        }
        ARRAY_FOREACH(node, &tree->nodes) {
                struct cgroup_vitals kept = node->vitals;

                kept.has_sleeps = has_sleeps;
                if (!has_sleeps || !keeps_all || selection->ignore.count > 0)
                        kept.woken_ns = 0;
                if (!keeps_all && !node->is_selected)
                        kept.cpu_pressure_ns = kept.io_pressure_ns = kept.memory_pressure_ns = 0;
                if ((keeps_all || node->holds_selected) && array_append(&vitals->cgroups, kept) < 0)
                        return -ENOMEM;
        }
        return 0;
}

/* Reads the inputs that have every sleep, or the others. */
static int read_part(struct wait_vitals *vitals, const struct query *query, struct profile *profile,
                     bool has_sleeps, struct error *error)
{
        const struct selection *selection = &query->selection;
        const struct selection cgroups = { .since_wall_ns = selection->since_wall_ns,
                                           .until_wall_ns = selection->until_wall_ns,
                                           .cgroups = selection->cgroups,
                                           .units = selection->units };
        _cleanup_free_ struct input *inputs = calloc(query->inputs.count + 1, sizeof(*inputs)); /* borrowed */
        _cleanup_(timeline_done) struct timeline timeline = { 0 };
        _cleanup_(tree_done) struct tree tree = { 0 };
        size_t n_inputs = 0;

        if (!inputs)
                return -ENOMEM;
        ARRAY_FOREACH(input, &query->inputs)
                if ((u64map_get(&profile->sleeps_by_input, input->identity) == SLEEPS_ALL) == has_sleeps)
                        inputs[n_inputs++] = *input;
        if (n_inputs == 0)
                return 0;

        int r = timeline_build(&(struct replay_part){ inputs, n_inputs, &cgroups },
                               &(struct timeline_options){ .vitals = true, .vitals_only = true }, NULL, &timeline,
                               error);
        vitals->is_lacking |= timeline.vitals.count == 0;
        if (r == -E2BIG)
                log_warning(0, "Cannot read the vital signs: %s", error->text);
        if (r == -ENODATA || r == -E2BIG)
                return 0;
        ARRAY_FOREACH(series, &timeline.vitals)
                r = r ?: add_node(&tree, &timeline.vitals, series, profile);
        if (r < 0)
                return r;

        link_nodes(&tree);
        if (has_sleeps)
                divide_preemptions(&tree, profile, vitals->throttled_part);
        return keep_selected(vitals, &tree, selection, profile, has_sleeps);
}

int wait_vitals_read(struct wait_vitals *vitals, const struct query *query, struct profile *profile,
                     struct error *error)
{
        vitals->throttled_part = calloc(profile->tasks.count + 1, sizeof(*vitals->throttled_part));
        if (!vitals->throttled_part)
                return -ENOMEM;
        return read_part(vitals, query, profile, true, error) ?: read_part(vitals, query, profile, false, error);
}

void wait_vitals_done(struct wait_vitals *vitals)
{
        array_done(&vitals->cgroups);
        free(vitals->throttled_part);
}
