/* Turns the ordered stream into the items of one recording, and decides where its files are cut. */
#pragma once

#include "stream/plan.h"
#include "stream/recorder.h"
#include "stream/sleepers.h"
#include "stream/sleeps.h"
#include "stream/wait-queue.h"
#include <perfrec/tasks.h>

struct intake {
        uint32_t recording;
        struct recorder *recorder;
        struct task_table *tasks;
        struct wait_queue wait_queue;
        uint64_t flush_due_ns; /* when what was held back at the last flush must be written; else TIME_NEVER */
        const struct clock_pair *clock;
        const struct idle_ranges *idle_ranges;
        struct plan *plan;     /* NULL once it has ended */
        uint64_t replanned_ns; /* when the plan took the place of another, or 0 */
        uint64_t file_start_ns, cut_ns;
        struct sleeps sleeps;
        struct sleepers sleepers;
        struct u64map interrupt_ns;      /* by CPU, its last sample of an interrupt on the idle task */
        struct u64map idle_throttles;    /* by CPU and event, where a THROTTLE was left out */
        struct item samples[VIEW_SLOTS]; /* by CPU, the last one; its event and its view often serve the next */
};

/* Takes the plan, which holds from this instant. */
void intake_set_plan(struct intake *intake, struct plan *plan, uint64_t time_ns);
void intake_cut(struct intake *intake, uint64_t time_ns);
/* The same, however far behind the disk is. */
void intake_force_cut(struct intake *intake, uint64_t time_ns);
void intake_flush(struct intake *intake, uint64_t time_ns);
void intake_end(struct intake *intake, uint64_t time_ns);

/* A record of the recording's own ring, with the time that it is to have. */
void intake_sample(struct intake *intake, struct perf_event_header *record, uint64_t time_ns);
/* The kernel throttles an event that takes too many samples between two ticks, until the next one. A CPU that runs
 * only its idle task may have no tick for many seconds, so there it happens at any rate, and the manager has to end
 * it. Where the CPU was idling, nothing is missed and the record is left out. Returns whether it was passed on. */
bool intake_throttle(struct intake *intake, struct perf_event_header *record);
void intake_count(struct intake *intake, uint32_t cpu, enum account account, uint64_t count, uint64_t time_ns);

/* These matter to --off-cpu and to stalls. */
struct sleep_listener intake_sleep_listener(struct intake *intake);
void intake_switch(struct intake *intake, struct perf_event_header *record);
void intake_set_paused(struct intake *intake, bool paused, uint64_t time_ns);
/* Switch records may be missing between the two times. */
void intake_lose_switches(struct intake *intake, uint64_t time_ns, uint64_t until_ns);
/* Whether the next function has anything to do. */
bool intake_has_sleeps(const struct intake *intake);
void intake_advance_sleeps(struct intake *intake, uint64_t time_ns);

/* These three matter to --side-band all and to sleepers. The task table has already taken in the record or the
 * snapshot. */
void intake_side_band(struct intake *intake, struct perf_event_header *record);
void intake_witness(struct intake *intake, struct perf_event_header *record);
void intake_process_found(struct intake *intake, uint32_t pid, uint64_t time_ns);
