/* Finds where a size grew, in a jump or over hours. A fall of the available memory is the same upside down. */
#include "symptoms.h"

/* A program's first growth is its start if it levels off so soon. */
#define START_MAX_S 30U
/* A return to a size that was held so lately is a restart, or the cycle of a garbage collector. */
#define REMEMBERED_S 600U
/* Between two readings of a size. */
#define READING_S 5U
#define DEPTH_MAX 6U

struct level {
        const struct timeline *timeline;
        const struct vital_series *series;
        enum symptom_kind kind;
        struct findings *findings;

        const struct vital_point *usual; /* the size that is nothing new */
        uint32_t usual_until_s;
        struct time_span ending;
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

/* Finds the longest part in which it rose at less than a quarter of its pace. That must be a third of the time, and
 * more than the seconds that one reading touches, since that may have met the first or the last of a jump. */
static bool find_rest(const struct level *level, struct rise rise, struct rise *ret)
{
        uint32_t whole_s = end_of(rise.high) - rise.low[1].second, rest_s = 0;
        double pace = height_of(level, rise.low, rise.high) / whole_s / 4, sum = 0, best = 0;

        for (const struct vital_point *first = rise.low, *point = first + 1; point <= rise.high; point++) {
                uint32_t until_s = point < rise.high ? point[1].second : end_of(point);

                sum += pace * point->n_seconds - height_of(level, point - 1, point);
                first = sum > 0 ? first : point;
                sum = fmax(sum, 0) + pace * (until_s - end_of(point));
                if (sum > best) {
                        best = sum;
                        rest_s = until_s - MAX(end_of(first), rise.low[1].second);
                        *ret = (struct rise){ first, point };
                }
        }
        return rest_s > READING_S + 1 && rest_s >= whole_s / 3;
}

static int add_finding(const struct level *level, struct rise rise, bool is_minor)
{
        return array_append(
                level->findings,
                (struct finding){ { level->kind, subject_of(level->series),
                                    rise.low == rise.high ? level->ending
                                                          : span_of_seconds(level->timeline, rise.low[1].second,
                                                                            end_of(rise.high)),
                                    (double)rise.low->value, (double)rise.high->value,
                                    .has_ended = level->ending.until_ns > 0 },
                                  level->ending,
                                  .is_minor = is_minor });
}

static int add_rise(const struct level *level, struct rise rise, bool is_minor)
{
        return height_of(level, rise.low, rise.high) < symptom_floor(level->kind) / 4
                       ? 0
                       : add_finding(level, rise, is_minor);
}

/* Parts it at a rest, so that a jump has its own time. No part may be left that matters but is no spike. */
static bool split(const struct level *level, struct rise rise, struct rise parts[static 3])
{
        if (!is_notable(level, rise.low, rise.high) || !find_rest(level, rise, &parts[1]))
                return false;
        parts[0] = (struct rise){ rise.low, parts[1].low };
        parts[2] = (struct rise){ parts[1].high, rise.high };
        for (size_t i = 0; i < 3; i++)
                if (!is_notable(level, parts[i].low, parts[i].high) &&
                    height_of(level, parts[i].low, parts[i].high) > height_of(level, rise.low, rise.high) / 4)
                        return false;
        return true;
}

/* The size stayed near its top until that second. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static int take_rise(struct level *level, struct rise rise, uint32_t until_s, unsigned depth)
{
        struct rise parts[3];

        if (depth < DEPTH_MAX && split(level, rise, parts)) {
                int r = 0;

                for (size_t i = 0; r >= 0 && i < ELEMENTSOF(parts); i++)
                        r = take_rise(level, parts[i],
                                      parts[i].high < rise.high ? parts[i].high[1].second : until_s, depth + 1);
                return r;
        }

        bool is_new = !level->usual || is_notable(level, level->usual, rise.high) ||
                      rise.high->second > level->usual_until_s + REMEMBERED_S;
        if (is_new)
                level->usual = rise.high;
        if (!is_notable(level, rise.high, level->usual))
                level->usual_until_s = until_s;
        return add_rise(level, rise, !is_notable(level, rise.low, rise.high) || !is_new);
}

/* The last point of a program's start. That is the first, if it grows on at the same pace. */
static const struct vital_point *end_of_start(const struct level *level, const struct vital_point *first,
                                              const struct vital_point *end)
{
        for (const struct vital_point *point = first; end_of(point) - first->second <= START_MAX_S; point++) {
                double pace = (double)point->value / MAX(end_of(point) - first->second, READING_S);

                if (point + 1 == end || point[1].second > end_of(point) + READING_S / 2 ||
                    height_of(level, point, point + 1) < pace / 8 * (end_of(point + 1) - end_of(point)))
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

                r = add_rise(level, start, true);
                first = start.high;
        }

        /* A unit that is killed may be gone before its growth is seen. */
        if (r >= 0 && level->ending.until_ns > 0 && level->series->pid == 0 &&
            (double)end[-1].value >= symptom_floor(level->kind) / 4)
                r = add_finding(level, (struct rise){ end - 1, end - 1 }, true);

        struct rise rise = { first, first };
        for (const struct vital_point *point = first + 1; r >= 0 && point < end; point++) {
                double height = height_of(level, rise.low, point);

                if (height_of(level, rise.high, point) > 0) {
                        rise.high = point;
                } else if (height <= 0 ||
                           (height < height_of(level, point, rise.high) && is_notable(level, point, rise.high))) {
                        r = take_rise(level, rise, point->second, 0);
                        rise = (struct rise){ point, point };
                }
        }
        return r ?: take_rise(level, rise, end_of(level->ending.until_ns > 0 ? end : end - 1), 0);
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
                level.ending =
                        end < last ? span_of_seconds(timeline, end->second, end_of(end)) : (struct time_span){ 0 };
                if (end > first)
                        r = search_life(&level, first, end);
        }
        return r;
}
