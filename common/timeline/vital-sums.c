#include "vital-sums.h"

#include "sums.h"

#include <math.h>
#include <perfrec/quantity.h>

#define MS_PER_S UINT64_C(1000)
#define NOT_SELECTED UINT32_MAX
/* Levels are alike within this part of themselves, and counters within this part of what is much of them. */
#define ALIKE_DIVISOR 16U
#define PIECES_PER_CHECK 4096U

/* In a second. */
static uint64_t much_of(enum vital vital)
{
        if (vital == VITAL_PERIODS || vital == VITAL_THROTTLED_PERIODS)
                return 16;
        return vital == VITAL_SWAPPED_IN || vital == VITAL_SWAPPED_OUT ? 16 * MIB : NS_PER_S / NS_PER_US;
}

static double duration_ms_of(const struct vital_piece *piece)
{
        return (double)(int64_t)MAX(piece->until_ms - piece->since_ms, 1);
}

static bool levels_are_alike(uint64_t first, uint64_t next)
{
        return MAX(next, first) - MIN(next, first) <= first / ALIKE_DIVISOR;
}

/* Makes the last piece reach over the next, if that hides nothing. A counter stood still between the two. */
static bool absorb(struct vital_piece *last, const struct vital_piece *next, enum vital vital, uint64_t first_value)
{
        if (next->since_ms < last->until_ms || vital == VITAL_OOM_KILLS)
                return false;
        if (vital_is_level(vital)) {
                if (!levels_are_alike(first_value, next->value))
                        return false;
                last->value = next->value;
        } else {
                /* The rates, times both durations. A week has millions of pieces, and dividing is slow. */
                double last_ms = duration_ms_of(last), next_ms = duration_ms_of(next);
                double a = (double)last->value * next_ms, b = (double)next->value * last_ms;
                double difference = next->since_ms > last->until_ms ? MAX(a, b) : fabs(a - b);

                if (difference * (MS_PER_S * ALIKE_DIVISOR) > (double)much_of(vital) * last_ms * next_ms)
                        return false;
                last->value = saturating_add(last->value, next->value);
        }
        last->until_ms = next->until_ms;
        return true;
}

/* What one input knows of a series. */
struct lead {
        uint32_t number; /* the index plus one, or NOT_SELECTED */
        bool is_open;    /* its last piece may take in more */
        uint64_t first_value;
};

struct leads {
        struct lead of[VITAL_COUNT];
};

struct adder {
        struct vital_sums *sums;
        const struct input *input;
        const struct selection *selection;
        ARRAY(struct leads) leads; /* by subject */
        size_t n_pieces;
};

static int charge(const struct vital_sums *sums, size_t n_bytes)
{
        /* Joining takes a copy. */
        return atomic_fetch_add(sums->shared_bytes, 2 * n_bytes) > PROFILE_MAX_BYTES ? -E2BIG : 0;
}

static int find_series(struct adder *adder, const struct vital_entry *entry, uint32_t *ret_number)
{
        struct vital_sums *sums = adder->sums;
        struct buffer *key = &sums->key;
        uint32_t index = 0;

        *ret_number = NOT_SELECTED;
        if (!vital_scope_may_have(adder->selection, &entry->subject, entry->vital))
                return 0;
        buffer_clear(key);
        buffer_append_u32(key, entry->vital);
        buffer_append_u32(key, entry->subject.pid);
        buffer_append_string(key, adder->input->host);
        buffer_append_string(key, entry->subject.cgroup);
        buffer_append_string(key, entry->subject.process);

        int r = buffer_status(key) ?: interner_add(&sums->series, key->data, key->size, &index);
        *ret_number = index + 1;
        if (r <= 0)
                return r;
        return array_push(&sums->pieces) ? charge(sums, key->size + sizeof(struct vital_series)) : -ENOMEM;
}

static int add_entry(void *context, const struct vital_entry *entry)
{
        struct adder *adder = context;

        adder->sums->end_ns = MAX(adder->sums->end_ns, entry->until_ns);
        while (adder->leads.count <= entry->number)
                if (!array_push(&adder->leads))
                        return -ENOMEM;

        struct lead *lead = &adder->leads.items[entry->number].of[entry->vital];
        int r = lead->number > 0 ? 0 : find_series(adder, entry, &lead->number);
        if (r < 0 || lead->number == NOT_SELECTED)
                return r;

        struct vital_pieces *pieces = &adder->sums->pieces.items[lead->number - 1];
        struct vital_piece piece = { summary_clock_ns(adder->input->clock, entry->since_ns) / NS_PER_MS,
                                     summary_clock_ns(adder->input->clock, entry->until_ns) / NS_PER_MS,
                                     entry->value };
        if (piece.since_ms > piece.until_ms ||
            (lead->is_open && absorb(&pieces->items[pieces->count - 1], &piece, entry->vital, lead->first_value)))
                return 0;

        /* A level that is only stated stays so, since growth counts from it. A jump keeps its time. */
        lead->is_open =
                adder->sums->is_coarse && piece.since_ms < piece.until_ms &&
                (!vital_is_level(entry->vital) ||
                 (pieces->count > 0 && levels_are_alike(pieces->items[pieces->count - 1].value, piece.value)));
        lead->first_value = piece.value;
        r = ++adder->n_pieces % PIECES_PER_CHECK == 0 ? charge(adder->sums, PIECES_PER_CHECK * sizeof(piece)) : 0;
        return r ?: array_append(pieces, piece);
}

int vital_sums_add(struct vital_sums *sums, const struct input *input, const struct selection *selection,
                   struct summary *summary, bool has_summary)
{
        struct adder adder = { .sums = sums, .input = input, .selection = selection };

        sums->end_ns = 0;
        int r = input_visit_vitals(input, selection, summary, has_summary, add_entry, &adder);
        array_done(&adder.leads);
        return r ?: charge(sums, adder.n_pieces % PIECES_PER_CHECK * sizeof(struct vital_piece));
}

void vital_sums_done(struct vital_sums *sums)
{
        interner_done(&sums->series);
        buffer_done(&sums->key);
        ARRAY_FOREACH(pieces, &sums->pieces)
                array_done(pieces);
        array_done(&sums->pieces);
}

static struct vital_point *last_point(const struct vital_series *series)
{
        return series->points.count > 0 ? &series->points.items[series->points.count - 1] : NULL;
}

static int add_growth(struct vital_series *series, uint64_t second, uint64_t end, uint64_t value)
{
        struct vital_point *last = last_point(series);

        if (value == 0)
                return 0;
        if (!last || last->second + last->n_seconds <= second)
                return array_append(&series->points,
                                    (struct vital_point){ (uint32_t)second, (uint32_t)(end - second), value });
        last->value = saturating_add(last->value, value);
        return 0;
}

/* Shares what lies between the two times out among a first second, the whole ones, and a last. */
static int add_counter(struct vital_series *series, const struct vital_piece *piece, uint64_t origin_ms,
                       uint64_t since_ms, uint64_t until_ms)
{
        uint64_t duration_ms = MAX(piece->until_ms - piece->since_ms, 1);
        int r = 0;

        for (uint64_t next_ms; r >= 0 && since_ms < until_ms; since_ms = next_ms) {
                bool is_whole = since_ms % MS_PER_S == 0 && until_ms - since_ms >= MS_PER_S;

                next_ms =
                        is_whole ? until_ms / MS_PER_S * MS_PER_S : MIN(ALIGN_TO(since_ms + 1, MS_PER_S), until_ms);
                r = add_growth(series, (since_ms - origin_ms) / MS_PER_S,
                               (next_ms - origin_ms + MS_PER_S - 1) / MS_PER_S,
                               vital_part(piece->value, next_ms - piece->since_ms, duration_ms) -
                                       vital_part(piece->value, since_ms - piece->since_ms, duration_ms));
        }
        return r;
}

static int add_level(struct vital_series *series, const struct vital_piece *piece, uint64_t origin_ms,
                     uint32_t n_seconds)
{
        struct vital_point *last = last_point(series);
        uint64_t second = saturating_sub(piece->since_ms, origin_ms) / MS_PER_S;
        uint64_t end = (saturating_sub(piece->until_ms, origin_ms) + MS_PER_S - 1) / MS_PER_S;

        if (second >= n_seconds || (last && last->value == piece->value))
                return 0;
        end = MIN(MAX(end, second + 1), n_seconds);
        second = MAX(second, last ? last->second + last->n_seconds : 0);
        /* These keep a second of their own: the size that growth counts from, and the last before an end. */
        if (last && (series->points.count == 1 || last->value == 0 || piece->value == 0))
                end = MIN(MAX(end, second + 1), n_seconds);
        if (!last || second < end)
                return array_append(
                        &series->points,
                        (struct vital_point){ (uint32_t)second, (uint32_t)(end - second), piece->value });
        last->value = piece->value;
        return 0;
}

/* Of those that begin together, a level that is only stated comes first, and then the longest. */
static int compare_pieces(const void *left, const void *right)
{
        const struct vital_piece *a = left, *b = right;
        uint64_t a_rank = a->since_ms - a->until_ms, b_rank = b->since_ms - b->until_ms;

        if (a->since_ms != b->since_ms)
                return a->since_ms < b->since_ms ? -1 : 1;
        return (a_rank > b_rank) - (a_rank < b_rank) ?: (a->value > b->value) - (a->value < b->value);
}

/* Pieces that overlap are of files that tell of the same time, which counts once. */
static int make_points(const struct timeline *timeline, struct vital_pieces *pieces, struct vital_series *series)
{
        uint64_t origin_ms = timeline->start_ns / NS_PER_MS, end_ms = origin_ms + timeline->n_seconds * MS_PER_S;
        uint64_t first_ms = MAX(origin_ms, timeline->coverage.extent.since_ns / NS_PER_MS), told_ms = 0;
        int r = 0;

        array_sort(pieces, compare_pieces);
        ARRAY_FOREACH(piece, pieces) {
                if (r < 0 || (piece->since_ms < told_ms && piece->until_ms <= told_ms))
                        continue;
                r = vital_is_level(series->vital)
                            ? add_level(series, piece, origin_ms, timeline->n_seconds)
                            : add_counter(series, piece, origin_ms, MAX(piece->since_ms, MAX(told_ms, first_ms)),
                                          MIN(MAX(piece->until_ms, piece->since_ms + 1), end_ms));
                told_ms = piece->until_ms;
        }
        return r;
}

struct listed_series {
        struct vital_series series; /* without points */
        struct vital_pieces *pieces;
};

static struct listed_series series_at(const struct vital_sums *sums, uint32_t index)
{
        uint32_t numbers[2];
        size_t n_bytes;
        const char *key = interner_key(&sums->series, index, &n_bytes);

        memcpy(numbers, key, sizeof(numbers));

        struct vital_series series = { .vital = (enum vital)numbers[0],
                                       .pid = numbers[1],
                                       .host = key + sizeof(numbers) };
        series.cgroup = strchr(series.host, '\0') + 1;
        series.process = strchr(series.cgroup, '\0') + 1;
        return (struct listed_series){ series, &sums->pieces.items[index] };
}

static struct vital_subject subject_of(const struct vital_series *series)
{
        return (struct vital_subject){ series->cgroup, series->process, series->pid };
}

/* The list has the same series of several workers. */
static int append_series(struct timeline *timeline, const struct listed_series *list, size_t count)
{
        struct vital_series series = list->series;
        int r = 0;

        for (size_t i = 1; i < count; i++) {
                ARRAY_FOREACH(piece, list[i].pieces)
                        r = r ?: array_append(list->pieces, *piece);
                array_done(list[i].pieces);
        }
        r = r ?: make_points(timeline, list->pieces, &series);
        array_done(list->pieces);
        if (r >= 0 && series.points.count > 0) {
                series.host = timeline_text(timeline, series.host);
                series.cgroup = timeline_text(timeline, series.cgroup);
                series.process = timeline_text(timeline, series.process);
                r = series.host && series.cgroup && series.process ? array_append(&timeline->vitals, series)
                                                                   : -ENOMEM;
        }
        if (r < 0)
                array_done(&series.points);
        return r;
}

int vital_sums_join(struct timeline *timeline, const struct selection *selection, struct vital_sums *const *sums,
                    size_t n_sums)
{
        _cleanup_(vital_scope_done) struct vital_scope scope = { .selection = selection };
        ARRAY(struct listed_series) list = { 0 };
        int r = 0;

        for (size_t i = 0; i < n_sums; i++)
                for (uint32_t index = 0; r >= 0 && index < sums[i]->pieces.count; index++) {
                        const struct listed_series listed = series_at(sums[i], index);
                        const struct vital_subject subject = subject_of(&listed.series);

                        r = vital_scope_learn(&scope, &subject) ?: array_append(&list, listed);
                }
        if (list.count > 0 && selection_filters_tasks(selection))
                ARRAY_FOREACH(task, &timeline->tasks)
                        r = r ?: vital_scope_add(&scope, task->cgroup);

        array_sort(&list, vital_series_compare);
        for (size_t first = 0, end = 0; r >= 0 && first < list.count; first = end) {
                const struct vital_series *series = &list.items[first].series;
                const struct vital_subject subject = subject_of(series);

                while (end < list.count && vital_series_compare(series, &list.items[end].series) == 0)
                        end++;
                if (vital_scope_has(&scope, &subject, series->vital))
                        r = append_series(timeline, &list.items[first], end - first);
        }
        array_done(&list);
        return r;
}
