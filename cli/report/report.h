/* A report, and its two forms. */
#pragma once

#include "query/profiling.h"
#include "report/ranking.h"

#include <perfrec/json.h>

struct report {
        struct profiling profiling;
        struct grouping grouping;
        struct strings callers_of; /* patterns */
        uint64_t limit;            /* of groups, and of functions in each; 0 until it is chosen */
        bool unlimited;            /* by the flag, and not by default */
        bool sort_chosen, by_total, json, tree, lines, no_functions;
        bool no_inline;   /* although the profiles may have inlined frames, for their lines */
        size_t n_columns; /* of the terminal, or SIZE_MAX */
};

/* The part that is about one event. */
struct report_section {
        const struct profile_event *event, *baseline; /* the second is NULL without a comparison */
        struct comparison comparison;
        struct comparison rates; /* in shares if there are no times */
        bool by_total;
        struct ranking ranking;
        uint64_t n_hidden; /* functions past the limit or, where there is no list of those, groups */
};

/* For a flag whose context is the struct report. */
int report_take_limit(void *context, const struct flag *flag, const char *value, struct error *error);

/* Fails if no stack has a function whose callers are asked for. Notes which code has no lines. */
int report_check_profiles(struct report *report, struct error *error);

/* How the values of a comparison are printed, so that small rates and large ones keep their digits. */
struct notation {
        double factor;
        int n_decimals;
        const char *multiple;
};

struct notation report_notation(const struct report_section *section);

#define FIGURE_TEXT_BYTES 32
char *format_ratio(struct change change, char text[static FIGURE_TEXT_BYTES]);
#define FORMAT_RATIO(change) format_ratio(change, (char[FIGURE_TEXT_BYTES]){ 0 })
/* In about six columns. */
char *format_rate(double rate, enum measure measure, char text[static FIGURE_TEXT_BYTES]);
#define FORMAT_RATE(rate, measure) format_rate(rate, measure, (char[FIGURE_TEXT_BYTES]){ 0 })

void report_print_heading(const struct report *report, const struct report_section *section);
void report_print_table(const struct report *report, const struct report_section *section);
void report_print_notes(const struct report *report);
/* The same above the table. */
void report_print_leading_notes(const struct report *report);

/* The whole of it, with an empty list of events. */
json_object *report_json_new(const struct report *report);
void report_json_add_section(json_object *root, const struct report *report, const struct report_section *section);
void report_json_set_change(json_object *parent, const char *key, struct change change);
void report_json_set_name(json_object *object, const char *key, const char *name); /* null if it is empty */

static inline bool report_has_tree(const struct report *report)
{
        return report->tree || report->callers_of.count > 0;
}

static inline const char *group_or_none(const char *name)
{
        return *name ? name : "(none)";
}

static inline bool section_has_rates(const struct report_section *section)
{
        return section->rates.measure != MEASURE_PERCENT;
}

/* A period in CPUs, threads or events a second. The rank is NULL for the whole event. */
static inline double section_rate(const struct report_section *section, const struct rank *rank, enum side side,
                                  uint64_t period)
{
        return (double)period / (rank ? rank_comparison(rank, &section->rates) : section->rates).divisor[side];
}

static inline bool shows_state(enum profile_time time, enum profile_state state)
{
        return state == STATE_RUNNING ? time == PROFILE_ON_CPU || time == PROFILE_WALL
                                      : profile_time_has_sleeps(time);
}

static inline double ns_to_seconds(uint64_t ns)
{
        return (double)ns / (double)NS_PER_S;
}
