/* Brings into a recording the sleeps whose start no sample shows: stalls, and the sleeps that began before its
 * context switches were seen. For the merge thread. */
#pragma once

#include "stream/stall-watch.h"

struct intake;

/* All zeroes is empty. */
struct sleepers {
        ARRAY(struct sleeper_order) orders; /* of threads that are being read */
        uint64_t from_ns;                   /* no earlier time is to be reported */
        uint64_t listed_ns, list_due_ns;    /* when all threads were last ordered, and are next to be; or 0 */
        uint64_t list_spacing_ns;           /* the least between those two */

        struct stall_watch *watch;
        struct u64map news; /* by tid, for its next round */
};

/* The recording's sleeps have been forgotten, and can be timed again from this instant on. */
void sleepers_restart(struct intake *intake, uint64_t time_ns);
/* The same after a loss. As those may go on, it need not be at once. */
void sleepers_restart_later(struct intake *intake, uint64_t time_ns);
/* Before the recording's sleeps are forgotten. Takes what has been read, and gives up the rest. */
void sleepers_interrupt(struct intake *intake, uint64_t time_ns);
void sleepers_done(struct sleepers *sleepers);

/* The task table has taken in the record or the snapshot. */
void sleepers_side_band(struct intake *intake, struct perf_event_header *record);
void sleepers_process_found(struct intake *intake, uint32_t pid, uint64_t time_ns);
void sleepers_note_sample(struct sleepers *sleepers, const struct view *view, uint64_t time_ns);

/* Whether sleepers_advance() has anything to do. */
bool sleepers_are_due(const struct intake *intake);
void sleepers_advance(struct intake *intake, uint64_t time_ns);
/* Starts a round of the watch. */
void sleepers_tick(struct intake *intake);
/* Whether sleepers_advance() is wanted well before the next tick. */
bool sleepers_are_awaited(const struct intake *intake);
