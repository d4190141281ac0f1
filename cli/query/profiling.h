/* What the verbs that show profiles share: from flags and operands to a profile, and to another to compare with. */
#pragma once

#include "query/comparison.h"
#include "query/query.h"

/* All zeroes is the default. */
struct profiling {
        struct query query; /* the context for query_flags */
        struct symbolizer_options symbols;
        bool inline_chosen;             /* by a flag, one way or the other */
        bool shows_no_functions;        /* so that nobody misses their names */
        struct profile_options options; /* for the verb to set */
        struct symbolizer *symbolizer;  /* from profiling_find() on */
        struct progress progress;
        struct profile profile;
        struct strings notes; /* what the answer lacks, for the verb to show */

        /* The baseline has the query's filters, with a window or files of its own. */
        struct query baseline_query;
        struct strings baseline_paths;
        bool has_baseline, normalize;
        bool single_counts; /* in folded stacks, even if every frame ends in a number */
        struct profile baseline;
};

/* For groups whose context is the struct profiling: --time; --symbols and its kin; --diff and its kin; --folded. */
extern const struct flag profiling_time_flags[], profiling_symbol_flags[], profiling_diff_flags[],
        profiling_folded_flags[];

/* Finds the inputs and makes their symbolizer. It also has the options use all CPUs, and show progress. */
int profiling_find(struct profiling *profiling, const struct cli *cli, struct error *error);
/* Fills the profile, the notes and, if there is one, the baseline. Warns of damage, and fails if the profile has no
 * sample. The baseline may have an event without one, if that was recorded. */
int profiling_build(struct profiling *profiling, struct error *error);
/* Both. */
int profiling_run(struct profiling *profiling, const struct cli *cli, struct error *error);
void profiling_done(struct profiling *profiling);

/* For a verb that shows one event: the first, with a note on the others. The baseline's index is that of the same
 * name, and may be NULL. Fails if the baseline lacks the event. */
int profiling_choose_event(const struct profiling *profiling, uint32_t *ret, uint32_t *ret_baseline,
                           struct error *error);
/* The baseline's event of the same name as this one of the profile's. */
int profiling_match_event(const struct profiling *profiling, uint32_t event, uint32_t *ret_baseline,
                          struct error *error);
struct comparison profiling_compare(const struct profiling *profiling, uint32_t event, uint32_t baseline_event);
/* -EINVAL if writing there would replace an input or a part of a recording. */
int profiling_check_target(const struct profiling *profiling, const char *target, struct error *error);
/* What a verb returns after its output: EXIT_FAILURE if an input was damaged. */
int profiling_exit_status(const struct profiling *profiling);
