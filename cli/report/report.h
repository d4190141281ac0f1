/* A report, and its two forms. */
#pragma once

#include "query/profiling.h"
#include "report/ranking.h"

#include <perfrec/json.h>

struct report {
        struct profiling profiling;
        struct grouping grouping;
        uint64_t limit; /* of groups, and of functions in each; 0 until it is chosen */
        bool sort_chosen, by_total, json;
};

/* The part that is about one event. */
struct report_section {
        const struct profile_event *event, *baseline; /* the second is NULL without a comparison */
        struct comparison comparison;
        struct ranking ranking;
        uint64_t n_hidden; /* functions past the limit */
};

void report_print_section(const struct report *report, const struct report_section *section);
void report_print_notes(const struct report *report);

/* The whole of it, with an empty list of events. */
json_object *report_json_new(const struct report *report);
void report_json_add_section(json_object *root, const struct report *report, const struct report_section *section);

static inline bool shows_state(enum profile_time time, enum profile_state state)
{
        return state == STATE_RUNNING ? time == PROFILE_ON_CPU || time == PROFILE_WALL
                                      : profile_time_has_sleeps(time);
}
