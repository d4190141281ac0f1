/* Picks the vital signs that are worth a row beside the CPU, and sums them into columns. */
#include "symptoms.h"

/* A row of so much worth shows trouble. The machines' quiet rows come after those, since they rule trouble out. */
#define NOTABLE 1.0

struct choice {
        const struct vital_series *series;
        double amount, worth;
};

/* The least that a full bar stands for. */
static double least_full(enum symptom_kind kind)
{
        return kind == SYMPTOM_OOM_KILL ? 1 : 5 * symptom_floor(kind);
}

static double largest_rise(const struct vital_series *series)
{
        double low = HUGE_VAL, rise = 0;

        ARRAY_FOREACH(point, &series->points) {
                low = point->value == 0 ? HUGE_VAL : fmin(low, (double)point->value);
                rise = fmax(rise, change_is_notable(SYMPTOM_MEMORY_GROWTH, low, (double)point->value)
                                          ? (double)point->value - low
                                          : 0);
        }
        return rise;
}

static struct choice weigh(const struct vital_series *series)
{
        enum symptom_kind kind = symptom_kind_of(series->vital);
        struct subject subject = subject_of(series);
        double amount = 0;

        if (kind == SYMPTOM_KINDS || (*series->cgroup && symptom_is_pressure(kind)))
                return (struct choice){ 0 };
        if (kind == SYMPTOM_AVAILABLE_MEMORY)
                return (struct choice){ series, 0, NOTABLE };
        if (kind == SYMPTOM_MEMORY_GROWTH)
                amount = largest_rise(series);
        else
                ARRAY_FOREACH(point, &series->points) {
                        double rate = vital_rate(kind, point);

                        amount += rate >= symptom_floor(kind) ? rate * point->n_seconds : 0;
                }

        double worth = subject_bonus(&subject) * symptom_weight(kind, amount);
        if (worth < NOTABLE)
                worth = subject_is_machine(&subject) ? NOTABLE / 2 : 0;
        return (struct choice){ series, amount, worth };
}

static int compare_choices(const void *left, const void *right)
{
        const struct choice *a = left, *b = right;

        return (a->worth < b->worth) - (a->worth > b->worth) ?: (a->series > b->series) - (a->series < b->series);
}

/* As the unit of a leaking process does. */
static bool repeats(const struct choice *choice, const struct choice *picked)
{
        enum symptom_kind kind = symptom_kind_of(choice->series->vital);
        struct subject whole = subject_of(choice->series), part = subject_of(picked->series);

        return kind == symptom_kind_of(picked->series->vital) && subject_holds(&whole, &part) &&
               (kind == SYMPTOM_SWAPPING || choice->amount < 1.5 * picked->amount);
}

static struct time_span span_of_point(const struct timeline *timeline, const struct vital_series *series,
                                      const struct vital_point *point)
{
        struct time_span span = span_of_seconds(timeline, point->second, end_of(point));
        bool is_last = point == series->points.items + series->points.count - 1;

        if (vital_is_level(series->vital))
                return span_of_seconds(timeline, end_of(point) - 1,
                                       is_last ? timeline->n_seconds : end_of(point + 1) - 1);
        /* A kill is not to be split. */
        if (series->vital == VITAL_OOM_KILLS)
                span.since_ns = span.until_ns - 1;
        return span;
}

static void add_series(const struct timeline *timeline, const struct vital_series *series, struct columns columns,
                       struct vital_row *row)
{
        ARRAY_FOREACH(point, &series->points) {
                struct time_span span = span_of_point(timeline, series, point);
                size_t first = BISECT(i, 0, columns.count, columns.spans[i].until_ns <= span.since_ns);

                for (size_t i = first; i < columns.count && columns.spans[i].since_ns < span.until_ns; i++) {
                        double *value = &row->values[i];

                        if (row->kind == SYMPTOM_AVAILABLE_MEMORY)
                                *value = fmin(*value, (double)point->value);
                        else if (row->kind == SYMPTOM_MEMORY_GROWTH)
                                *value = fmax(*value, (double)point->value);
                        else if (row->kind == SYMPTOM_OOM_KILL)
                                *value += (double)point->value;
                        else
                                *value += vital_rate(row->kind, point) * overlap_s(span, columns.spans[i]);
                }
        }
}

static void fill_row(const struct timeline *timeline, struct columns columns, struct vital_row *row,
                     const struct vital_series *picked)
{
        const struct time_spans *recorded = recorded_by(timeline, picked->host);
        bool is_level = vital_is_level(picked->vital);

        for (uint32_t column = 0; column < columns.count; column++)
                row->values[column] = is_level ? (double)NAN : 0;
        ARRAY_FOREACH(series, &timeline->vitals)
                if (series == picked ||
                    (row->kind == SYMPTOM_SWAPPING && symptom_kind_of(series->vital) == row->kind &&
                     streq(series->host, picked->host)))
                        add_series(timeline, series, columns, row);

        row->low = row->high = (double)NAN;
        for (uint32_t column = 0; column < columns.count; column++) {
                struct time_span span = columns.spans[column];
                double recorded_s = (double)time_spans_within_ns(recorded, span) / (double)NS_PER_S,
                       *value = &row->values[column];

                if (recorded_s == 0 && (row->kind != SYMPTOM_OOM_KILL || *value == 0))
                        *value = (double)NAN;
                else if (!is_level && row->kind != SYMPTOM_OOM_KILL)
                        *value /= fmin(ceil(recorded_s), length_s(span));
                if (!isnan(*value) && (row->kind == SYMPTOM_THROTTLING || symptom_is_pressure(row->kind)))
                        *value = fmin(*value, 1);
                if (row->kind != SYMPTOM_MEMORY_GROWTH || *value > 0)
                        row->low = fmin(row->low, *value);
                row->high = fmax(row->high, *value);
        }
        row->full = fmax(row->high, is_level ? 1 : least_full(row->kind));
}

static int compare_rows(const void *left, const void *right)
{
        const struct vital_row *a = left, *b = right;
        int order = strcmp(a->subject.host, b->subject.host)
                            ?: subject_is_machine(&b->subject) - subject_is_machine(&a->subject);

        return order ?: (int)b->kind - (int)a->kind ?: (a->high < b->high) - (a->high > b->high);
}

struct picker {
        ARRAY(struct choice) choices;
        struct vital_rows rows; /* one for each of the first choices */
};

static void picker_done(struct picker *picker)
{
        array_done(&picker->choices);
        vital_rows_done(&picker->rows);
}

/* Many units with one trouble must not hide another. */
static bool has_room(const struct picker *picker, const struct choice *choice, size_t n_rows_max)
{
        size_t n_alike = 0;

        for (size_t i = 0; i < picker->rows.count; i++) {
                if (repeats(choice, &picker->choices.items[i]))
                        return false;
                n_alike += *choice->series->cgroup &&
                           picker->rows.items[i].kind == symptom_kind_of(choice->series->vital);
        }
        return picker->rows.count < n_rows_max && n_alike < MAX(n_rows_max / 3, 2);
}

int vital_rows_build(const struct timeline *timeline, struct columns columns, size_t n_rows_max,
                     struct vital_rows *ret)
{
        _cleanup_(picker_done) struct picker picker = { 0 };

        ARRAY_FOREACH(series, &timeline->vitals) {
                struct choice choice = weigh(series);

                if (choice.worth > 0 && array_append(&picker.choices, choice) < 0)
                        return -ENOMEM;
        }
        array_sort(&picker.choices, compare_choices);
        ARRAY_FOREACH(choice, &picker.choices) {
                if (!has_room(&picker, choice, n_rows_max))
                        continue;

                struct vital_row *row = array_push(&picker.rows);
                if (!row || !(row->values = calloc(columns.count + (size_t)1, sizeof(double))))
                        return -ENOMEM;
                row->kind = symptom_kind_of(choice->series->vital);
                row->subject = subject_of(choice->series);
                fill_row(timeline, columns, row, choice->series);
                picker.choices.items[picker.rows.count - 1] = *choice;
                if (isnan(row->high))
                        free(picker.rows.items[--picker.rows.count].values);
        }
        array_sort(&picker.rows, compare_rows);
        *ret = TAKE_STRUCT(picker.rows);
        return 0;
}

void vital_rows_done(struct vital_rows *rows)
{
        ARRAY_FOREACH(row, rows)
                free(row->values);
        array_done(rows);
}
