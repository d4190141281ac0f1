#include <perfrec/clock.h>
#include <perfrec/vital-entry.h>

static const char *const names[VITAL_COUNT] = {
        [VITAL_CPU_PRESSURE] = "cpu_pressure",
        [VITAL_MEMORY_PRESSURE] = "memory_pressure",
        [VITAL_IO_PRESSURE] = "io_pressure",
        [VITAL_OOM_KILLS] = "oom_kills",
        [VITAL_STEAL] = "steal",
        [VITAL_SWAPPED_IN] = "swapped_in",
        [VITAL_SWAPPED_OUT] = "swapped_out",
        [VITAL_THROTTLED] = "throttled",
        [VITAL_PERIODS] = "periods",
        [VITAL_THROTTLED_PERIODS] = "throttled_periods",
        [VITAL_MEMORY_AVAILABLE] = "memory_available",
        [VITAL_MEMORY] = "memory",
        [VITAL_MEMORY_LIMIT] = "memory_limit",
        [VITAL_RESIDENT] = "resident",
};

const char *vital_name(enum vital vital)
{
        return names[vital];
}

int vital_series_compare(const void *left, const void *right)
{
        const struct vital_series *a = left, *b = right;

        return strcmp(a->host, b->host) ?: strcmp(a->cgroup, b->cgroup) ?: (a->pid > b->pid) - (a->pid < b->pid) ?: strcmp(a->process, b->process) ?: (int)a->vital - (int)b->vital;
}

const struct vital_series *vitals_find(const struct vitals *vitals, const char *host, const char *cgroup,
                                       enum vital vital)
{
        const struct vital_series key = { .vital = vital, .host = host, .cgroup = cgroup, .process = "" };

        return vitals->count > 0 ? bsearch(&key, vitals->items, vitals->count, sizeof(key), vital_series_compare)
                                 : NULL;
}

/* The index of the first point that ends after this time, or else their number. */
static size_t find_point(const struct vital_series *series, uint64_t time_ns)
{
        const struct vital_point *points = series->points.items;

        return BISECT(i, 0, series->points.count,
                      (uint64_t)points[i].second + points[i].n_seconds <= time_ns / NS_PER_S);
}

static uint64_t part_before(const struct vital_point *point, uint64_t value, uint64_t time_ns)
{
        return vital_part(value, saturating_sub(time_ns, point->second * NS_PER_S), point->n_seconds * NS_PER_S);
}

uint64_t vital_series_growth(const struct vital_series *series, uint64_t since_ns, uint64_t until_ns)
{
        uint64_t sum = 0;

        if (!series || since_ns >= until_ns)
                return 0;
        for (size_t i = find_point(series, since_ns);
             i < series->points.count && series->points.items[i].second * NS_PER_S < until_ns; i++) {
                const struct vital_point *point = &series->points.items[i];

                sum = saturating_add(sum, part_before(point, point->value, until_ns) -
                                                  part_before(point, point->value, since_ns));
        }
        return sum;
}

uint64_t vital_series_level(const struct vital_series *series, uint64_t time_ns)
{
        if (!series)
                return 0;

        size_t index = find_point(series, time_ns);
        uint64_t before = series->points.items[index - (index > 0)].value;
        if (index == series->points.count || series->vital == VITAL_MEMORY_LIMIT)
                return before;

        const struct vital_point *point = &series->points.items[index];
        return point->value >= before ? before + part_before(point, point->value - before, time_ns)
                                      : before - part_before(point, before - point->value, time_ns);
}
