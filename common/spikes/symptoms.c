#include "symptoms.h"
#include "rows.h"

/* So many bytes of growth or of swapping rank like a second of CPU time. */
#define BYTES_PER_WEIGHT (8.0 * (double)MIB)
#define KILL_WEIGHT 1e9
#define USUAL_MIN_NS (3 * NS_PER_S)

enum symptom_kind symptom_kind_of(enum vital vital)
{
        switch (vital) {
        case VITAL_CPU_PRESSURE:
                return SYMPTOM_CPU_PRESSURE;
        case VITAL_MEMORY_PRESSURE:
                return SYMPTOM_MEMORY_PRESSURE;
        case VITAL_IO_PRESSURE:
                return SYMPTOM_IO_PRESSURE;
        case VITAL_OOM_KILLS:
                return SYMPTOM_OOM_KILL;
        case VITAL_STEAL:
                return SYMPTOM_STEAL;
        case VITAL_SWAPPED_IN:
        case VITAL_SWAPPED_OUT:
                return SYMPTOM_SWAPPING;
        case VITAL_THROTTLED:
                return SYMPTOM_THROTTLING;
        case VITAL_MEMORY_AVAILABLE:
                return SYMPTOM_AVAILABLE_MEMORY;
        case VITAL_MEMORY:
        case VITAL_RESIDENT:
                return SYMPTOM_MEMORY_GROWTH;
        default:
                return SYMPTOM_KINDS;
        }
}

double symptom_floor(enum symptom_kind kind)
{
        switch (kind) {
        case SYMPTOM_OOM_KILL:
                return 0;
        case SYMPTOM_THROTTLING:
                return 0.05;
        case SYMPTOM_CPU_PRESSURE: /* a busy machine always has some */
                return 0.2;
        case SYMPTOM_SWAPPING:
                return (double)MIB;
        case SYMPTOM_MEMORY_GROWTH:
        case SYMPTOM_AVAILABLE_MEMORY:
                return 64 * (double)MIB;
        default:
                return 0.1;
        }
}

double symptom_weight(enum symptom_kind kind, double amount)
{
        if (kind == SYMPTOM_SWAPPING || kind == SYMPTOM_MEMORY_GROWTH || kind == SYMPTOM_AVAILABLE_MEMORY)
                return amount / BYTES_PER_WEIGHT;
        return kind == SYMPTOM_OOM_KILL ? amount * KILL_WEIGHT : amount;
}

double vital_rate(enum symptom_kind kind, const struct vital_point *point)
{
        double rate = (double)point->value / point->n_seconds;

        if (kind == SYMPTOM_OOM_KILL || kind == SYMPTOM_SWAPPING)
                return rate;
        /* The kernel sums throttled time over the CPUs. */
        return kind == SYMPTOM_STEAL ? rate / US_PER_S : fmin(rate / US_PER_S, 1);
}

double vital_average(const struct timeline *timeline, const struct vital_series *series, struct time_span span)
{
        uint64_t recorded_ns = time_spans_within_ns(recorded_by(timeline, series->host), span);
        uint64_t growth = vital_series_growth(series, saturating_sub(span.since_ns, timeline->start_ns),
                                              saturating_sub(span.until_ns, timeline->start_ns));

        if (recorded_ns == 0)
                return (double)NAN;
        if (series->vital != VITAL_OOM_KILLS)
                growth = (uint64_t)fmin((double)growth * NS_PER_S / (double)recorded_ns, 1e19);
        return vital_rate(symptom_kind_of(series->vital), &(struct vital_point){ .n_seconds = 1, .value = growth });
}

bool change_is_notable(enum symptom_kind kind, double before_bytes, double after_bytes)
{
        double least = symptom_floor(kind);

        if (kind == SYMPTOM_AVAILABLE_MEMORY)
                return before_bytes - after_bytes >= fmax(least, before_bytes / 3);
        /* A large process need not grow by a quarter. */
        return after_bytes - before_bytes >= fmax(least, fmin(before_bytes / 4, 4 * least + before_bytes / 20));
}

bool subject_holds(const struct subject *whole, const struct subject *part)
{
        if (!streq(whole->host, part->host))
                return false;
        if (whole->pid > 0)
                return whole->pid == part->pid;
        return !*whole->cgroup || path_startswith(part->cgroup, whole->cgroup);
}

const struct time_spans *recorded_by(const struct timeline *timeline, const char *host)
{
        ARRAY_FOREACH(machine, &timeline->coverage.machines)
                if (streq(machine->host, host))
                        return &machine->spans;
        return &timeline->coverage.spans;
}

struct time_span usual_before(const struct timeline *timeline, const char *host, uint64_t time_ns)
{
        struct time_span usual = { MAX(saturating_sub(time_ns, COMPARED_NS), timeline->start_ns), time_ns };

        return time_spans_within_ns(recorded_by(timeline, host), usual) >= USUAL_MIN_NS ? usual
                                                                                        : (struct time_span){ 0 };
}
