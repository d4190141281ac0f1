/* A tournament of losers. Each entry packs a time and a lane into one number, so a match has no branch. */
#include "stream/merge.h"
#include <perfrec/clock.h>

#define LANE_BITS 22
#define LANE_MASK ((UINT64_C(1) << LANE_BITS) - 1)
#define WINDOW_NS (UINT64_C(1) << (63 - LANE_BITS))
#define EXHAUSTED UINT64_MAX
/* Records that are no later than this still come out in their own order. */
#define LOOK_BACK_NS NS_PER_MINUTE

struct window {
        uint64_t from_ns, until_ns;
};

int merge_add(struct merge *merge, struct batch *batch)
{
        struct tap *tap = batch->tap;

        if (!tap->first) {
                while (merge->tournament.count < 2 * (merge->lanes.count + 1))
                        if (!array_push(&merge->tournament))
                                return -ENOMEM;
                if (array_append(&merge->lanes, tap) < 0)
                        return -ENOMEM;
                tap_ref(tap);
        }

        batch->next = NULL;
        *(tap->first ? &tap->last->next : &tap->first) = batch;
        tap->last = batch;
        return 0;
}

static inline struct perf_event_header *lane_record(const struct tap *tap)
{
        return (struct perf_event_header *)(tap->first->data + tap->offset);
}

static inline uint64_t lane_entry(const struct tap *tap, size_t lane, struct window window)
{
        uint64_t time_ns = tap->first ? batch_record_time_ns(lane_record(tap)) : TIME_NEVER;
        return time_ns > window.until_ns ? EXHAUSTED : saturating_sub(time_ns, window.from_ns) << LANE_BITS | lane;
}

static inline void lane_advance(struct tap *tap, size_t n_bytes)
{
        tap->offset += n_bytes;
        if (tap->offset < tap->first->size) {
                /* With many lanes, the hardware loses track of where each is. */
                __builtin_prefetch(tap->first->data + tap->offset + 512);
                __builtin_prefetch(tap->first->data + tap->offset + 576);
                return;
        }
        tap->first = batch_free(tap->first);
        tap->offset = 0;
}

/* Node i plays off nodes 2i and 2i+1, and the lanes are the nodes from their count on. Returns the winner. */
static uint64_t seed_tournament(struct merge *merge, struct window window)
{
        uint64_t *nodes = merge->tournament.items;
        size_t n_lanes = merge->lanes.count;

        for (size_t lane = 0; lane < n_lanes; lane++)
                nodes[n_lanes + lane] = lane_entry(merge->lanes.items[lane], lane, window);
        for (size_t i = n_lanes - 1; i > 0; i--)
                nodes[i] = MIN(nodes[2 * i], nodes[2 * i + 1]);

        uint64_t winner = nodes[1];
        for (size_t i = 1; i < n_lanes; i++)
                nodes[i] = MAX(nodes[2 * i], nodes[2 * i + 1]);
        return winner;
}

static void run_window(struct merge *merge, struct window window, merge_visitor *visit, void *context)
{
        uint64_t *losers = merge->tournament.items;
        size_t n_lanes = merge->lanes.count;

        for (uint64_t winner = seed_tournament(merge, window); winner != EXHAUSTED;) {
                size_t lane = winner & LANE_MASK;
                struct tap *tap = merge->lanes.items[lane];
                struct perf_event_header *record = lane_record(tap);
                size_t n_bytes = record->size;

                visit(context, tap, record);
                lane_advance(tap, n_bytes);

                winner = lane_entry(tap, lane, window);
                for (size_t i = (n_lanes + lane) / 2; i > 0; i /= 2) {
                        uint64_t rival = losers[i];
                        losers[i] = MAX(rival, winner);
                        winner = MIN(rival, winner);
                }
        }
}

static void drop_empty_lanes(struct merge *merge)
{
        size_t n_kept = 0;

        ARRAY_FOREACH(tap, &merge->lanes) {
                if ((*tap)->first)
                        merge->lanes.items[n_kept++] = *tap;
                else
                        tap_unref(*tap);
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
        ARRAY_FOREACH(tap, &merge->lanes)
                while ((*tap)->first)
                        (*tap)->first = batch_free((*tap)->first);
        drop_empty_lanes(merge);
        array_done(&merge->lanes);
        array_done(&merge->tournament);
}
