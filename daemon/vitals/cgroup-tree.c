#include "vitals/cgroup-tree.h"

#include "proc/counters.h"
#include "proc/scan-cgroups.h"
#include "vitals/news.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/mounts.h>
#include <perfrec/quantity.h>
#include <perfrec/workload.h>
#include <sys/stat.h>

/* Whoever is delegated a cgroup can nest others below it without end. */
#define DEPTH_MAX 32U
#define QUOTA_PERIOD_MAX_NS NS_PER_S

/* What may have changed in a cgroup: a pressure, with the bit of its vital, or anything that its tasks do. */
#define CHANGED(vital) (1U << (vital))
#define CHANGED_BY_TASKS CHANGED(VITAL_COUNT)
#define CHANGED_ALL UINT32_MAX

struct walker {
        struct cgroup_tree *tree;
        const struct cgroup_walk *walk;
        struct cgroup_nodes *list;
};

/* Whether the last part of the path begins a unit, a container or a pod. */
static bool is_workload(const char *parent, const char *path)
{
        const struct workload outer = workload_from_cgroup(parent), inner = workload_from_cgroup(path);

        return !streq(outer.unit, inner.unit) || !streq(outer.container, inner.container) ||
               !streq(outer.pod, inner.pod);
}

static struct cgroup_node *node_new(struct cgroup_tree *tree, const char *parent, const char *path)
{
        size_t n_bytes = strlen(path) + 1;
        struct cgroup_node *node =
                n_bytes > 1 && tree->n_nodes < CGROUP_TREE_MAX_NODES ? calloc(1, sizeof(*node) + n_bytes) : NULL;

        if (!node)
                return NULL;
        memcpy(node->path, path, n_bytes);
        node->is_workload = is_workload(parent, path);
        node->is_new = tree->has_walked;
        node->is_stale = true;
        tree->n_nodes++;
        return node;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than DEPTH_MAX. */
static void node_free(struct cgroup_tree *tree, const struct cgroup_walk *walk, struct cgroup_node *node)
{
        U64MAP_FOREACH(child, &node->children)
                node_free(tree, walk, u64map_pointer(child->value));
        if (walk)
                walk->bury(walk->context, node);
        u64map_done(&node->children);
        free(node);
        tree->n_nodes--;
}

void cgroup_tree_open(struct cgroup_tree *tree, int root_fd, enum hierarchy hierarchy)
{
        char mount[PATH_MAX], top[PATH_MAX];

        *tree = (struct cgroup_tree){ .hierarchy = hierarchy, .root_fd = root_fd };
        int r = hierarchy == HIERARCHY_V2
                        ? mounts_find_cgroup2(root_fd, mount)
                        : mounts_find_controller(root_fd, hierarchy == HIERARCHY_V1_CPU ? "cpu" : "memory", mount);
        if (r < 0 || scan_mounted_cgroup(root_fd, mount, top) < 0)
                return;

        tree->mount_fd = openat(root_fd, mount, O_PATH | O_DIRECTORY | O_CLOEXEC);
        tree->top_length = strlen(top);
        tree->root = tree->mount_fd >= 0 ? node_new(tree, "", top[0] ? top : "/") : NULL;
        if (!tree->root)
                closep(&tree->mount_fd);
}

void cgroup_tree_done(struct cgroup_tree *tree)
{
        if (!tree->root)
                return;
        node_free(tree, NULL, TAKE_PTR(tree->root));
        closep(&tree->mount_fd);
}

static const char *folder_of(const struct cgroup_tree *tree, const struct cgroup_node *node)
{
        return node == tree->root ? "." : node->path + tree->top_length + 1;
}

/* Returns by how much it has grown. What the first walk finds is older than any recording. */
static uint64_t take_total(const struct cgroup_tree *tree, struct cgroup_node *node, enum vital vital,
                           uint64_t total)
{
        uint64_t growth = saturating_sub(total, node->totals[vital]);

        node->totals[vital] = total;
        node->growth[vital] += tree->has_walked ? growth : 0;
        return growth;
}

/* Returns false if no task of the cgroup has run. Version 1 does not tell that here. */
static bool read_cpu(const struct cgroup_tree *tree, struct cgroup_node *node)
{
        bool is_v1 = tree->hierarchy != HIERARCHY_V2;
        uint64_t before_us = node->usage_us, n_periods = 0, n_throttled = 0, throttled = 0;
        const struct counter counters[] = { { "usage_usec", &node->usage_us },
                                            { "nr_periods", &n_periods },
                                            { "nr_throttled", &n_throttled },
                                            { is_v1 ? "throttled_time" : "throttled_usec", &throttled } };

        int r = counters_read(tree->mount_fd, PATH_FORMAT("%s/cpu.stat", folder_of(tree, node)), counters,
                              ELEMENTSOF(counters));
        if (r > 0) {
                take_total(tree, node, VITAL_PERIODS, n_periods);
                take_total(tree, node, VITAL_THROTTLED_PERIODS, n_throttled);
                take_total(tree, node, VITAL_THROTTLED, is_v1 ? throttled / NS_PER_US : throttled);
        }
        return is_v1 || r <= 0 || node->usage_us != before_us;
}

/* The charge is cheap, and tells when the rest is worth reading. But at a limit it stands still, while the tasks'
 * memory takes the place of the cache. */
static void read_memory(const struct walker *walker, struct cgroup_node *node)
{
        const struct cgroup_tree *tree = walker->tree;
        const char *folder = folder_of(tree, node);
        bool is_v1 = tree->hierarchy != HIERARCHY_V2;
        uint64_t *limit_bytes = &node->totals[VITAL_MEMORY_LIMIT], *bytes = &node->totals[VITAL_MEMORY],
                 charge_bytes;

        if (cgroup_charge_read(tree->mount_fd, folder, is_v1, &charge_bytes) < 0)
                return;

        bool is_full = *limit_bytes > 0 && charge_bytes > *limit_bytes / 8 * 7;
        node->is_stale |= is_v1 && charge_bytes != node->charge_bytes;
        if (!vital_level_has_moved(node->charge_bytes, charge_bytes) && !node->is_new &&
            !(node->is_stale && (is_full || walker->walk->is_thorough)))
                return;

        node->charge_bytes = charge_bytes;
        node->is_stale = false;
        (void)cgroup_memory_limit_read(tree->mount_fd, folder, is_v1, limit_bytes);
        if (cgroup_memory_read(tree->mount_fd, folder, is_v1, bytes) >= 0)
                *bytes = MAX(*bytes, charge_bytes > 0 ? KIB : 0); /* since 0 is an end */
}

/* The machine's pressure stands for that of the root. */
static bool read_pressure(const struct cgroup_tree *tree, struct cgroup_node *node, enum vital vital)
{
        bool is_root = node == tree->root;
        uint64_t total_us;

        if (pressure_read(is_root ? tree->root_fd : tree->mount_fd, is_root ? NULL : folder_of(tree, node),
                          pressure_resources[vital], false, &total_us) < 0)
                return !is_root;

        bool has_grown = take_total(tree, node, vital, total_us) > 0;
        if (is_root)
                node->growth[vital] = 0;
        return has_grown;
}

/* Returns false if none of its tasks has run. */
static bool read_activity(const struct walker *walker, struct cgroup_node *node)
{
        const struct cgroup_walk *walk = walker->walk;
        enum hierarchy hierarchy = walker->tree->hierarchy;
        uint64_t key = hash_text(0, node->path);

        if (hierarchy != HIERARCHY_V2 && !walk->is_thorough && !node->is_new && u64map_get(walk->idle_paths, key))
                return false;
        if (hierarchy == HIERARCHY_V1_MEMORY || read_cpu(walker->tree, node) || node == walker->tree->root)
                return true;
        /* One that has never had a task may not be the same as in version 1. */
        if (node->usage_us > 0)
                (void)u64map_put(walk->idle_paths, key, true);
        return false;
}

/* The kernel counts a period of a quota at its end, when the tasks may have stopped running. */
static void follow_last_period(const struct walker *walker, struct cgroup_node *node, bool has_run)
{
        uint64_t now_ns = walker->walk->now_ns, usage_us = node->usage_us;

        if (has_run && node->totals[VITAL_PERIODS] > 0)
                node->period_end_ns = now_ns + QUOTA_PERIOD_MAX_NS;
        if (has_run || node->period_end_ns == 0)
                return;

        /* If it has run just now, that is left for the next walk to find. */
        (void)read_cpu(walker->tree, node);
        node->usage_us = usage_us;
        if (now_ns >= node->period_end_ns)
                node->period_end_ns = 0;
}

/* Takes what may have changed in the cgroup, and returns what may have below it. */
static uint32_t read_node(const struct walker *walker, struct cgroup_node *node, uint32_t changed)
{
        const struct cgroup_tree *tree = walker->tree;

        if (changed & CHANGED_BY_TASKS && !read_activity(walker, node))
                changed &= ~(CHANGED_BY_TASKS | CHANGED(VITAL_CPU_PRESSURE));
        follow_last_period(walker, node, changed & CHANGED_BY_TASKS);
        node->is_stale |= changed & CHANGED_BY_TASKS && tree->hierarchy == HIERARCHY_V2;
        if (tree->hierarchy != HIERARCHY_V1_CPU && (changed & CHANGED_BY_TASKS || walker->walk->is_thorough))
                read_memory(walker, node);
        for (enum vital vital = VITAL_CPU_PRESSURE; vital <= VITAL_IO_PRESSURE; vital++)
                if (changed & CHANGED(vital) &&
                    (tree->hierarchy != HIERARCHY_V2 || !read_pressure(tree, node, vital)))
                        changed &= ~CHANGED(vital);
        return changed;
}

/* Version 2 counts a kill in every cgroup above too, so that one whose cgroup is gone stays with the parent.
 * Returns those in and below it. */
static uint64_t read_oom_kills(const struct cgroup_tree *tree, struct cgroup_node *node, uint64_t n_below)
{
        bool is_v1 = tree->hierarchy != HIERARCHY_V2;
        uint64_t total;

        if (tree->hierarchy == HIERARCHY_V1_CPU ||
            counter_read(tree->mount_fd,
                         PATH_FORMAT("%s/memory.%s", folder_of(tree, node), is_v1 ? "oom_control" : "events"),
                         "oom_kill", &total) < 0)
                return n_below;

        uint64_t n_kills = take_total(tree, node, VITAL_OOM_KILLS, total);
        node->growth[VITAL_OOM_KILLS] = saturating_sub(node->growth[VITAL_OOM_KILLS], is_v1 ? 0 : n_below);
        return n_kills;
}

static void list_children(const struct walker *walker, struct cgroup_node *node)
{
        struct cgroup_tree *tree = walker->tree;
        const struct dirent *entry;
        struct stat status;

        /* Two links mean no subfolders, which saves listing the dozens of files of each leaf. */
        if (fstatat(tree->mount_fd, folder_of(tree, node), &status, 0) < 0 ||
            (status.st_nlink == 2 && node->children.count == 0))
                return;

        _cleanup_(closedirp) DIR *folder = folder_open(tree->mount_fd, folder_of(tree, node));
        if (!folder)
                return;

        _cleanup_(u64map_done) struct u64map gone = TAKE_STRUCT(node->children);
        while (folder_next(folder, &entry) > 0) {
                if (entry->d_type != DT_DIR)
                        continue;

                struct cgroup_node *child =
                        u64map_pointer(u64map_remove(&gone, entry->d_ino))
                                ?: node_new(tree, node->path,
                                            PATH_FORMAT("%s/%s", node->path[1] ? node->path : "", entry->d_name));
                if (child && u64map_put_pointer(&node->children, entry->d_ino, child) < 0)
                        node_free(tree, NULL, child);
        }
        U64MAP_FOREACH(child, &gone)
                node_free(tree, walker->walk, u64map_pointer(child->value));
}

/* Returns the OOM kills in and below it. NOLINTNEXTLINE(misc-no-recursion): no deeper than DEPTH_MAX. */
static uint64_t visit(const struct walker *walker, struct cgroup_node *node, uint32_t changed, uint32_t depth)
{
        const struct cgroup_walk *walk = walker->walk;
        uint64_t n_kills = 0;

        node->is_wanted = node->path[1] && strings_contain(walk->wanted, node->path);
        changed = read_node(walker, node, node->is_new ? CHANGED_ALL : changed);
        if (depth < DEPTH_MAX && (changed & CHANGED_BY_TASKS || walk->is_thorough))
                list_children(walker, node);
        (void)array_append(walker->list, node);

        U64MAP_FOREACH(child, &node->children)
                n_kills += visit(walker, u64map_pointer(child->value), changed, depth + 1);
        return walk->has_oom_kills ? read_oom_kills(walker->tree, node, n_kills) : 0;
}

void cgroup_tree_walk(struct cgroup_tree *tree, const struct cgroup_walk *walk, struct cgroup_nodes *list)
{
        if (tree->root)
                visit(&(struct walker){ tree, walk, list }, tree->root, CHANGED_ALL, 0);
        tree->has_walked = true;
}
