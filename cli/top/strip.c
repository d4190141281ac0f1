#include "top/strip.h"

#include "top/signs.h"

#define STRIP_MIN_NS (5 * NS_PER_MINUTE)
#define STRIP_WINDOWS 30U
#define STEP_SHOWN_NS NS_PER_MINUTE
/* Seeking spikes reads the open file anew. It gets one part in so many of a CPU. */
#define SEARCH_PARTS 2000U
#define SEARCH_INTERVAL_MIN_NS (10 * NS_PER_S)
/* The same for the vital signs, which are cheaper. */
#define VITALS_PARTS 500U

static size_t count_seconds(struct time_span span)
{
        return (span.until_ns - span.since_ns) / NS_PER_S;
}

struct time_span strip_span_for(struct time_span old, struct time_span window, const struct top_files *files,
                                bool live)
{
        uint64_t width_ns = window.until_ns - window.since_ns;
        uint64_t length_ns =
                MAX(MAX(STRIP_MIN_NS, width_ns), MIN(width_ns, NS_PER_DAY / STRIP_WINDOWS) * STRIP_WINDOWS);
        uint64_t first_ns = files->in_folders ? 0 : MIN(files->extent.since_ns, window.since_ns);
        uint64_t last_ns = live ? window.until_ns : MAX(files->extent.until_ns, window.until_ns);

        first_ns -= first_ns % NS_PER_S;
        last_ns = ALIGN_TO(last_ns, NS_PER_S);
        length_ns = MIN(ALIGN_TO(length_ns, NS_PER_S) + (window.since_ns % NS_PER_S ? NS_PER_S : 0),
                        last_ns - first_ns);
        if (!live && old.until_ns - old.since_ns == length_ns && old.since_ns <= window.since_ns &&
            old.until_ns >= window.until_ns)
                return old;

        uint64_t until_ns = ALIGN_TO(window.until_ns + (length_ns - width_ns) / 2 / NS_PER_S * NS_PER_S, NS_PER_S);
        until_ns = MAX(MIN(until_ns, last_ns), first_ns + length_ns);
        return (struct time_span){ until_ns - length_ns, until_ns };
}

/* NULL if the strip lacks it. */
static struct strip_second *second_at(const struct strip *strip, uint64_t time_ns)
{
        if (time_ns < strip->span.since_ns || time_ns >= strip->span.until_ns)
                return NULL;
        return &strip->seconds[(time_ns - strip->span.since_ns) / NS_PER_S];
}

static void add_coverage(struct strip *strip, const struct coverage *coverage)
{
        struct strip_second *second;

        ARRAY_FOREACH(span, &coverage->spans)
                for (uint64_t time_ns = MAX(span->since_ns, strip->span.since_ns), end_ns;
                     time_ns < span->until_ns && (second = second_at(strip, time_ns)); time_ns = end_ns) {
                        end_ns = MIN(span->until_ns, (time_ns / NS_PER_S + 1) * NS_PER_S);
                        second->recorded_us += (end_ns - time_ns) / NS_PER_US;
                }
}

static int add_timeline(struct strip *strip, const struct row *scope, const struct timeline *timeline)
{
        _cleanup_free_ bool *marks = scope_mark_tasks(scope, timeline->tasks.items, timeline->tasks.count);
        struct strip_second *second;

        if (!marks)
                return -ENOMEM;
        ARRAY_FOREACH(cell, &timeline->cells)
                if (marks[cell->task] && (second = second_at(strip, timeline->start_ns + cell->second * NS_PER_S)))
                        second->cpu_us += cell->cpu_us;
        add_coverage(strip, &timeline->coverage);
        return 0;
}

static int find_spikes(const struct row *scope, struct timeline *timeline, struct spikes *ret)
{
        _cleanup_free_ bool *marks = scope_mark_tasks(scope, timeline->tasks.items, timeline->tasks.count);
        _cleanup_(signs_narrowed_done) struct timeline narrowed = { 0 };
        size_t n_kept = 0;

        if (!marks)
                return -ENOMEM;
        ARRAY_FOREACH(cell, &timeline->cells)
                if (marks[cell->task])
                        timeline->cells.items[n_kept++] = *cell;
        timeline->cells.count = n_kept;
        return signs_narrow(timeline, scope, &narrowed) ?: spikes_find(timeline, ret) ?: spikes_add_vitals(&narrowed, ret);
}

static int read_spikes(struct top_files *files, const struct row *scope, struct time_span span,
                       struct timeline *timeline, struct spikes *spikes, struct error *error)
{
        int r = top_files_read_timeline(files, span, READ_BOTH, NULL, timeline, error);
        if (r < 0)
                return r;
        return find_spikes(scope, timeline, spikes) < 0 ? error_no_memory(error) : 0;
}

/* The counters' last points tell how far apart the readings are. Each lacks the second that it shares. */
static uint64_t vitals_lag_ns(const struct timeline *timeline)
{
        uint32_t lag_s = VITALS_LAG_MIN_S;

        ARRAY_FOREACH(series, &timeline->vitals)
                ARRAY_FOREACH(point, &series->points)
                        if (!vital_is_level(series->vital) &&
                            point->second + point->n_seconds + 2 * VITALS_LAG_MAX_S > timeline->n_seconds)
                                lag_s = MAX(lag_s, point->n_seconds + 3);
        return MIN(lag_s, VITALS_LAG_MAX_S) * NS_PER_S;
}

static void take_vitals(struct strip *strip, const struct top_files *files, struct timeline *timeline)
{
        const struct query *query = &files->profiling.query;
        uint64_t written_ns = (files->extent.until_ns - vitals_lag_ns(timeline)) / NS_PER_S * NS_PER_S;

        /* A flush makes the daemon take a reading. */
        if (query->flushed)
                written_ns = MAX(written_ns, query->now_wall_ns);
        strip->vitals_until_ns = MIN(strip->span.until_ns, files->recording ? written_ns : TIME_NEVER);
        timeline_done(&strip->vitals);
        strip->vitals = TAKE_STRUCT(*timeline);
        array_done(&strip->vitals.cells);
}

int strip_read_vitals(struct strip *strip, struct top_files *files, struct error *error)
{
        _cleanup_(timeline_done) struct timeline timeline = { 0 };
        uint64_t began_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);

        int r = top_files_read_timeline(files, strip->span, READ_VITALS, NULL, &timeline, error);
        strip->vitals_due_ns =
                clock_now_ns() +
                MAX(NS_PER_S / 2, (clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) - began_ns) * VITALS_PARTS);
        if (r < 0)
                return r;
        /* The spikes' symptoms borrow from the old ones. Only their times are drawn. */
        ARRAY_FOREACH(spike, &strip->spikes)
                array_done(&spike->symptoms);
        take_vitals(strip, files, &timeline);
        return 0;
}

int strip_read(struct strip *strip, struct top_files *files, const struct row *scope, struct time_span span,
               struct error *error)
{
        _cleanup_(strip_done) struct strip new = { .span = span, .scope_key = scope->key };
        _cleanup_(timeline_done) struct timeline timeline = { 0 };
        uint64_t began_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);

        strip_done(strip);
        if (count_seconds(span) > (TIMELINE_MAX_DAYS + 1) * NS_PER_DAY / NS_PER_S)
                return 0;
        int r = read_spikes(files, scope, span, &timeline, &new.spikes, error);
        if (r < 0)
                return r;
        new.seconds = calloc(count_seconds(span) + 1, sizeof(*new.seconds));
        if (!new.seconds || add_timeline(&new, scope, &timeline) < 0)
                return error_no_memory(error);
        take_vitals(&new, files, &timeline);

        uint64_t cost_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) - began_ns;
        new.due_ns = clock_now_ns() + MAX(SEARCH_INTERVAL_MIN_NS, cost_ns * SEARCH_PARTS);
        *strip = TAKE_STRUCT(new);
        return 0;
}

static void move_on(struct strip *strip, struct time_span span)
{
        size_t count = count_seconds(strip->span), n_new = MIN(count_seconds(span), count);

        memmove(strip->seconds, strip->seconds + n_new, (count - n_new) * sizeof(*strip->seconds));
        memset(strip->seconds + count - n_new, 0, n_new * sizeof(*strip->seconds));
        strip->span = (struct time_span){ span.until_ns - count * NS_PER_S, span.until_ns };
}

int strip_append_timeline(struct strip *strip, const struct row *scope, const struct timeline *timeline,
                          struct time_span span)
{
        move_on(strip, span);
        return add_timeline(strip, scope, timeline);
}

int strip_append_profile(struct strip *strip, const struct row *scope, const struct profile *profile,
                         struct time_span span)
{
        _cleanup_free_ bool *marks = scope_mark_tasks(scope, profile->tasks.items, profile->tasks.count);
        struct strip_second *second;
        double cpus = 0;

        if (!marks)
                return -ENOMEM;
        ARRAY_FOREACH(entry, &profile->entries)
                if (marks[entry->task])
                        cpus += (double)entry->period / (double)MAX(profile->coverage.recorded_ns, 1);
        move_on(strip, span);
        add_coverage(strip, &profile->coverage);
        for (; (second = second_at(strip, span.since_ns)); span.since_ns += NS_PER_S)
                second->cpu_us = (uint64_t)(cpus * (double)second->recorded_us);
        return 0;
}

void strip_done(struct strip *strip)
{
        free(strip->seconds);
        spikes_done(&strip->spikes);
        timeline_done(&strip->vitals);
        *strip = (struct strip){ 0 };
}

struct time_span strip_column_span(struct time_span drawn, size_t column, size_t n_columns)
{
        size_t count = count_seconds(drawn), first = column * count / n_columns;
        size_t end = MAX((column + 1) * count / n_columns, first + 1);

        return (struct time_span){ drawn.since_ns + first * NS_PER_S, drawn.since_ns + end * NS_PER_S };
}

struct strip_second strip_sum(const struct strip *strip, struct time_span span)
{
        const struct strip_second *second;
        struct strip_second sum = { 0 };

        for (; span.since_ns < span.until_ns && (second = second_at(strip, span.since_ns));
             span.since_ns += NS_PER_S) {
                sum.cpu_us += second->cpu_us;
                sum.recorded_us += second->recorded_us;
        }
        return sum;
}

static const struct spike *pick_spike(const struct spikes *spikes, struct spike_search search)
{
        const struct spike *best = NULL;

        ARRAY_FOREACH(spike, spikes)
                if ((spike->span.since_ns < search.time_ns) == search.backward &&
                    (!best || (spike->span.since_ns > best->span.since_ns) == search.backward))
                        best = spike;
        return best;
}

int spike_search_run(struct spike_search search, struct top_files *files, struct time_span *ret,
                     struct error *answer)
{
        static const uint64_t reaches_ns[] = { 0, NS_PER_HOUR, NS_PER_DAY };

        for (size_t i = 0; i < ELEMENTSOF(reaches_ns); i++) {
                _cleanup_(timeline_done) struct timeline timeline = { 0 };
                _cleanup_(spikes_done) struct spikes spikes = { 0 };
                struct time_span span = search.first;

                if (search.backward)
                        span.since_ns = saturating_sub(span.since_ns, reaches_ns[i]);
                else
                        span.until_ns += reaches_ns[i];

                int r = top_files_search(files, span, answer);
                if (r >= 0)
                        r = read_spikes(files, search.scope, span, &timeline, &spikes, answer);
                if (r < 0)
                        return r;

                const struct spike *spike = pick_spike(&spikes, search);
                if (spike) {
                        *ret = spike->span;
                        if (spike->is_step)
                                ret->until_ns = MIN(ret->until_ns, ret->since_ns + STEP_SHOWN_NS);
                        return error_set(answer, 0, "%s: %s", spike->is_step ? "Step" : "Spike",
                                         SPIKE_TEXT(spike, &timeline));
                }
                if (search.backward ? span.since_ns <= files->extent.since_ns
                                    : span.until_ns >= files->extent.until_ns)
                        return error_set(answer, -ENODATA, "No %s spike", search.backward ? "earlier" : "later");
        }
        return error_set(answer, -ENODATA, "No %s spike within a day", search.backward ? "earlier" : "later");
}
