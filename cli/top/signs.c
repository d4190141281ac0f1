#include "top/signs.h"

#include <math.h>
#include <perfrec/workload.h>

/* Less growth is common in a healthy service. */
#define GROWTH_MIN_BYTES (8 * (double)MIB)

static bool is_in_scope(const struct timeline *timeline, const struct vital_series *series, const struct row *scope)
{
        const struct profile_task own = {
                .host = series->host, .cgroup = series->cgroup, .process = series->process, .pid = series->pid
        };
        const struct row unit = { .kind = ROW_UNIT, .unit = scope->unit };
        const struct subject subject = subject_of(series);

        if (scope->kind == ROW_ALL || subject_is_machine(&subject) ||
            scope_has_task(series->pid > 0 ? scope : &unit, &own))
                return true;
        if (!vital_is_of_quota(series->vital))
                return false;

        ARRAY_FOREACH(task, &timeline->tasks)
                if (subject_holds(&subject, &(struct subject){ .host = task->host, .cgroup = task->cgroup }) &&
                    scope_has_task(scope, task))
                        return true;
        return false;
}

int signs_narrow(const struct timeline *timeline, const struct row *scope, struct timeline *ret)
{
        *ret = *timeline;
        ret->vitals = (struct vitals){ 0 };
        ARRAY_FOREACH(series, &timeline->vitals)
                if (is_in_scope(timeline, series, scope) && array_append(&ret->vitals, *series) < 0)
                        return -ENOMEM;
        return 0;
}

void signs_narrowed_done(struct timeline *narrowed)
{
        array_done(&narrowed->vitals);
}

static struct signs signs_new(struct subject subject)
{
        struct signs signs = { .subject = subject, .memory_bytes = (double)NAN, .limit_bytes = (double)NAN };

        for (enum symptom_kind kind = 0; kind < SYMPTOM_KINDS; kind++)
                signs.of[kind] = (double)NAN;
        return signs;
}

static double add_known(double a, double b)
{
        return isnan(a) ? b : isnan(b) ? a : a + b;
}

/* The times count from the timeline's start. */
static void take_level(struct signs *signs, const struct vital_series *series, uint64_t since_ns, uint64_t until_ns)
{
        double first = (double)vital_series_level(series, since_ns),
               last = (double)vital_series_level(series, until_ns);
        double low = fmin(first, last), high = fmax(first, last);

        ARRAY_FOREACH(point, &series->points) {
                uint64_t end_ns = (point->second + point->n_seconds) * NS_PER_S;

                if (end_ns > since_ns && end_ns < until_ns) {
                        low = fmin(low, (double)point->value);
                        high = fmax(high, (double)point->value);
                }
        }
        if (high == 0 || series->points.items[0].second * NS_PER_S >= until_ns)
                return;

        if (series->vital == VITAL_MEMORY_AVAILABLE) {
                signs->of[SYMPTOM_AVAILABLE_MEMORY] = low;
        } else if (series->vital == VITAL_MEMORY_LIMIT) {
                signs->limit_bytes = high;
        } else {
                signs->memory_bytes = high;
                signs->of[SYMPTOM_MEMORY_GROWTH] = high - first;
        }
}

static void take_series(struct signs *signs, const struct timeline *timeline, const struct vital_series *series,
                        struct time_span span)
{
        enum symptom_kind kind = symptom_kind_of(series->vital);

        if (vital_is_level(series->vital))
                take_level(signs, series, saturating_sub(span.since_ns, timeline->start_ns),
                           saturating_sub(span.until_ns, timeline->start_ns));
        else if (kind != SYMPTOM_KINDS)
                signs->of[kind] = add_known(signs->of[kind], vital_average(timeline, series, span));
}

/* Of a cgroup that holds others, pressure and growth would repeat theirs. */
static void weigh(struct signs *signs, struct time_span span, bool repeats)
{
        double length_s = (double)(span.until_ns - span.since_ns) / (double)NS_PER_S;

        for (enum symptom_kind kind = 0; kind < SYMPTOM_KINDS; kind++) {
                bool is_growth = kind == SYMPTOM_MEMORY_GROWTH, is_rate = !is_growth && kind != SYMPTOM_OOM_KILL;
                double value = signs->of[kind];

                if (kind == SYMPTOM_AVAILABLE_MEMORY || (repeats && (is_growth || symptom_is_pressure(kind))))
                        continue;
                if (value >= (is_growth ? GROWTH_MIN_BYTES : symptom_floor(kind)))
                        signs->weight_s =
                                fmax(signs->weight_s, symptom_weight(kind, is_rate ? value * length_s : value));
        }
}

/* A cgroup's counts include those of the cgroups in it. So a unit has those of its own, and others get a row. */
static struct row row_of(const struct subject *subject, const struct workload *workload)
{
        struct row row = { .kind = ROW_UNIT, .unit = workload->unit };

        if (subject->pid > 0)
                row = (struct row){ .kind = ROW_PROCESS,
                                    .pid = subject->pid,
                                    .name = subject->process,
                                    .unit = row.unit,
                                    .host = subject->host };
        else if (!workload->is_unit)
                row = (struct row){
                        .kind = ROW_CGROUP, .name = subject->cgroup, .unit = row.unit, .host = subject->host
                };
        return row_make(row);
}

/* Units of one name, on several hosts or of several users, are one row. */
static void join(struct signs *sum, const struct signs *more)
{
        for (enum symptom_kind kind = 0; kind < SYMPTOM_KINDS; kind++)
                sum->of[kind] = kind == SYMPTOM_OOM_KILL || kind == SYMPTOM_MEMORY_GROWTH
                                        ? add_known(sum->of[kind], more->of[kind])
                                        : fmax(sum->of[kind], more->of[kind]);
        sum->memory_bytes = add_known(sum->memory_bytes, more->memory_bytes);
        sum->limit_bytes += more->limit_bytes;
        sum->weight_s = fmax(sum->weight_s, more->weight_s);
}

static int add_subject(struct top_signs *all, struct signs signs, bool holds_others, struct top_rows *rows)
{
        const struct workload workload = workload_from_cgroup(signs.subject.cgroup);
        const struct row row = row_of(&signs.subject, &workload);
        double *of = signs.of;

        /* A kernel has all kinds of pressure or none, and one that stands still is not recorded. */
        if (fmax(fmax(of[SYMPTOM_CPU_PRESSURE], of[SYMPTOM_MEMORY_PRESSURE]), of[SYMPTOM_IO_PRESSURE]) >= 0)
                for (enum symptom_kind kind = 0; kind < SYMPTOM_KINDS; kind++)
                        of[kind] = symptom_is_pressure(kind) ? fmax(of[kind], 0) : of[kind];
        weigh(&signs, all->span, holds_others && row.kind == ROW_CGROUP && !subject_is_machine(&signs.subject));
        if (subject_is_machine(&signs.subject))
                return array_append(&all->machines, signs);
        if (signs.weight_s > 0 && top_rows_add_in_unit(rows, row) < 0)
                return -ENOMEM;
        return array_append(&all->of_rows, signs);
}

static bool is_of(const struct vital_series *series, const struct subject *subject)
{
        return series->pid == subject->pid && series->cgroup == subject->cgroup && series->host == subject->host &&
               series->process == subject->process;
}

/* Those in it are among the next series. */
static bool holds_another(const struct vitals *vitals, size_t next, const struct subject *subject)
{
        for (; subject->pid == 0 && next < vitals->count && startswith(vitals->items[next].cgroup, subject->cgroup);
             next++) {
                const struct subject other = subject_of(&vitals->items[next]);

                if (other.pid == 0 && subject_holds(subject, &other))
                        return true;
        }
        return false;
}

int top_signs_make(struct top_signs *all, const struct timeline *timeline, struct time_span span,
                   struct top_rows *rows)
{
        const struct vital_series *series = timeline->vitals.items;

        all->span = span;
        for (size_t i = 0; i < timeline->vitals.count;) {
                struct signs signs = signs_new(subject_of(&series[i]));

                for (; i < timeline->vitals.count && is_of(&series[i], &signs.subject); i++)
                        take_series(&signs, timeline, &series[i], span);
                if (add_subject(all, signs, holds_another(&timeline->vitals, i, &signs.subject), rows) < 0)
                        return -ENOMEM;
        }
        ARRAY_FOREACH(signs, &all->of_rows) {
                const struct workload workload = workload_from_cgroup(signs->subject.cgroup);
                struct row *row = top_rows_find(rows, row_of(&signs->subject, &workload));

                if (row && row->signs > 0)
                        join(&all->of_rows.items[row->signs - 1], signs);
                else if (row)
                        row->signs = (uint32_t)(signs - all->of_rows.items) + 1;
        }
        return 0;
}

void top_signs_done(struct top_signs *signs)
{
        array_done(&signs->machines);
        array_done(&signs->of_rows);
}
