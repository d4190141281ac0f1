/* The CPU use around top's window, by second, its vital signs and its spikes. */
#pragma once

#include "top/files.h"
#include "top/rows.h"

#include <perfrec/spikes.h>

/* The daemon reads the vital signs of cgroups every 5 to 60 s, as their cost allows, and writes them within 2 s. */
#define VITALS_LAG_MIN_S 7U
#define VITALS_LAG_MAX_S 62U

struct strip_second {
        uint64_t cpu_us, recorded_us;
};

/* All zeroes is empty. */
struct strip {
        struct time_span span; /* whole seconds */
        struct strip_second *seconds;
        struct spikes spikes;
        uint64_t scope_key;
        uint64_t due_ns; /* when its spikes may next be sought, on the sample clock */

        struct timeline vitals;   /* of any scope, and without cells */
        uint64_t vitals_until_ns; /* those of a later time were not all written yet */
        uint64_t vitals_due_ns;
};

/* The time that the strip should have for this window, given the time that it has. */
struct time_span strip_span_for(struct time_span old, struct time_span window, const struct top_files *files,
                                bool live);
int strip_read(struct strip *strip, struct top_files *files, const struct row *scope, struct time_span span,
               struct error *error);
/* Reads them alone anew, for the span that the strip has moved on to. */
int strip_read_vitals(struct strip *strip, struct top_files *files, struct error *error);
/* These move on by the span, which follows the strip's. A profile's time is spread evenly over it. */
int strip_append_timeline(struct strip *strip, const struct row *scope, const struct timeline *timeline,
                          struct time_span span);
int strip_append_profile(struct strip *strip, const struct row *scope, const struct profile *profile,
                         struct time_span span);
void strip_done(struct strip *strip);

/* What one of so many columns stands for. */
struct time_span strip_column_span(struct time_span drawn, size_t column, size_t n_columns);
struct strip_second strip_sum(const struct strip *strip, struct time_span span);

/* For the first spike that starts at or after a time or, going back, the last that starts before it. */
struct spike_search {
        const struct row *scope;
        uint64_t time_ns;
        bool backward;
        struct time_span first; /* is searched first, and then up to a day beyond */
};

/* Gives the time to show. The answer describes the spike, or says why there is none. */
int spike_search_run(struct spike_search search, struct top_files *files, struct time_span *ret,
                     struct error *answer);

static inline bool time_spans_meet(struct time_span a, struct time_span b)
{
        return a.since_ns < b.until_ns && b.since_ns < a.until_ns;
}
