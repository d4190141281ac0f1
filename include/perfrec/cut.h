/* Makes one self-contained file of the selected samples of others. Any number of threads may cut at once. */
#pragma once

#include <perfrec/description.h>
#include <perfrec/progress.h>
#include <perfrec/replay.h>
#include <stdatomic.h>

enum cut_side_band {
        CUT_SIDE_BAND_AUTO, /* all, if there is a sched: tracepoint */
        CUT_SIDE_BAND_NEEDED,
        CUT_SIDE_BAND_ALL,
};

/* Has the last word on each selected sample: 1 or 0, or -ENOMEM. */
struct cut_filter {
        int (*keeps)(void *context, const struct replay_source *source, const struct reader_record *record,
                     const struct view *view);
        void *context;
};

struct cut {
        /* All inputs are of one boot: see inputs_count_boot(). A part may have none. */
        const struct replay_part *parts;
        size_t n_parts;
        int32_t compression_level;
        enum cut_side_band side_band;
        bool all_cgroups;            /* keeps the cgroup field in the samples of an uncompressed file */
        const struct strings *facts; /* KEY=VALUE, besides those of the inputs; may be NULL */
        const atomic_bool *cancel;   /* ends the cut with -ECANCELED; may be NULL */
        /* After each write. A negative errno, which leaves the error alone, ends the cut. May be NULL. */
        int (*grown)(void *context, uint64_t file_bytes);
        void *context;
        struct cut_filter filter;  /* may be empty */
        struct progress *progress; /* may be NULL */
};

struct cut_result {
        uint64_t n_samples, n_lost, file_bytes;
        uint64_t n_stalls;       /* which are not among the samples */
        uint64_t n_refused;      /* by the filter */
        bool has_vitals;         /* of a selected cgroup or process, or of anything if none is selected */
        struct clock_pair start; /* wall_ns is 0 if unknown */
        uint64_t end_ns, end_wall_ns;
        uint32_t n_clock_steps;  /* of the wall clock, which only our own readers follow */
        struct strings problems; /* a message for each damaged input */
};

/* The descriptor is empty and seekable, and stays the caller's. -ENODATA if no input is left, or none has a
 * selected event. After any failure the file is to be discarded. */
int cut_write(const struct cut *cut, int fd, struct cut_result *ret, struct error *error);
void cut_result_done(struct cut_result *result);
