#include <perfrec/snapshot.h>

struct snapshot *snapshot_new(enum snapshot_kind kind, uint64_t begin_ns)
{
        struct snapshot *snapshot = malloc(sizeof(*snapshot));

        if (snapshot)
                *snapshot = (struct snapshot){ .kind = kind, .begin_ns = begin_ns, .end_ns = begin_ns };
        return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
        if (!snapshot)
                return;

        ARRAY_FOREACH(mapping, &snapshot->mappings)
                binary_unref(mapping->binary);
        ARRAY_FOREACH(cgroup, &snapshot->cgroups)
                free(cgroup->path);
        array_done(&snapshot->threads);
        array_done(&snapshot->mappings);
        array_done(&snapshot->cgroups);
        array_done(&snapshot->idle_ranges);
        free(snapshot);
}
