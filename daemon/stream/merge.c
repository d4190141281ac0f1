/* A tournament of losers. Each entry packs a time and a lane into one number, so a match has no branch. */
#include "stream/merge.h"
#include <perfrec/clock.h>

#define LANE_BITS 22
#define LANE_MASK ((UINT64_C(1) << LANE_BITS) - 1)
#define WINDOW_NS (UINT64_C(1) << (63 - LANE_BITS))
#define EXHAUSTED UINT64_MAX
/* Records that are no later than this still come out in their own order. */
#define LOOK_BACK_NS NS_PER_MINUTE

/* Records are picked so many at a time and only then shown, so that their cache misses overlap. */
#define PICKS_MAX 64U

struct window {
        uint64_t from_ns, until_ns;
};

static inline void lane_move_to(struct lane *lane, uint8_t *record)
{
        lane->record = record;
        lane->record_end = record + ((struct perf_event_header *)record)->size;
        /* With many lanes, the hardware loses track of where each is. */
        __builtin_prefetch(record + 256);
        __builtin_prefetch(record + 256 + 64);
}

static void lane_enter(struct lane *lane, struct batch *batch)
{
        lane->batch_end = batch->data + batch->size;
        lane_move_to(lane, batch->data);
}

static void lane_next_batch(struct lane *lane)
{
        lane->ring->first = batch_free(lane->ring->first);
        lane->record = NULL;
        if (lane->ring->first)
                lane_enter(lane, lane->ring->first);
}

int merge_add(struct merge *merge, struct batch *batch)
{
        struct ring *ring = batch->ring;

        if (!ring->first) {
                while (merge->tournament.count < 2 * (merge->lanes.count + 1))
                        if (!array_push(&merge->tournament))
                                return -ENOMEM;
                struct lane *lane = array_push(&merge->lanes);
                if (!lane)
                        return -ENOMEM;
                lane->ring = ring_ref(ring);
                lane_enter(lane, batch);
        }

        batch->next = NULL;
        *(ring->first ? &ring->last->next : &ring->first) = batch;
        ring->last = batch;
        return 0;
}

static inline uint64_t lane_entry(const struct lane *lane, size_t index, struct window window)
{
        uint64_t time_ns = lane->record ? batch_record_time_ns((void *)lane->record) : TIME_NEVER;
        return time_ns > window.until_ns ? EXHAUSTED : saturating_sub(time_ns, window.from_ns) << LANE_BITS | index;
}

/* Node i plays off nodes 2i and 2i+1, and the lanes are the nodes from their count on. Returns the winner. */
static uint64_t seed_tournament(struct merge *merge, struct window window)
{
        uint64_t *nodes = merge->tournament.items;
        size_t n_lanes = merge->lanes.count;

        for (size_t lane = 0; lane < n_lanes; lane++)
                nodes[n_lanes + lane] = lane_entry(&merge->lanes.items[lane], lane, window);
        for (size_t i = n_lanes - 1; i > 0; i--)
                nodes[i] = MIN(nodes[2 * i], nodes[2 * i + 1]);

        uint64_t winner = nodes[1];
        for (size_t i = 1; i < n_lanes; i++)
                nodes[i] = MAX(nodes[2 * i], nodes[2 * i + 1]);
        return winner;
}

/* The last winner's lane has moved on. Returns the next winner. */
static inline uint64_t replay_tournament(struct merge *merge, size_t index, struct window window)
{
        uint64_t *losers = merge->tournament.items;
        uint64_t winner = lane_entry(&merge->lanes.items[index], index, window);

        for (size_t i = (merge->lanes.count + index) / 2; i > 0; i /= 2) {
                uint64_t rival = losers[i];
                losers[i] = MAX(rival, winner);
                winner = MIN(rival, winner);
        }
        return winner;
}

static void run_window(struct merge *merge, struct window window, merge_visitor *visit, void *context)
{
        struct pick picks[PICKS_MAX];
        size_t n_picks = 0;

        for (uint64_t winner = seed_tournament(merge, window); winner != EXHAUSTED;) {
                struct lane *lane = &merge->lanes.items[winner & LANE_MASK];
                bool ends_batch = lane->record_end == lane->batch_end;

                __builtin_prefetch(lane->record_end - 1);
                picks[n_picks++] = (struct pick){ lane->ring, (void *)lane->record };
                if (n_picks == PICKS_MAX || ends_batch)
                        visit(context, picks, TAKE_STRUCT(n_picks));

                if (ends_batch)
                        lane_next_batch(lane);
                else
                        lane_move_to(lane, lane->record_end);
                winner = replay_tournament(merge, winner & LANE_MASK, window);
        }
        visit(context, picks, n_picks);
}

static void drop_empty_lanes(struct merge *merge)
{
        size_t n_kept = 0;

        ARRAY_FOREACH(lane, &merge->lanes) {
                if (lane->record)
                        merge->lanes.items[n_kept++] = *lane;
                else
                        ring_unref(lane->ring);
        }
        merge->lanes.count = n_kept;
}

void merge_run(struct merge *merge, uint64_t until_ns, merge_visitor *visit, void *context)
{
        for (uint64_t from_ns = saturating_sub(merge->reached_ns, LOOK_BACK_NS); merge->lanes.count > 0;
             from_ns += WINDOW_NS) {
                struct window window = { from_ns, MIN(until_ns, from_ns + WINDOW_NS) };
                run_window(merge, window, visit, context);
                drop_empty_lanes(merge);
                if (window.until_ns == until_ns)
                        break;
        }
        merge->reached_ns = until_ns;
}

void merge_done(struct merge *merge)
{
        ARRAY_FOREACH(lane, &merge->lanes)
                while (lane->record)
                        lane_next_batch(lane);
        drop_empty_lanes(merge);
        array_done(&merge->lanes);
        array_done(&merge->tournament);
}
