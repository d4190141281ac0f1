#include "cgroups.h"

/* Below this many, dead cgroups are not worth a walk of the tree. */
#define CGROUPS_FEW 256U

struct cgroup *cgroup_ref(struct cgroup *cgroup)
{
        if (cgroup)
                cgroup->references++;
        return cgroup;
}

void cgroup_unref(struct cgroup *cgroup)
{
        while (cgroup && --cgroup->references == 0) {
                struct cgroup *fallback = cgroup->fallback;

                free(cgroup->path);
                free(cgroup);
                cgroup = fallback;
        }
}

static struct cgroup_entry *add(struct cgroups *cgroups, uint64_t id, uint64_t time_ns)
{
        if (cgroups->entries.count >= CGROUPS_MAX)
                return NULL;

        struct cgroup_entry *entry = u64map_ensure(&cgroups->entries, id, sizeof(*entry));
        if (entry)
                *entry = (struct cgroup_entry){ .cgroup = { .references = 1, .id = id }, .seen_ns = time_ns };
        return entry;
}

static void drop(struct cgroups *cgroups, struct cgroup_entry *entry)
{
        u64map_remove(&cgroups->entries, entry->cgroup.id);
        entry->dropped = true;
        cgroup_unref(&entry->cgroup);
}

static void ask_again_when_doubled(struct cgroups *cgroups, size_t count)
{
        cgroups->ask_at_count = MIN(2 * count, CGROUPS_MAX);
}

static int set_path(struct cgroups *cgroups, uint64_t id, const char *path, uint64_t time_ns)
{
        struct cgroup_entry *entry = u64map_get_pointer(&cgroups->entries, id);

        /* Held views keep the path that the id had before. */
        if (entry && entry->cgroup.path && !streq(entry->cgroup.path, path))
                drop(cgroups, TAKE_PTR(entry));
        if (!entry && !(entry = add(cgroups, id, time_ns)))
                return cgroups->entries.count >= CGROUPS_MAX ? -ENOSPC : -ENOMEM;

        entry->absent = false;
        entry->seen_ns = MAX(entry->seen_ns, time_ns);
        if (!entry->cgroup.path)
                entry->cgroup.path = strdup(path);
        return entry->cgroup.path ? 0 : -ENOMEM;
}

int cgroups_name(struct cgroups *cgroups, uint64_t id, const char *path, uint64_t time_ns)
{
        int r = set_path(cgroups, id, path, time_ns);

        if (r >= 0 && cgroups->entries.count >= MAX(cgroups->ask_at_count, CGROUPS_FEW)) {
                ask_again_when_doubled(cgroups, cgroups->entries.count);
                client_ask(cgroups->client, SNAPSHOT_CGROUPS, 0);
        }
        return r;
}

struct cgroup_entry *cgroups_ensure(struct cgroups *cgroups, uint64_t id, uint64_t time_ns)
{
        struct cgroup_entry *entry = u64map_get_pointer(&cgroups->entries, id);

        if (!entry && (entry = add(cgroups, id, time_ns)) && client_ask(cgroups->client, SNAPSHOT_CGROUPS, 0))
                entry->cgroup.asked_ns = time_ns;
        return entry;
}

int cgroups_apply_snapshot(struct cgroups *cgroups, const struct snapshot *snapshot)
{
        int result = 0;

        U64MAP_FOREACH(slot, &cgroups->entries) {
                struct cgroup_entry *entry = u64map_pointer(slot->value);
                uint64_t existed_ns = entry->cgroup.path ? entry->seen_ns : entry->cgroup.asked_ns;

                /* One that is younger than the snapshot may have been made behind its walk. */
                if (existed_ns <= snapshot->begin_ns) {
                        entry->absent = true;
                        entry->cgroup.asked_ns = 0;
                }
        }

        ARRAY_FOREACH(shown, &snapshot->cgroups) {
                int r = set_path(cgroups, shown->id, shown->path, snapshot->end_ns);
                if (r < 0)
                        result = r;
        }

        ask_again_when_doubled(cgroups, cgroups->entries.count);
        if (cgroups->sweep_ns == 0)
                cgroups->sweep_ns = saturating_add(snapshot->end_ns, GRACE_NS);
        return result;
}

void cgroups_expire(struct cgroups *cgroups, uint64_t time_ns)
{
        if (cgroups->sweep_ns == 0 || time_ns < cgroups->sweep_ns)
                return;

        /* One that is still sampled stays, or it would be asked and waited for over and over. */
        ARRAY(struct cgroup_entry *) gone = { 0 };
        U64MAP_FOREACH(slot, &cgroups->entries) {
                struct cgroup_entry *entry = u64map_pointer(slot->value);

                if (entry->absent && saturating_sub(time_ns, entry->seen_ns) >= GRACE_NS &&
                    array_append(&gone, entry) < 0)
                        break;
        }
        ARRAY_FOREACH(entry, &gone)
                drop(cgroups, *entry);
        array_done(&gone);

        cgroups->sweep_ns = 0;
        ask_again_when_doubled(cgroups, cgroups->entries.count);
}

void cgroups_done(struct cgroups *cgroups)
{
        U64MAP_FOREACH(slot, &cgroups->entries)
                cgroup_unref(u64map_pointer(slot->value));
        u64map_done(&cgroups->entries);
}
