/* CPU time by second and by task. Part of the library "profile". */
#pragma once

#include <perfrec/profile.h>
#include <perfrec/progress.h>
#include <perfrec/vitals.h>

/* A longer timeline, or one whose tables outgrow PROFILE_MAX_BYTES, fails with -E2BIG. */
#define TIMELINE_MAX_DAYS 400U

/* What one task used in one second. */
struct timeline_cell {
        uint32_t second; /* from the timeline's start */
        uint32_t task;
        uint32_t cpu_us;
        uint32_t samples;
};

/* All zeroes is empty. Texts are untrusted, never NULL, and belong to it; equal texts are one pointer. */
struct timeline {
        /* A whole second of the wall clock, or of the sample clock if the coverage lacks the other. The seconds
         * reach over the coverage's extent, and the coverage says how much of each was recorded. */
        uint64_t start_ns;
        uint32_t n_seconds;
        /* One for each host, pid, process name and cgroup, in that order. The tid and the origin are 0. */
        ARRAY(struct profile_task) tasks;
        ARRAY(struct timeline_cell) cells; /* by second, then by task; a task has at most one in each */
        /* If the options ask: the machines', and those of the selected cgroups and processes. They come also
         * without a sample. Counters are cut to the window, and levels begin as they stood at its start. They
         * cost a pass over all of a file that has no summary, whatever the window and the bookmark. The daemon
         * writes them up to 5 s late. In a timeline of over 6 hours, neighbours that are alike are one point. */
        struct vitals vitals;

        struct coverage coverage; /* of the window */
        uint64_t lost_samples;    /* in the window, of any task and event */
        struct strings problems;  /* a message for each damaged input */
        struct u64map texts;
};

struct timeline_options {
        bool thread_names;         /* a task for each thread's name too; otherwise that is the process's */
        bool vitals;               /* read the vital signs too */
        bool vitals_only;          /* leave out the cells of a file that is being written, if that saves time */
        bool runtime_frames;       /* as for a profile; it bears only on the selection's functions */
        const atomic_bool *cancel; /* ends the build with -ECANCELED; may be NULL */
        bool one_thread;           /* otherwise many inputs are read on all CPUs */
        struct progress *progress; /* may be NULL */
};

/* Counts what PROFILE_ON_CPU counts. It reads a file's summary where that answers the selection, and otherwise its
 * samples. The symbolizer is used only if the selection names functions. */
int timeline_build(const struct replay_part *part, const struct timeline_options *options,
                   struct symbolizer *symbolizer, struct timeline *ret, struct error *error);
void timeline_done(struct timeline *timeline);
