/* Where top's window is, and the reading of it. */
#include "top/top.h"

/* The daemon writes each sample within about this time. */
#define LAG_NS (1500 * NS_PER_MS)
#define EXTRA_LAG_MAX_NS (8 * NS_PER_S)
#define SLICES_MAX 15U
#define STEP_USUAL_NS (2 * NS_PER_S)
/* Parts of a CPU. The refreshes get what following the file leaves of the first, and at least the second. */
#define BUDGET 0.0065
#define BUDGET_MIN 0.003
#define PAUSE_MAX_NS (90 * NS_PER_S)
#define COST_GROWTH_MAX 4U

static uint64_t step_of(uint64_t width_ns)
{
        return width_ns < TOP_WIDTH_DEFAULT_NS ? NS_PER_S
                                               : MAX(STEP_USUAL_NS, ALIGN_TO(width_ns / SLICES_MAX, NS_PER_S));
}

static void slice_done(struct slice *slice)
{
        top_rows_done(&slice->rows);
        profile_done(&slice->profile);
        timeline_done(&slice->timeline);
}

static void drop_slices(struct top *top, size_t count)
{
        if (count == 0)
                return;
        for (size_t i = 0; i < count; i++)
                slice_done(&top->slices.items[i]);
        top->slices.count -= count;
        memmove(top->slices.items, top->slices.items + count, top->slices.count * sizeof(struct slice));
}

static void forget(struct top *top)
{
        drop_slices(top, top->slices.count);
        replay_bookmark_done(&top->bookmark);
        strip_done(&top->strip);
}

/* The last whole second that the files are likely to have. */
static uint64_t live_end_ns(const struct top *top)
{
        uint64_t end_ns = top->files.extent.until_ns;

        if (end_ns > 0 && !top->files.recording)
                return ALIGN_TO(end_ns, NS_PER_S);
        return saturating_sub(clock_read_ns(CLOCK_REALTIME), LAG_NS + top->extra_lag_ns) / NS_PER_S * NS_PER_S;
}

static void end_window_at(struct top *top, uint64_t until_ns)
{
        top->window = (struct time_span){ saturating_sub(until_ns, top->live_width_ns), until_ns };
}

void top_go_live(struct top *top, uint64_t width_ns)
{
        top->live = top->unplaced = true;
        top->costs = (struct top_costs){ 0 };
        top->live_width_ns = ALIGN_TO(width_ns, step_of(width_ns));
        end_window_at(top, live_end_ns(top));
}

int top_start(struct top *top, bool may_follow, struct error *error)
{
        const struct query *query = &top->files.profiling.query;
        const struct top_files *files = &top->files;
        const struct row all = row_make((struct row){ .kind = ROW_ALL });
        struct time_span asked;

        int r = top_files_open(&top->files, &asked, error);
        if (r < 0)
                return r;
        if (row_keep(&top->views[0].scope, &all) < 0)
                return error_no_memory(error);

        top->was_recording = files->recording;
        top->live_width_ns = TOP_WIDTH_DEFAULT_NS;
        if (!files->in_folders) {
                top->window.since_ns = asked.since_ns ?: MIN(files->extent.since_ns, asked.until_ns - 1);
                top->window.until_ns = asked.until_ns ?: MAX(files->extent.until_ns, top->window.since_ns + 1);
        } else if (asked.until_ns == 0 &&
                   (asked.since_ns == 0 || (may_follow && files->recording && query->when.length_ns > 0))) {
                top_go_live(top, query->when.length_ns ?: TOP_WIDTH_DEFAULT_NS);
                top->unplaced = !query->flushed || !files->recording;
                if (!top->unplaced)
                        end_window_at(top, query->now_wall_ns / NS_PER_S * NS_PER_S);
        } else {
                top->window.until_ns = asked.until_ns ?: MAX(query->now_wall_ns, asked.since_ns + 1);
                top->window.since_ns = asked.since_ns ?: saturating_sub(asked.until_ns, TOP_WIDTH_DEFAULT_NS);
        }
        return 0;
}

static struct time_span strip_span(const struct top *top)
{
        if (top->for_json)
                return (struct time_span){ saturating_sub(top->window.since_ns / NS_PER_S * NS_PER_S,
                                                          (VITALS_LAG_MAX_S + 1) * NS_PER_S),
                                           ALIGN_TO(top->window.until_ns, NS_PER_S) };
        return strip_span_for(top->strip.span, top->window, &top->files, top->live);
}

static int search(struct top *top, struct error *error)
{
        struct time_span span = strip_span(top);

        if (top->live)
                span.until_ns = TIME_NEVER;
        return top_files_search(&top->files, span, error);
}

static void advance_window(struct top *top)
{
        uint64_t end_ns = live_end_ns(top), until_ns = top->window.until_ns, step_ns = step_of(top->live_width_ns);
        bool set_back = until_ns > clock_read_ns(CLOCK_REALTIME);

        if (top->files.recording != top->was_recording || (top->files.recording && set_back))
                forget(top);
        if (top->unplaced || top->slices.count == 0 || !top->files.recording)
                end_window_at(top, end_ns);
        else
                end_window_at(top, until_ns + saturating_sub(end_ns, until_ns) / step_ns * step_ns);
        top->was_recording = top->files.recording;
        top->unplaced = false;
}

static bool strip_precedes(struct top *top, uint64_t time_ns)
{
        return top->live && top->strip.seconds && top->strip.span.until_ns == time_ns &&
               top->strip.scope_key == top_view(top)->scope.row.key;
}

static struct replay_bookmark *bookmark_of(struct top *top)
{
        return top->live ? &top->bookmark : NULL;
}

static int read_timeline(struct top *top, struct time_span span, struct timeline *ret, struct error *error)
{
        uint64_t began_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);

        int r = top_files_read_timeline(&top->files, span, READ_CPU, bookmark_of(top), ret, error);
        top->costs.following_ns += clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) - began_ns;
        top->costs.followed_ns += span.until_ns - span.since_ns;
        if (r >= 0 && strip_precedes(top, span.since_ns) &&
            strip_append_timeline(&top->strip, &top_view(top)->scope.row, ret, span) < 0)
                return error_no_memory(error);
        return r;
}

/* The profile may have more than the scope. */
static int read_profile(struct top *top, struct time_span span, struct profile *ret, struct error *error)
{
        _cleanup_(top_part_done) struct top_part part = { 0 };
        struct top_files *files = &top->files;
        const struct row *scope = &top_view(top)->scope.row;
        struct selection selection = files->profiling.query.selection;
        bool is_long = span.until_ns - span.since_ns > TOP_WIDTH_DEFAULT_NS;
        const struct profile_options options = { .pids = true,
                                                 .ignores_addresses = is_long,
                                                 .runtime_frames = files->profiling.options.runtime_frames,
                                                 .time = PROFILE_ON_CPU,
                                                 .cancel = files->cancel,
                                                 .parallel = is_long };
        char *unit = (char *)scope->unit;
        uint32_t pid = scope->pid;

        if (*unit && selection.units.count == 0)
                selection.units = (struct strings){ .items = &unit, .count = 1 };
        if (scope->kind == ROW_PROCESS && selection.pids.count == 0) {
                selection.pids.items = &pid;
                selection.pids.count = 1;
        }
        if (top_part_init(&part, files, &selection, span, bookmark_of(top)) < 0)
                return error_no_memory(error);

        int r = profile_build(&part.replay, 1, &options, files->profiling.symbolizer, ret, error);
        if (r >= 0 && strip_precedes(top, span.since_ns) && strip_append_profile(&top->strip, scope, ret, span) < 0)
                return error_no_memory(error);
        return r;
}

/* If refreshes are further apart than the window is wide, only the strip needs the time between. */
static int catch_up(struct top *top, struct error *error)
{
        _cleanup_(timeline_done) struct timeline timeline = { 0 };
        struct time_span between = { top->strip.span.until_ns, top->window.since_ns };

        if (!strip_precedes(top, between.since_ns) || between.since_ns >= between.until_ns ||
            between.since_ns < strip_span(top).since_ns)
                return 0;
        return read_timeline(top, between, &timeline, error);
}

static int read_slices(struct top *top, struct error *error)
{
        struct time_span window = top->window;
        uint64_t step_ns = window.until_ns - window.since_ns;
        size_t n_old = 0;

        if (top->live && top->costs.pause_ns < step_ns)
                step_ns = step_of(step_ns);
        while (n_old < top->slices.count && top->slices.items[n_old].span.since_ns != window.since_ns)
                n_old++;
        if (top->incomplete ||
            (n_old < top->slices.count && top->slices.items[top->slices.count - 1].span.until_ns > window.until_ns))
                n_old = top->slices.count;
        drop_slices(top, n_old);

        int r = catch_up(top, error);
        uint64_t since_ns =
                top->slices.count > 0 ? top->slices.items[top->slices.count - 1].span.until_ns : window.since_ns;
        for (; r >= 0 && since_ns < window.until_ns; since_ns += step_ns) {
                struct slice *slice = array_push(&top->slices);
                if (!slice)
                        return error_no_memory(error);

                slice->span = (struct time_span){ since_ns, MIN(since_ns + step_ns, window.until_ns) };
                r = top->profile_key != 0 ? read_profile(top, slice->span, &slice->profile, error)
                                          : read_timeline(top, slice->span, &slice->timeline, error);
        }
        return r;
}

static int make_rows(struct slice *slice, const struct top_view *view)
{
        const struct row *scope = &view->scope.row;
        const struct row *function = view->screen == SCREEN_CALLS ? &view->function.row : NULL;
        const uint64_t key[] = { view->screen, scope->key, function ? function->key : 0 };
        uint64_t rows_key = hash_bytes(0, key, sizeof(key));

        if (slice->rows_key == rows_key)
                return 0;
        top_rows_done(&slice->rows);
        slice->rows_key = rows_key;
        return view->screen == SCREEN_UNITS
                       ? top_rows_add_tasks(&slice->rows, scope, &slice->timeline)
                       : top_rows_add_functions(&slice->rows, scope, function, &slice->profile);
}

static bool take_missed(struct top *top)
{
        bool in_new_file = top->files.missed;

        top->files.missed = false;
        return atomic_exchange(&top->bookmark.missed, false) || in_new_file;
}

static int read_window(struct top *top, bool advance, struct error *error)
{
        const struct top_view *view = top_view(top);
        uint64_t profile_key = view->screen == SCREEN_UNITS ? 0 : view->scope.row.key;

        if (profile_key != top->profile_key) {
                drop_slices(top, top->slices.count);
                top->profile_key = profile_key;
                top->costs = (struct top_costs){ 0 };
        }

        int r = search(top, error);
        if (r >= 0 && top->live && (advance || top->unplaced)) {
                advance_window(top);
                r = search(top, error);
        }
        if (r < 0)
                return r;
        if (top->files.recording)
                symbolizer_refresh(top->files.profiling.symbolizer);

        r = read_slices(top, error);
        if (r >= 0 && take_missed(top)) {
                top->extra_lag_ns = MIN(top->extra_lag_ns + NS_PER_S / 2, EXTRA_LAG_MAX_NS);
                forget(top);
                r = read_slices(top, error);
        }
        ARRAY_FOREACH(slice, &top->slices)
                if (r >= 0 && make_rows(slice, view) < 0)
                        r = error_no_memory(error);

        /* A bookmark holds its file open. */
        if (!top->live || !top->files.recording)
                replay_bookmark_done(&top->bookmark);
        top->incomplete = !top->live && top->files.recording && top->window.until_ns > live_end_ns(top);
        return r;
}

/* Waiting does not make following cheaper. Of the rest, a sudden rise counts only in part, since reading a binary's
 * names or a large folder is dear, but rare. */
static void note_cost(struct top_costs *costs, uint64_t cost_ns)
{
        double following = (double)costs->following_ns / (double)MAX(costs->followed_ns, 1);
        uint64_t rest_ns = saturating_sub(cost_ns, costs->following_ns);
        double pause_ns = (double)MIN(rest_ns, COST_GROWTH_MAX * (costs->last_ns ?: rest_ns)) /
                          MAX(BUDGET - following, BUDGET_MIN);

        costs->pause_ns = MIN((uint64_t)pause_ns, PAUSE_MAX_NS);
        costs->last_ns = rest_ns;
}

int top_read(struct top *top, bool advance, struct error *error)
{
        uint64_t began_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);

        top_rows_done(&top->rows);
        top->costs.following_ns = top->costs.followed_ns = 0;

        int r = read_window(top, advance, error);
        if (r < 0)
                forget(top);
        if (top_make_table(top) < 0)
                return error_no_memory(error);
        if (advance)
                note_cost(&top->costs, clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) - began_ns);
        return r;
}

static bool awaits_vitals(const struct top *top)
{
        return top->files.recording && top->strip.vitals.vitals.count > 0 &&
               top->strip.vitals_until_ns < top->window.until_ns;
}

int top_read_strip(struct top *top, struct error *error)
{
        const struct row *scope = &top_view(top)->scope.row;
        struct strip *strip = &top->strip;
        struct time_span span = strip_span(top);
        bool grows = (top->files.recording && (top->live || top->incomplete)) || awaits_vitals(top);
        bool holds = strip->seconds && strip->scope_key == scope->key && strip->span.since_ns == span.since_ns &&
                     strip->span.until_ns == span.until_ns && !(grows && clock_now_ns() >= strip->due_ns);
        /* Functions take most of what top may cost. */
        bool wants_vitals = awaits_vitals(top) && top_view(top)->screen == SCREEN_UNITS &&
                            clock_now_ns() >= strip->vitals_due_ns;

        if (holds && !wants_vitals)
                return 0;

        int r = search(top, error)
                        ?: holds ? strip_read_vitals(strip, &top->files, error)
                                 : strip_read(strip, &top->files, scope, span, error);
        if (top_view(top)->screen == SCREEN_UNITS && top_make_table(top) < 0)
                return error_no_memory(error);
        return r ?: 1;
}

uint64_t top_interval_ns(const struct top *top)
{
        uint64_t step_ns = top->live && top->files.recording ? step_of(top->live_width_ns) : STEP_USUAL_NS;

        return ALIGN_TO(MAX(top->costs.pause_ns, step_ns), step_ns);
}

uint64_t top_wait_ns(const struct top *top)
{
        uint64_t interval_ns = top_interval_ns(top);

        if (!top->live || !top->files.recording)
                return top->live || top->incomplete || awaits_vitals(top) ? interval_ns : TIME_NEVER;

        uint64_t delay_ns = interval_ns + LAG_NS + top->extra_lag_ns;
        return MIN(saturating_sub(top->window.until_ns + delay_ns, clock_read_ns(CLOCK_REALTIME)), delay_ns);
}

void top_done(struct top *top)
{
        forget(top);
        array_done(&top->slices);
        top_rows_done(&top->rows);
        top_signs_done(&top->signs);
        strings_done(&top->notes);
        for (struct top_view *view = top->views; view <= top_view(top); view++)
                top_view_done(view);
        top_files_done(&top->files);
}
