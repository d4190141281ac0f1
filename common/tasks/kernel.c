#include "kernel.h"

#include <sys/mman.h>

#define MAX_REMOVALS 16384U

static bool is_generated(const struct mapping *mapping)
{
        return mapping && (mapping->binary->kind == BINARY_BPF || mapping->binary->kind == BINARY_TRAMPOLINE);
}

static bool binary_equal(const struct binary *a, const struct binary *b)
{
        enum binary_state state = binary_state(a);

        return a->kind == b->kind && streq(a->path, b->path) && state == binary_state(b) &&
               state != BINARY_PENDING && memcmp(&a->id, &b->id, sizeof(a->id)) == 0;
}

/* What has not changed keeps its binary, so that no sink synthesizes it again. */
static struct mapping with_known_binary(const struct kernel *kernel, const struct mapping *mapping)
{
        const struct mapping *known = maps_find(kernel->space.now.maps, mapping->start);
        struct mapping result = *mapping;

        if (known && known->start == mapping->start && binary_equal(known->binary, mapping->binary))
                result.binary = known->binary;
        return result;
}

/* Keeps either the generated code or the rest. */
static void keep_only(struct kernel *kernel, bool generated)
{
        struct maps *before = maps_ref(kernel->space.now.maps);

        MAPS_FOREACH(piece, before)
                if (is_generated(piece) != generated)
                        (void)maps_remove(&kernel->space.now.maps, piece->start, piece->end);
        maps_unref(before);
}

int kernel_map(struct kernel *kernel, const struct mapping *mapping)
{
        struct mapping piece = with_known_binary(kernel, mapping);
        int r = live_space_insert(&kernel->space, &piece);

        if (r < 0) {
                live_space_done(&kernel->space);
                client_ask(kernel->client, SNAPSHOT_KERNEL, KERNEL_PID);
        }
        return r;
}

static int remove_generated(struct kernel *kernel, uint64_t start, uint64_t time_ns)
{
        if (kernel->removed_ns.count >= MAX_REMOVALS ||
            u64map_put(&kernel->removed_ns, start, MAX(time_ns, 1)) < 0) {
                u64map_done(&kernel->removed_ns);
                kernel->tracked_from_ns = time_ns;
                client_ask(kernel->client, SNAPSHOT_KERNEL, KERNEL_PID);
        }

        /* The piece's own end counts, since a snapshot can only guess at a length. */
        const struct mapping *piece = maps_find(kernel->space.now.maps, start);
        return is_generated(piece) ? maps_remove(&kernel->space.now.maps, piece->start, piece->end) : 0;
}

int kernel_apply_ksymbol(struct kernel *kernel, const struct record_ksymbol *record, uint64_t time_ns)
{
        if (record->flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER)
                return remove_generated(kernel, record->start, time_ns);

        enum binary_kind kind = record->type == PERF_RECORD_KSYMBOL_TYPE_BPF ? BINARY_BPF : BINARY_TRAMPOLINE;
        _cleanup_(binary_unrefp) struct binary *binary = binary_new(kind, record->name, time_ns);
        if (!binary)
                return -ENOMEM;

        struct mapping mapping = {
                .start = record->start,
                .end = saturating_add(record->start, record->length),
                .prot = PROT_READ | PROT_EXEC,
                .binary = binary,
        };
        return kernel_map(kernel, &mapping);
}

/* Whether records know better than the snapshot about a piece of generated code. */
static bool is_overtaken(const struct kernel *kernel, const struct mapping *shown, uint64_t begin_ns)
{
        uint64_t removed_ns = u64map_get(&kernel->removed_ns, shown->start);

        return begin_ns < kernel->tracked_from_ns || (removed_ns != 0 && removed_ns >= begin_ns) ||
               is_generated(maps_find(kernel->space.now.maps, shown->start));
}

int kernel_apply_snapshot(struct kernel *kernel, const struct snapshot *snapshot)
{
        _cleanup_(live_space_done) struct live_space shown = { 0 };

        ARRAY_FOREACH(mapping, &snapshot->mappings) {
                if (is_generated(mapping) && is_overtaken(kernel, mapping, snapshot->begin_ns))
                        continue;

                struct mapping piece = with_known_binary(kernel, mapping);
                int r = live_space_insert(&shown, &piece);
                if (r < 0)
                        return r;
        }

        u64map_done(&kernel->removed_ns);
        keep_only(kernel, true);
        return live_space_fill(&kernel->space, &shown);
}

void kernel_lose(struct kernel *kernel, uint64_t until_ns)
{
        keep_only(kernel, false);
        kernel->tracked_from_ns = until_ns;

        /* Views from before the loss go on waiting only if they lack the text. Without memory, none waits. */
        if (kernel->client->request && (kernel->space.now.maps || !kernel->space.now.backfill))
                (void)live_space_open(&kernel->space);
}

void kernel_done(struct kernel *kernel)
{
        live_space_done(&kernel->space);
        u64map_done(&kernel->removed_ns);
}
