/* A recording's configuration, worked out against this machine as it is now: events open, but not yet in use. */
#pragma once

#include "config/config.h"
#include "recording/host.h"

struct setup {
        struct recording_config config;
        struct event_list events;
        struct strings notes; /* where what is recorded differs from what was asked */
        char *cgroup_path;    /* relative to the root */
        uint64_t cgroup_id;   /* 0 without one, and while it does not exist */
        size_t ring_bytes, wanted_ring_bytes;
        bool all_side_band;
        uint64_t highest_wanted_hz; /* before the CPU budget; 0 if no event is sampled by frequency */
        uint32_t halvings;
        bool is_slowed;
        bool paused;          /* as its description says */
        bool notes_are_stale; /* an event has begun or ceased to be multiplexed, or stalls to be missed */
        bool finds_stalls, misses_stalls;
        struct sleeper_scope *sleepers; /* NULL unless it finds stalls or times sleeps */
        struct description *description;
        struct event_set *event_set;
};

/* What stays with a recording from one setup to the next. */
struct setup_context {
        const struct host *host;
        uint32_t recording;
        struct share *share;
        const struct setup *predecessor; /* may be NULL */
        uint32_t halvings;               /* of the rates */
        bool paused;
        bool has_overrun; /* copies of the stacks of sleeps have cost too much */
        bool is_capture;
};

/* Shares with the predecessor what has not changed, and leaves that running. */
int setup_new(const struct recording_config *config, const struct setup_context *context, struct setup **ret,
              struct error *error);
void setup_free(struct setup *setup);
DEFINE_CLEANUP(struct setup *, setup_free)

static inline bool setup_times_sleeps(const struct setup *setup)
{
        return setup->config.request.off_cpu_threshold_ns > 0;
}

/* Those that it selects, also while its cgroup does not exist. */
struct cpuset setup_sampled_cpus(const struct setup *setup, const struct host *host);

/* Looks at how its events have run since the last time. A successor has the notes that follow from it. */
void setup_watch_multiplexing(struct setup *setup, uint64_t now_ns);

/* NULL without memory. */
struct plan *setup_make_plan(const struct setup *setup, const struct host *host);
/* Puts the BPF program on its events or takes it off, as the runtimes need. A failure shows in their health. */
void setup_attach_bpf(struct setup *setup, const struct host *host);
