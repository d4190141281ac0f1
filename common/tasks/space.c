#include "space.h"

void backfill_miss(struct backfill *backfill, uint64_t time_ns)
{
        if (!backfill->closed && backfill->deadline_ns == 0)
                backfill->deadline_ns = saturating_add(time_ns, SNAPSHOT_WAIT_NS);
}

static void stop_waiting(struct backfill *backfill)
{
        backfill->closed = true;
        backfill->deadline_ns = 0;
}

static void backfill_free(struct backfill *backfill)
{
        maps_unref(backfill->maps);
        u64map_done_free(&backfill->names);
        free(backfill);
}

static void leave_ancestor(struct backfill *child)
{
        struct backfill *ancestor = TAKE_PTR(child->ancestor);

        if (child->is_heir)
                LIST_REMOVE(child, coheirs);
        child->is_heir = false;
        if (ancestor && --ancestor->references == 0)
                backfill_free(ancestor);
}

/* What the ancestor has mapped since the fork is not in its backfill, so all that is there was the heir's too. */
static void bequeath(const struct backfill *ancestor, struct backfill *heir)
{
        const char *name = u64map_get_pointer(&ancestor->names, heir->creator_serial);
        char *kept = name ? u64map_ensure(&heir->names, heir->leader_serial, COMM_BYTES) : NULL;

        if (kept) {
                memcpy(kept, name, COMM_BYTES);
                memcpy(heir->leader_name, name, COMM_BYTES);
        }
        heir->maps = maps_ref(ancestor->maps);
        heir->filled = true;
}

static void stop_waiting_for_ancestor(struct backfill *child)
{
        if (child->ancestor && child->ancestor->filled)
                bequeath(child->ancestor, child);
        leave_ancestor(child);
        stop_waiting(child);
}

void backfill_inherit(struct backfill *child, uint64_t child_serial, struct backfill *parent,
                      uint64_t creator_serial)
{
        if (parent->ancestor && parent->ancestor->closed && !parent->ancestor->filled)
                leave_ancestor(parent);

        child->leader_serial = child_serial;
        child->creator_serial = parent->ancestor ? parent->creator_serial : creator_serial;
        child->ancestor = parent->ancestor ?: parent;
        child->ancestor->references++;
}

void backfill_close(struct backfill *backfill)
{
        if (!backfill || backfill->is_heir)
                return;
        if (backfill->ancestor && !backfill->ancestor->closed) {
                backfill->is_heir = true;
                LIST_INSERT_HEAD(&backfill->ancestor->heirs, backfill, coheirs);
                return;
        }

        stop_waiting_for_ancestor(backfill);
        /* The caller's reference outlasts those of the heirs. */
        for (struct backfill *heir = LIST_FIRST(&backfill->heirs), *next; heir; heir = next) {
                next = LIST_NEXT(heir, coheirs);
                stop_waiting_for_ancestor(heir);
        }
}

void backfill_unref(struct backfill *backfill)
{
        if (!backfill || --backfill->references > 0)
                return;

        leave_ancestor(backfill);
        backfill_free(backfill);
}

static void drop_backfill(struct live_space *space)
{
        backfill_close(space->now.backfill);
        backfill_unref(TAKE_PTR(space->now.backfill));
}

int live_space_open(struct live_space *space)
{
        drop_backfill(space);
        space->now.backfill = calloc(1, sizeof(*space->now.backfill));
        if (!space->now.backfill)
                return -ENOMEM;

        space->now.backfill->references = 1;
        return 0;
}

void live_space_inherit(struct live_space *space, const struct live_space *parent)
{
        space->now.maps = maps_ref(parent->now.maps);
        space->most_mappings = parent->most_mappings;
}

int live_space_insert(struct live_space *space, const struct mapping *mapping)
{
        /* Counting only when the estimate is at twice the limit spreads its cost over as many insertions. */
        if (space->most_mappings >= 2 * SPACE_MAX_MAPPINGS) {
                uint32_t count = 0;

                MAPS_FOREACH(piece, space->now.maps)
                        count++;
                if (count > SPACE_MAX_MAPPINGS)
                        return -ENOSPC;
                space->most_mappings = count;
        }

        const struct mapping *around = maps_find(space->now.maps, mapping->start);
        bool splits = around && around->start < mapping->start && around->end > mapping->end;

        space->most_mappings += splits ? 2 : 1;
        return maps_insert(&space->now.maps, mapping);
}

int live_space_fill(struct live_space *space, struct live_space *shown)
{
        _cleanup_(live_space_done) struct live_space merged = TAKE_STRUCT(*shown);
        struct backfill *backfill = space->now.backfill;

        if (backfill && !backfill->filled) {
                /* Where a record mapped something, the snapshot says nothing of the time before that record.
                 * A failure empties the set, which leaves held views as they were. */
                backfill->maps = maps_ref(merged.now.maps);
                MAPS_FOREACH(piece, space->now.maps)
                        (void)maps_remove(&backfill->maps, piece->start, piece->end);
                backfill->filled = true;
                leave_ancestor(backfill);
                backfill_close(backfill);
        }

        MAPS_FOREACH(piece, space->now.maps) {
                int r = live_space_insert(&merged, piece);
                if (r < 0)
                        return r;
        }
        live_space_done(space);
        *space = TAKE_STRUCT(merged);
        return 0;
}

void live_space_done(struct live_space *space)
{
        drop_backfill(space);
        maps_unref(space->now.maps);
        *space = (struct live_space){ 0 };
}
