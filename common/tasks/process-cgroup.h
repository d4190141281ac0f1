/* The cgroup of a process, where samples do not carry it. No record tells of a move to another cgroup, so a process
 * is read from /proc after an exec, and again when it is sampled or forks. One that is gone by then stays in the
 * cgroup that it was last seen in, or else in its parent's. */
#pragma once

#include "cgroups.h"

/* How long a reading holds. */
#define PROCESS_CGROUP_FRESH_NS NS_PER_S

/* All zeroes is unknown. */
struct process_cgroup {
        struct cgroup *cgroup;
        uint64_t fresh_until_ns;
};

void process_cgroup_done(struct process_cgroup *own);
/* Asks, unless the last reading still holds. Views wait for the answer, counting from the second time. */
void process_cgroup_refresh(struct process_cgroup *own, const struct task_table_client *client, uint32_t pid,
                            uint64_t time_ns, uint64_t wait_from_ns);
/* The child's is unknown before. */
void process_cgroup_inherit(struct process_cgroup *child, const struct process_cgroup *parent);
int process_cgroup_apply_snapshot(struct process_cgroup *own, const struct snapshot *snapshot);
