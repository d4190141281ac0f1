/* Finds where a size grew, in a jump or over hours. A fall of the available memory is the same upside down. */
#include "symptoms.h"

/* A program's first growth is its start if it levels off so soon. */
#define START_MAX_S 30U
/* A return to a size that was held so lately is a restart, or the cycle of a garbage collector. */
#define REMEMBERED_S 600U

struct level {
        const struct timeline *timeline;
        const struct vital_series *series;
        enum symptom_kind kind;
        struct findings *findings;

        const struct vital_point *usual; /* the size that is nothing new */
        uint32_t usual_until_s;
        bool has_ended;
};

struct rise {
        const struct vital_point *low, *high;
};

static double height_of(const struct level *level, const struct vital_point *from, const struct vital_point *to)
{
        return ((double)to->value - (double)from->value) * (level->kind == SYMPTOM_AVAILABLE_MEMORY ? -1 : 1);
}

static bool is_notable(const struct level *level, const struct vital_point *from, const struct vital_point *to)
{
        return change_is_notable(level->kind, (double)from->value, (double)to->value);
}

/* Leaves out the times at its ends in which it rose at less than a quarter of its pace. */
static struct rise trim(const struct level *level, struct rise rise)
{
        double pace = height_of(level, rise.low, rise.high) / (end_of(rise.high) - rise.low[1].second) / 4;
        double sum = 0, best = 0;
        struct rise steepest = rise;

        for (const struct vital_point *low = rise.low, *point = low + 1; point <= rise.high; point++) {
                sum -= pace * (point->second - end_of(point - 1));
                if (sum <= 0) {
                        sum = 0;
                        low = point - 1;
                }
                sum += height_of(level, point - 1, point) - pace * point->n_seconds;
                if (sum > best) {
                        best = sum;
                        steepest = (struct rise){ low, point };
                }
        }
        /* The rest may be a leak, which a jump within it must not hide. */
        return is_notable(level, rise.low, steepest.low) || is_notable(level, steepest.high, rise.high) ? rise
                                                                                                        : steepest;
}

static int add_finding(const struct level *level, struct rise rise, bool is_minor)
{
        if (height_of(level, rise.low, rise.high) < symptom_floor(level->kind) / 4)
                return 0;
        return array_append(
                level->findings,
                (struct finding){ { level->kind, subject_of(level->series),
                                    span_of_seconds(level->timeline, rise.low[1].second, end_of(rise.high)),
                                    (double)rise.low->value, (double)rise.high->value,
                                    .has_ended = level->has_ended },
                                  .is_minor = is_minor });
}

/* The size stayed near its top until that second. */
static int take_rise(struct level *level, struct rise rise, uint32_t until_s)
{
        bool is_large = is_notable(level, rise.low, rise.high);

        if (rise.low < rise.high)
                rise = trim(level, trim(level, rise));

        bool is_new = !level->usual || is_notable(level, level->usual, rise.high) ||
                      rise.high->second > level->usual_until_s + REMEMBERED_S;
        if (is_new)
                level->usual = rise.high;
        if (!is_notable(level, rise.high, level->usual))
                level->usual_until_s = until_s;
        return add_finding(level, rise, !is_large || !is_new);
}

/* The last point of a program's start. That is the first, if it grows on at the same pace. */
static const struct vital_point *end_of_start(const struct level *level, const struct vital_point *first,
                                              const struct vital_point *end)
{
        for (const struct vital_point *point = first; end_of(point) - first->second <= START_MAX_S; point++) {
                double pace = (double)point->value / (end_of(point) - first->second);

                if (point + 1 == end ||
                    height_of(level, point, point + 1) < pace / 4 * (end_of(point + 1) - end_of(point)))
                        return point;
        }
        return first;
}

/* A rise ends at a new low, or when much of it is given back. */
static int search_life(struct level *level, const struct vital_point *first, const struct vital_point *end)
{
        int r = 0;

        if (first > level->series->points.items && level->kind == SYMPTOM_MEMORY_GROWTH) {
                struct rise start = { first - 1, end_of_start(level, first, end) };

                r = add_finding(level, start, true);
                first = start.high;
        }

        struct rise rise = { first, first };
        for (const struct vital_point *point = first + 1; r >= 0 && point < end; point++) {
                double height = height_of(level, rise.low, point);

                if (height_of(level, rise.high, point) > 0) {
                        rise.high = point;
                } else if (height <= 0 ||
                           (height < height_of(level, point, rise.high) && is_notable(level, point, rise.high))) {
                        r = take_rise(level, rise, point->second);
                        rise = (struct rise){ point, point };
                }
        }
        return r ?: take_rise(level, rise, end_of(level->has_ended ? end : end - 1));
}

int level_search(const struct timeline *timeline, const struct vital_series *series, struct findings *findings)
{
        struct level level = { timeline, series, symptom_kind_of(series->vital), .findings = findings };
        const struct vital_point *last = series->points.items + series->points.count;
        int r = 0;

        for (const struct vital_point *first = series->points.items, *end; r >= 0 && first < last;
             first = end + (end < last)) {
                for (end = first; end < last && (end->value > 0 || level.kind == SYMPTOM_AVAILABLE_MEMORY);)
                        end++;
                level.has_ended = end < last;
                if (end > first)
                        r = search_life(&level, first, end);
        }
        return r;
}
