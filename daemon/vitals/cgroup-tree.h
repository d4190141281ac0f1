/* Follows the counters of one hierarchy of cgroups. It looks below a cgroup only for what has changed in that one,
 * so idle cgroups cost little or nothing. */
#pragma once

#include <perfrec/strings.h>
#include <perfrec/u64map.h>
#include <perfrec/vitals.h>

/* Further ones are not followed. */
#define CGROUP_TREE_MAX_NODES 8192U

enum hierarchy {
        HIERARCHY_V2,
        HIERARCHY_V1_CPU,
        HIERARCHY_V1_MEMORY,
        HIERARCHIES,
};

struct cgroup_node {
        struct u64map children;       /* by id */
        uint64_t totals[VITAL_COUNT]; /* the counters and the levels, as they were last read */
        uint64_t growth[VITAL_COUNT]; /* of the counters; the user takes it out */
        uint64_t usage_us, charge_bytes;
        uint64_t period_end_ns; /* by when its quota's last busy period is over; 0 once that has been read */
        bool is_workload;       /* by its name, a unit, a container or a pod */
        bool is_wanted;         /* see the walk */
        bool is_new;            /* it has been made since the walk before; the user clears this */
        bool is_stale;          /* it has run since its memory was read */

        /* The user's. */
        uint64_t told_bytes, told_limit_bytes, throttled_ns;
        bool was_empty;

        char path[];
};

/* Whether it is one of those that have vital signs. */
static inline bool cgroup_node_matters(const struct cgroup_node *node)
{
        return node->is_workload || node->is_wanted || node->totals[VITAL_PERIODS] > 0 ||
               node->totals[VITAL_MEMORY_LIMIT] > 0;
}

/* All zeroes is one that is not mounted. */
struct cgroup_tree {
        enum hierarchy hierarchy;
        int root_fd, mount_fd;
        size_t top_length; /* of the path of the cgroup that is mounted */
        struct cgroup_node *root;
        size_t n_nodes;
        bool has_walked;
};

struct cgroup_walk {
        uint64_t now_ns;
        const struct strings *wanted; /* paths of cgroups that matter, whatever they are */
        bool is_thorough;             /* it also finds what changes while a cgroup sleeps, and new limits */
        bool has_oom_kills;           /* the machine has had some since the last walk */
        /* Hashes of the paths of cgroups whose tasks have not run. Version 2 adds them, which saves the same
         * cgroups of version 1 from being read. */
        struct u64map *idle_paths;
        /* Called for each cgroup that is gone, just before it is freed. */
        void (*bury)(void *context, const struct cgroup_node *node);
        void *context;
};

struct cgroup_nodes {
        struct cgroup_node **items;
        size_t count, capacity;
};

/* A hierarchy that cannot be opened stays empty. */
void cgroup_tree_open(struct cgroup_tree *tree, int root_fd, enum hierarchy hierarchy);
/* Reads, and appends every cgroup to the list, as far as memory allows. */
void cgroup_tree_walk(struct cgroup_tree *tree, const struct cgroup_walk *walk, struct cgroup_nodes *list);
void cgroup_tree_done(struct cgroup_tree *tree);
