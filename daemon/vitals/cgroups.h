/* The vital signs of units, containers, and cgroups with a quota or a limit. */
#pragma once

#include "vitals/cgroup-tree.h"
#include "vitals/news.h"

/* All zeroes has read nothing yet. */
struct cgroup_vitals {
        struct cgroup_tree trees[HIERARCHIES];
        uint64_t read_ns, thorough_ns;
};

struct cgroup_request {
        int root_fd;
        const struct strings *wanted; /* paths of cgroups that have vital signs, whatever they are */
        uint64_t oom_since_ns;        /* the machine has had OOM kills since then; or 0 */
};

/* Adds what has changed since the last time. Cgroups of version 1 and 2 that have one path are one subject. */
void cgroup_vitals_read(struct cgroup_vitals *cgroups, const struct cgroup_request *request, uint64_t now_ns,
                        struct vital_news **news);
void cgroup_vitals_done(struct cgroup_vitals *cgroups);
