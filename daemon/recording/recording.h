/* A recording, as the manager's thread sees it. */
#pragma once

#include "memory/tracker.h"
#include "recording/loss-log.h"
#include "recording/setup.h"
#include "stream/recorder.h"

/* How long a stalled disk may hold up the end. */
#define CLOSE_PATIENCE_NS (10 * NS_PER_S)

struct recording {
        struct host *host;
        char *name;
        char *folder; /* in the store; the name, unless it is a capture */
        uint32_t number;
        bool is_capture;
        struct share *share;
        struct output *output;
        struct recorder *recorder;
        struct memory_tracker *memory; /* of a capture of memory, or NULL */

        struct setup *setup; /* in use; NULL before the first commit */
        struct setup *prepared;
        char *vitals_cgroup; /* the plan's cgroup as samples have it, or NULL */
        uint64_t end_ns;     /* when it is meant to end, or TIME_NEVER */
        uint64_t plan_ns;    /* from when the setup in use counts */
        uint64_t vitals_since_ns;
        uint64_t stop_ns; /* when it was told to end, until the stream knows; else 0 */
        uint64_t symbols_wait_ns;
        uint64_t close_deadline_ns; /* 0 until only the writer is left */
        uint32_t halvings;          /* of its rates, as the CPU budget asks; it follows at the next tick */
        bool paused;                /* its events are off, and all else goes on */
        bool ending, needs_reopening;
        bool has_overrun;     /* copies of the stacks of sleeps have cost too much */
        uint64_t n_missed;    /* samples that rings and queues had no room for, up to the last tick */
        uint64_t forgiven_ns; /* when those will no longer count towards an overrun */

        uint64_t n_weighed_samples, weighed_ns; /* what the CPU budget has seen of it, and when */

        struct writing {
                uint64_t window_start_ns, window_start_samples;
                double samples_per_s; /* in the last whole window */
                uint64_t ticket, ticket_ns;
                bool stalled;
        } writing;
        uint64_t flush_posted_ns, flush_due_ns;
        struct rate_limit failure_log_limit;
        struct loss_log loss_log;
};

/* Creates its folder and starts its writer. The number is never used again. */
int recording_new(struct host *host, uint32_t number, const char *name, const char *folder, struct recording **ret,
                  struct error *error);
/* Only before the first commit, once it has finished, or after the merge has stopped. */
void recording_free(struct recording *recording);
DEFINE_CLEANUP(struct recording *, recording_free)

/* A change has two steps, so that a reload can change every recording or none. Preparing disturbs nothing. */
int recording_prepare(struct recording *recording, const struct recording_config *config, struct error *error);
int recording_commit(struct recording *recording, struct error *error);
void recording_abandon(struct recording *recording);

bool recording_takes_vitals(const struct recording *recording);
/* See monitor_catch_up(). */
bool recording_catch_up_vitals(const struct recording *recording, uint64_t until_ns);
bool recording_is_running(const struct recording *recording);
/* Half is for records on their way to the merge, and half for those on their way to the disk. */
void recording_set_queue_limit(struct recording *recording, size_t limit_bytes);
struct recorder_totals recording_totals(const struct recording *recording);
void recording_rotate(struct recording *recording);
int recording_set_paused(struct recording *recording, bool paused, struct error *error);
/* Hurries all up to this past instant to the disk, and says whether the writer is done with it. Until it is, to be
 * called again when the host's eventfd is written, at flush_due_ns, and at each tick. */
bool recording_flush(struct recording *recording, uint64_t until_ns);
/* The events of the other CPUs are dead. */
void recording_follow_hotplug(struct recording *recording, const struct cpuset *unaffected);
/* To be called when the stream has news, and at each tick. See intake_throttle(). */
void recording_unthrottle(const struct recording *recording);
/* How often threads sleep is up to them. So when that costs samples or too much CPU, their stacks are no longer
 * copied, unless the user has asked for it. It follows at the next tick. */
void recording_stop_unwinding_sleeps(struct recording *recording);
/* Opens its events anew if its cgroup, its CPUs, its budget or its notes have changed. */
void recording_follow(struct recording *recording, uint64_t now_ns);
/* To be called each tick: does the above, and reports losses. */
void recording_watch(struct recording *recording, uint64_t now_ns);

/* Stops its events. Its last file ends, and a capture stops, once the vital signs have been read. */
int recording_end(struct recording *recording);
/* Ends the writer once the stream has carried the last samples. True when that has finished and their binaries are
 * stored, or either is overdue. */
bool recording_wind_down(struct recording *recording, uint64_t now_ns);
/* Once it has finished: gives the final figures, and returns the error that cost the last file its end, if any. */
int recording_close(struct recording *recording, struct recorder_totals *ret);
