#include "space.h"

void backfill_miss(struct backfill *backfill, uint64_t time_ns)
{
        if (!backfill->closed && backfill->deadline_ns == 0)
                backfill->deadline_ns = saturating_add(time_ns, SNAPSHOT_WAIT_NS);
}

void backfill_close(struct backfill *backfill)
{
        if (backfill) {
                backfill->closed = true;
                backfill->deadline_ns = 0;
        }
}

void backfill_unref(struct backfill *backfill)
{
        if (!backfill || --backfill->references > 0)
                return;

        maps_unref(backfill->maps);
        u64map_done_free(&backfill->names);
        free(backfill);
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
        space->now.newest_ns = parent->now.newest_ns;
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
        space->now.newest_ns = MAX(space->now.newest_ns, mapping->binary->seen_ns);
        return maps_insert(&space->now.maps, mapping);
}

int live_space_fill(struct live_space *space, struct live_space *shown)
{
        _cleanup_(live_space_done) struct live_space merged = TAKE_STRUCT(*shown);
        struct backfill *backfill = space->now.backfill;

        if (backfill) {
                /* Where a record mapped something, the snapshot says nothing of the time before that record.
                 * A failure empties the set, which leaves held views as they were. */
                maps_unref(backfill->maps);
                backfill->maps = maps_ref(merged.now.maps);
                backfill->newest_ns = merged.now.newest_ns;
                MAPS_FOREACH(piece, space->now.maps)
                        (void)maps_remove(&backfill->maps, piece->start, piece->end);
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
