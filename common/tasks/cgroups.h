/* The paths of cgroups. No record tells of a removal, so snapshots do. */
#pragma once

#include "client.h"

#define CGROUPS_MAX 131072U

struct cgroup_entry {
        struct cgroup cgroup; /* first: the last reference to it frees the entry */
        uint64_t seen_ns;     /* when a record, a sample or a snapshot last showed it */
        bool absent;          /* from the last snapshot */
        bool dropped;         /* from the table */
};

struct cgroups {
        const struct task_table_client *client;
        struct u64map entries;
        size_t ask_at_count; /* 0 at first */
        uint64_t sweep_ns;   /* when to drop the absent ones; 0 if there are none */
};

/* Both take NULL. */
struct cgroup *cgroup_ref(struct cgroup *cgroup);
void cgroup_unref(struct cgroup *cgroup);

int cgroups_name(struct cgroups *cgroups, uint64_t id, const char *path, uint64_t time_ns);
/* Asks for the path of one that is new. NULL without room. */
struct cgroup_entry *cgroups_ensure(struct cgroups *cgroups, uint64_t id, uint64_t time_ns);
int cgroups_apply_snapshot(struct cgroups *cgroups, const struct snapshot *snapshot);
void cgroups_expire(struct cgroups *cgroups, uint64_t time_ns);
void cgroups_done(struct cgroups *cgroups);
