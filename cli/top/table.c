/* From the slices to the rows and the notes that are shown. */
#include "top/top.h"

#include <inttypes.h>
#include <math.h>
#include <perfrec/quantity.h>

/* Of a unit, so that one with many does not push the others off the screen. */
#define PROCESSES_SHOWN 5U
/* A busy machine has tens of thousands, which would be dear to sort. */
#define FUNCTIONS_SHOWN 500U
#define NOTES_MAX 100U
#define SILENCE_NS NS_PER_S

static int descending(uint64_t a, uint64_t b)
{
        return (a < b) - (a > b);
}

static int compare_by_total(const void *left, const void *right)
{
        const struct row *a = left, *b = right;

        return descending(a->unit_ns, b->unit_ns) ?: strcmp(a->unit, b->unit) ?: descending(b->kind, a->kind) ?: descending(a->rank_ns, b->rank_ns) ?: descending(a->total_ns, b->total_ns) ?: descending(a->self_ns, b->self_ns) ?: strcmp(a->name, b->name) ?: descending(b->pid, a->pid) ?: descending(a->key, b->key);
}

static int compare_by_self(const void *left, const void *right)
{
        return descending(((const struct row *)left)->self_ns, ((const struct row *)right)->self_ns)
                       ?: compare_by_total(left, right);
}

/* The selected row stays when its samples have left the window, so that Enter opens what the user chose. */
static int add_selected(struct top_rows *rows, const struct kept_row *selected)
{
        struct row row = selected->row;

        row.self_ns = row.total_ns = row.unit_ns = row.signs = 0;
        if (selected->texts.count == 0 || rows->count == 0 || row.kind == ROW_ALL)
                return 0;
        row.kind = row.kind == ROW_MORE ? ROW_UNIT : row.kind;
        return row.kind < ROW_FUNCTION ? top_rows_add_in_unit(rows, row) : top_rows_add(rows, row);
}

static bool is_wanted(const struct row *row, const struct top_view *view)
{
        char pid[16];

        if (row->kind == ROW_ALL)
                return !*view->filter && view->screen == SCREEN_UNITS && view->scope.row.kind == ROW_ALL;
        if (!*view->filter || (view->screen == SCREEN_CALLS && row->kind == ROW_FUNCTION))
                return true;
        snprintf(pid, sizeof(pid), "%" PRIu32, row->pid);
        return strcasestr(row->name, view->filter) || strcasestr(row->unit, view->filter) ||
               strcasestr(row->binary, view->filter) || (row->kind == ROW_PROCESS && strstr(pid, view->filter));
}

/* A unit stays if one of its processes does. */
static void filter_rows(struct top_rows *rows, const struct top_view *view)
{
        const struct row *unit = NULL;
        size_t n_kept = 0;

        ARRAY_FOREACH(row, rows) {
                bool wanted = is_wanted(row, view);

                if (row->kind == ROW_UNIT)
                        unit = wanted ? NULL : row;
                if (wanted && unit)
                        rows->items[n_kept++] = *TAKE_PTR(unit);
                if (wanted)
                        rows->items[n_kept++] = *row;
        }
        rows->count = n_kept;
}

/* Leaves the first rows by this order, and the selected one. Returns how many went. */
static size_t keep_first(struct top_rows *rows, int (*compare)(const void *, const void *), uint64_t selected_key)
{
        struct row selected = { 0 }, *last = NULL;
        size_t n_before = rows->count, n_kept = 0;

        ARRAY_FOREACH(row, rows) {
                if (row->key == selected_key)
                        selected = *row;
                if (!last || compare(row, last) < 0)
                        rows->items[n_kept++] = *row;
                if (n_kept == (size_t)2 * FUNCTIONS_SHOWN) {
                        qsort(rows->items, n_kept, sizeof(*row), compare);
                        n_kept = FUNCTIONS_SHOWN;
                        last = &rows->items[n_kept - 1];
                }
        }
        if (n_before > FUNCTIONS_SHOWN)
                qsort(rows->items, n_kept, sizeof(*rows->items), compare);
        rows->count = MIN(n_kept, FUNCTIONS_SHOWN);
        if (selected.name && n_before > FUNCTIONS_SHOWN && compare(&selected, &rows->items[rows->count - 1]) > 0)
                rows->items[rows->count++] = selected;
        return n_before - rows->count;
}

static void fold_processes(struct top_rows *rows, uint64_t selected_key)
{
        size_t n_kept = 0;

        for (size_t first = 0, end = 0; first < rows->count; first = end) {
                struct row more = row_make((struct row){ .kind = ROW_MORE, .unit = rows->items[first].unit });

                for (end++; end < rows->count && rows->items[end].kind == ROW_PROCESS;)
                        end++;
                /* Folding pays only for two rows or more, of which one may be selected. */
                for (size_t i = first; i < end; i++)
                        if (i - first <= PROCESSES_SHOWN || end - first <= PROCESSES_SHOWN + 3 ||
                            rows->items[i].key == selected_key) {
                                rows->items[n_kept++] = rows->items[i];
                        } else {
                                more.n_processes++;
                                more.total_ns += rows->items[i].total_ns;
                        }
                if (more.n_processes > 0)
                        rows->items[n_kept++] = more;
        }
        rows->count = n_kept;
}

static const struct coverage *coverage_of(const struct top *top, const struct slice *slice)
{
        return top->profile_key != 0 ? &slice->profile.coverage : &slice->timeline.coverage;
}

static int add_note(struct strings *notes, const char *text)
{
        return notes->count >= NOTES_MAX || strings_contain(notes, text) ? 0 : strings_add(notes, text);
}

static int add_notes(struct strings *notes, const char *prefix, const struct strings *texts)
{
        char note[1024];
        int r = 0;

        ARRAY_FOREACH(text, texts) {
                /* The folders of a path would leave no room for the cause. */
                const char *slash =
                        *prefix ? memrchr(*text, '/', (size_t)((strstr(*text, ": ") ?: *text) - *text)) : NULL;

                snprintf(note, sizeof(note), "%s%s", prefix, slash ? slash + 1 : *text);
                r = r ?: add_note(notes, note);
        }
        return r;
}

/* Of the binary that the most time is in, as a line is all that there is room for. */
static int note_missing_names(struct top *top)
{
        const struct row *largest = NULL;
        bool has_others = false;

        ARRAY_FOREACH(row, &top->rows) {
                if (!row->lacks_name)
                        continue;
                has_others |= largest && !streq(largest->binary, row->binary);
                if (!largest || compare_by_self(row, largest) < 0)
                        largest = row;
        }
        return largest ? strings_addf(&top->notes, "Names are missing for %s%s; perfrec report says why",
                                      largest->binary, has_others ? " and others" : "")
                       : 0;
}

static int make_notes(struct top *top)
{
        struct strings *notes = &top->notes;
        int r = 0;

        strings_done(notes);
        if (top->files.recording && !top->files.paused && top->files.written_ns + SILENCE_NS < top->window.until_ns)
                r = strings_addf(notes, "Nothing has been written for %s: all is idle, or perfrecd is held up",
                                 FORMAT_DURATION((top->files.extent.until_ns - top->files.written_ns) / NS_PER_S *
                                                 NS_PER_S));
        if (r >= 0 && top->recorded_ns > 0 &&
            top->recorded_ns + 2 * GAP_MIN_NS <= top->window.until_ns - top->window.since_ns)
                r = strings_addf(notes, "Only %s of this time was recorded; the figures are for that part",
                                 FORMAT_DURATION(ALIGN_TO(top->recorded_ns, NS_PER_MS)));
        if (r >= 0 && top->lost_samples > 0)
                r = strings_addf(notes, "Samples lost in this time: %" PRIu64 "; the figures lack them",
                                 top->lost_samples);

        size_t n_before = notes->count;
        r = r ?: add_notes(notes, "Left out ", &top->files.found.inputs.problems);
        ARRAY_FOREACH(slice, &top->slices)
                r = r ?: add_notes(notes, "Read only a part of ", &slice->timeline.problems) ?: add_notes(notes, "Read only a part of ", &slice->profile.problems);
        top->n_problems = notes->count - n_before;

        ARRAY_FOREACH(slice, &top->slices)
                r = r ?: add_notes(notes, "", &coverage_of(top, slice)->notes);
        return r ?: note_missing_names(top);
}

static int sum_slices(struct top *top)
{
        top_rows_done(&top->rows);
        top->recorded_ns = top->lost_samples = 0;
        top->several_hosts = false;
        ARRAY_FOREACH(slice, &top->slices) {
                top->recorded_ns += coverage_of(top, slice)->recorded_ns;
                top->lost_samples = saturating_add(top->lost_samples,
                                                   slice->timeline.lost_samples + slice->profile.lost_samples);
                top->several_hosts |= coverage_of(top, slice)->machines.count > 1;
                ARRAY_FOREACH(row, &slice->rows)
                        if (top_rows_add(&top->rows, *row) < 0)
                                return -ENOMEM;
        }
        return 0;
}

/* The last seconds' vital signs are yet to be written, so those of a live window are of an earlier one. */
static int add_signs(struct top *top)
{
        _cleanup_(signs_narrowed_done) struct timeline narrowed = { 0 };
        const struct strip *strip = &top->strip;
        uint64_t late_ns = saturating_sub(top->window.until_ns, strip->vitals_until_ns);
        struct time_span span = { saturating_sub(top->window.since_ns, late_ns), top->window.until_ns - late_ns };

        top_signs_done(&top->signs);
        if (top_view(top)->screen != SCREEN_UNITS || !time_spans_meet(span, strip->vitals.coverage.extent) ||
            top->window.since_ns < strip->span.since_ns)
                return 0;
        return signs_narrow(&strip->vitals, &top_view(top)->scope.row, &narrowed)
                       ?: top_signs_make(&top->signs, &narrowed, span, &top->rows);
}

/* Returns the number of units. JSON stays in the order of CPU use. */
static size_t rank_rows(struct top *top)
{
        size_t n_units = 0;

        ARRAY_FOREACH(row, &top->rows) {
                const struct signs *signs = top->for_json ? NULL : top_signs_of(&top->signs, row);
                bool is_in_unit = row->kind != ROW_ALL && row->kind < ROW_FUNCTION;
                struct row *unit =
                        is_in_unit ? top_rows_find(&top->rows, (struct row){ .kind = ROW_UNIT, .unit = row->unit })
                                   : row;

                n_units += row->kind == ROW_UNIT;
                row->rank_ns = MAX(row->total_ns, signs ? (uint64_t)fmin(signs->weight_s * NS_PER_S, 1e19) : 0);
                unit->unit_ns = is_in_unit ? MAX(unit->unit_ns, row->rank_ns) : UINT64_MAX;
        }
        ARRAY_FOREACH(row, &top->rows)
                if (row->kind == ROW_CGROUP || row->kind == ROW_PROCESS)
                        row->unit_ns =
                                top_rows_find(&top->rows, (struct row){ .kind = ROW_UNIT, .unit = row->unit })
                                        ->unit_ns;
        return n_units;
}

int top_make_table(struct top *top)
{
        struct top_view *view = top_view(top);
        struct top_rows *rows = &top->rows;

        if (sum_slices(top) < 0 || add_selected(rows, &view->selected) < 0 || add_signs(top) < 0)
                return -ENOMEM;

        const struct row *all = top_rows_find(rows, (struct row){ .kind = ROW_ALL });
        top->scope_ns = all ? all->total_ns : 0;
        size_t n_units = rank_rows(top);
        if (make_notes(top) < 0)
                return -ENOMEM;

        bool of_functions = view->screen == SCREEN_FUNCTIONS;
        int (*compare)(const void *, const void *) =
                of_functions && !top->by_total ? compare_by_self : compare_by_total;
        top->n_functions_left_out = 0;
        if (of_functions) {
                filter_rows(rows, view);
                top->n_functions_left_out = keep_first(rows, compare, view->selected.row.key);
        }
        if (rows->items)
                array_sort(rows, compare);
        filter_rows(rows, view);
        if (n_units > 1 && !*view->filter && !top->for_json)
                fold_processes(rows, view->selected.row.key);

        top->selected = view->selected.texts.count > 0 ? MIN(top->selected, saturating_sub(rows->count, 1)) : 0;
        ARRAY_FOREACH(row, rows)
                if (row->key == view->selected.row.key)
                        top->selected = (size_t)(row - rows->items);
        return 0;
}

double top_cpus(const struct top *top, uint64_t cpu_ns)
{
        return top->recorded_ns > 0 ? (double)cpu_ns / (double)top->recorded_ns : 0;
}
