#include "process-cgroup.h"

/* Of a longer line of processes that were never read, the youngest are passed over. */
#define FALLBACKS_MAX 16U

const struct cgroup *cgroup_follow_fallbacks(const struct cgroup *cgroup)
{
        bool is_inherited = false;

        for (; cgroup->fallback; cgroup = cgroup->fallback)
                is_inherited |= cgroup->is_inherited;

        /* systemd moves each of its children to the cgroup of a unit. */
        return is_inherited && cgroup->path && endswith(cgroup->path, "/init.scope") ? NULL : cgroup;
}

/* One without a path yet. NULL without memory. */
static struct cgroup *cgroup_new(struct cgroup *fallback, bool is_inherited)
{
        struct cgroup *cgroup = malloc(sizeof(*cgroup));

        if (fallback && fallback->depth >= FALLBACKS_MAX)
                fallback = fallback->fallback;
        if (cgroup)
                *cgroup = (struct cgroup){ .references = 1,
                                           .fallback = cgroup_ref(fallback),
                                           .depth = fallback ? fallback->depth + 1 : 0,
                                           .is_inherited = is_inherited };
        return cgroup;
}

/* Views that are held keep the path that they have. */
static struct cgroup *ensure_unread(struct process_cgroup *own)
{
        struct cgroup *before = own->cgroup;

        if (!before || before->path) {
                own->cgroup = cgroup_new(before, false);
                cgroup_unref(before);
        }
        return own->cgroup;
}

void process_cgroup_done(struct process_cgroup *own)
{
        cgroup_unref(TAKE_PTR(own->cgroup));
}

void process_cgroup_refresh(struct process_cgroup *own, const struct task_table_client *client, uint32_t pid,
                            uint64_t time_ns, uint64_t wait_from_ns)
{
        if (time_ns < own->fresh_until_ns)
                return;

        own->fresh_until_ns = time_ns + PROCESS_CGROUP_FRESH_NS;
        if (ensure_unread(own) && client_ask(client, SNAPSHOT_PROCESS_CGROUP, pid))
                own->cgroup->asked_ns = wait_from_ns;
}

void process_cgroup_inherit(struct process_cgroup *child, const struct process_cgroup *parent)
{
        child->cgroup = cgroup_new(parent->cgroup, true);
}

int process_cgroup_apply_snapshot(struct process_cgroup *own, const struct snapshot *snapshot)
{
        if (own->cgroup)
                own->cgroup->asked_ns = 0;
        if (snapshot->cgroups.count == 0)
                return 0;

        const struct snapshot_cgroup *shown = snapshot->cgroups.items;
        struct cgroup *cgroup = ensure_unread(own);
        if (!cgroup || !(cgroup->path = strdup(shown->path)))
                return -ENOMEM;

        cgroup->id = shown->id;
        cgroup->depth = 0;
        cgroup_unref(TAKE_PTR(cgroup->fallback));
        own->fresh_until_ns = snapshot->end_ns + PROCESS_CGROUP_FRESH_NS;
        return 0;
}
