/* A replay into a sink and a writer. */
#include "unite.h"

#include <perfrec/quantity.h>
#include <perfrec/sink.h>
#include <perfrec/vital-input.h>
#include <perfrec/writer.h>

/* Each commit is a round, which is also what a reader has to hold in memory. */
#define COMMIT_BYTES (256 * KIB)
#define FIELDS_UP_TO_PERIOD                                                                                        \
        (SINK_FIELDS | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_PERIOD)

struct cutter {
        const struct cut *cut;
        struct error *error;
        struct united united;
        struct sink *sink;
        struct writer *writer;
        bool all_side_band;
        size_t n_inputs_left;
        struct u64map event_maps; /* by the index of each source that is being read */
        struct vital_scope scope;
        uint64_t scope_cgroup_id; /* the last that it was told of */
        struct summary summary;
        uint64_t *scratch; /* room for one record */
        uint64_t covered_ns, n_refused, n_stalls;
        bool has_vitals;
};

static void cutter_done(struct cutter *cutter)
{
        sink_free(cutter->sink);
        writer_free(cutter->writer);
        united_done(&cutter->united);
        u64map_done_free(&cutter->event_maps);
        vital_scope_done(&cutter->scope);
        summary_done(&cutter->summary);
        free(cutter->scratch);
}

static int commit(struct cutter *cutter)
{
        if (cutter->cut->cancel && atomic_load(cutter->cut->cancel))
                return error_set(cutter->error, -ECANCELED, "Interrupted");

        struct buffer *records = sink_flush(cutter->sink);
        int r = buffer_status(records) ?: writer_commit(cutter->writer, records->data, records->size);
        buffer_clear(records);
        if (r < 0)
                return error_set(cutter->error, r, "Cannot write: %m");
        return cutter->cut->grown ? cutter->cut->grown(cutter->cut->context, writer_file_bytes(cutter->writer)) : 0;
}

static inline int commit_if_due(struct cutter *cutter)
{
        return sink_pending_bytes(cutter->sink) < COMMIT_BYTES ? 0 : commit(cutter);
}

static int on_begin(void *context, const struct replay_source *source)
{
        struct cutter *cutter = context;
        _cleanup_free_ uint32_t *map = united_map_events(&cutter->united, &source->file->events);

        if (!map || u64map_put_pointer(&cutter->event_maps, source->index, map) < 0)
                return -ENOMEM;
        TAKE_PTR(map);

        if (source->alone)
                sink_restart_counters(cutter->sink);
        return 0;
}

static int learn_vital(void *context, const struct vital_entry *entry)
{
        return vital_scope_learn(&((struct cutter *)context)->scope, &entry->subject);
}

static int copy_vital(void *context, const struct vital_entry *entry)
{
        struct cutter *cutter = context;

        if (!vital_scope_has(&cutter->scope, &entry->subject, entry->vital))
                return 0;
        cutter->has_vitals = true;
        /* An open file reaches as far as these, though its samples may end sooner. */
        cutter->covered_ns = MAX(cutter->covered_ns, entry->until_ns);
        return sink_vital(cutter->sink, entry) == -ENOMEM ? -ENOMEM : commit_if_due(cutter);
}

/* After the input's samples, which show the cgroups of the selected tasks. */
static int copy_vitals(struct cutter *cutter, const struct replay_source *source)
{
        const struct selection *selection = cutter->scope.selection = source->selection;

        int r = selection_filters_tasks(selection)
                        ? input_visit_vitals(source->input, selection, &cutter->summary, false, learn_vital, cutter)
                        : 0;
        return r ?: input_visit_vitals(source->input, selection, &cutter->summary, false, copy_vital, cutter);
}

/* A sample brings the kernel's mapping with it. Of a file without one, perf would blame kptr_restrict. */
static int synthesize_kernel(struct cutter *cutter, const struct replay_source *source)
{
        struct view view;

        if (cutter->n_inputs_left > 0 || sink_totals(cutter->sink).of[ACCOUNT_WRITTEN] > 0)
                return 0;
        task_table_view(source->tasks, KERNEL_PID, KERNEL_PID, 0, source->covered.until_ns, &view);
        sink_synthesize(cutter->sink, &view, cutter->united.start.sample_ns);
        return commit(cutter);
}

static int on_end(void *context, const struct replay_source *source)
{
        struct cutter *cutter = context;

        free(u64map_pointer(u64map_remove(&cutter->event_maps, source->index)));
        cutter->covered_ns = MAX(cutter->covered_ns, source->covered.until_ns);
        progress_add(cutter->cut->progress, 1);
        cutter->n_inputs_left--;
        return copy_vitals(cutter, source) ?: commit(cutter) ?: synthesize_kernel(cutter, source);
}

static inline uint32_t united_event(const struct cutter *cutter, const struct replay_source *source, uint32_t event)
{
        return ((const uint32_t *)u64map_get_pointer(&cutter->event_maps, source->index))[event];
}

/* Files that overlap may use the same ids for different counters. */
static inline void make_counter_ids_unique(const struct replay_source *source,
                                           const struct sample_counters *counters)
{
        for (uint32_t i = 0; counters->id_distance > 0 && i < counters->count; i++)
                counters->values[i * counters->stride + counters->id_distance] ^= (uint64_t)source->index << 40;
}

/* Points the sample to a copy whose fields up to the period are those of the united event. */
static int reshape_sample(uint64_t *words, uint64_t from_type, uint64_t to_type, struct sample *sample)
{
        const uint64_t *from = (const uint64_t *)sample->record;
        size_t n_from = 1 + (size_t)__builtin_popcountll(from_type & FIELDS_UP_TO_PERIOD);
        size_t rest_bytes = sample->record->size - n_from * sizeof(uint64_t);
        size_t n = offsetof(struct sample_head, cpu) / sizeof(uint64_t);
        struct sample_head head = {
                .header = *sample->record, .ip = sample->ip, .pid = sample->pid, .tid = sample->tid
        };

        if (to_type & PERF_SAMPLE_ADDR)
                words[n++] = from[1 + __builtin_popcountll(from_type & SINK_FIELDS & ~(uint64_t)PERF_SAMPLE_CPU)];
        memcpy(&words[n++], (uint32_t[]){ sample->cpu, 0 }, sizeof(uint64_t));
        if (to_type & PERF_SAMPLE_PERIOD)
                words[n++] = sample->period;
        if (n * sizeof(uint64_t) + rest_bytes > RECORD_MAX_BYTES)
                return -E2BIG;

        head.header.size = (uint16_t)(n * sizeof(uint64_t) + rest_bytes);
        memcpy(words, &head, offsetof(struct sample_head, cpu));
        memcpy(words + n, from + n_from, rest_bytes);
        if (sample->counters.count > 0)
                sample->counters.values = words + n + (sample->counters.values - (from + n_from));
        sample->cgroup_offset = (uint32_t)(sample->cgroup_offset + (n - n_from) * sizeof(uint64_t));
        sample->record = (struct perf_event_header *)words;
        return 0;
}

static void on_skipped(void *context, const struct replay_source *source, struct reader_record *record)
{
        struct cutter *cutter = context;
        uint32_t event = united_event(cutter, source, record->event);

        make_counter_ids_unique(source, &record->sample.counters);
        if (event != READER_NO_EVENT)
                sink_skip_sample(cutter->sink, event, &record->sample);
}

static int refuse_sample(struct cutter *cutter, const struct replay_source *source, struct reader_record *record)
{
        cutter->n_refused += !source->file->events.items[record->event].is_unlisted;
        if (record->sample.counters.count > 0)
                on_skipped(cutter, source, record);
        return 0;
}

static int on_sample(void *context, const struct replay_source *source, struct reader_record *record,
                     const struct view *view)
{
        struct cutter *cutter = context;
        uint32_t event = united_event(cutter, source, record->event);
        if (event == READER_NO_EVENT)
                return error_set(cutter->error, -ESTALE, "%s: was replaced while it was read", source->input->path);

        const struct cut_filter *filter = &cutter->cut->filter;
        int r = filter->keeps ? filter->keeps(filter->context, source, record, view) : 1;
        if (r <= 0)
                return r < 0 ? r : refuse_sample(cutter, source, record);

        if (view->cgroup && view->cgroup->path && view->cgroup->id != cutter->scope_cgroup_id &&
            selection_filters_tasks(source->selection)) {
                cutter->scope_cgroup_id = view->cgroup->id;
                if (vital_scope_add(&cutter->scope, view->cgroup->path) < 0)
                        return -ENOMEM;
        }

        uint64_t from_type = source->file->events.items[record->event].attr.sample_type;
        uint64_t to_type = cutter->united.description->events.items[event].attr.sample_type;
        struct sample *sample = &record->sample;

        make_counter_ids_unique(source, &sample->counters);
        if ((from_type ^ to_type) & FIELDS_UP_TO_PERIOD &&
            reshape_sample(cutter->scratch, from_type, to_type, sample) < 0)
                sink_count(cutter->sink, sample->cpu, ACCOUNT_DROPPED_QUEUE, 1, sample->time_ns);
        else if (sink_sample(cutter->sink, event, sample, view) == 0) /* it counts what it cannot take */
                cutter->n_stalls++;
        return commit_if_due(cutter);
}

static void on_alive(void *context, const struct view *view, uint64_t time_ns)
{
        struct cutter *cutter = context;

        if (cutter->all_side_band)
                sink_synthesize(cutter->sink, view, time_ns);
}

/* A copy that ends with the sink's kind of trailer. NULL if that does not fit. */
static const struct perf_event_header *reshape_other(uint64_t *words, const struct reader_record *record)
{
        struct perf_event_header *copy = (struct perf_event_header *)words;
        size_t body_bytes = ALIGN_TO(record->body_bytes, sizeof(uint64_t));

        if (body_bytes + sizeof(record->trailer) > RECORD_MAX_BYTES)
                return NULL;
        words[body_bytes / sizeof(uint64_t) - 1] = 0;
        memcpy(copy, record->header, record->body_bytes);
        copy->size = (uint16_t)(body_bytes + sizeof(record->trailer));
        *record_trailer(copy) = record->trailer;
        return copy;
}

static int on_other(void *context, const struct replay_source *source, struct reader_record *record,
                    const struct view *view)
{
        struct cutter *cutter = context;
        uint32_t event = united_event(cutter, source, record->event);
        const struct perf_event_header *copy = reshape_other(cutter->scratch, record);
        if (!copy)
                return 0;

        switch (copy->type) {
        case PERF_RECORD_THROTTLE:
        case PERF_RECORD_UNTHROTTLE:
                if (event != READER_NO_EVENT)
                        sink_throttle(cutter->sink, event, copy);
                break;
        case PERF_RECORD_SWITCH:
        case PERF_RECORD_SWITCH_CPU_WIDE:
        case PERF_RECORD_NAMESPACES:
        case PERF_RECORD_TEXT_POKE:
        case RECORD_CALLCHAIN_DEFERRED:
                /* They do not say their cgroup. */
                if (event != READER_NO_EVENT && selection_has_cgroup(source->selection, NULL) &&
                    sink_pass(cutter->sink, event, copy, view) < 0)
                        return -ENOMEM;
                break;
        default:
                if (cutter->all_side_band)
                        sink_side_band(cutter->sink, copy, view);
        }
        return commit_if_due(cutter);
}

static void on_count(void *context, uint32_t cpu, enum account account, uint64_t count, uint64_t time_ns)
{
        struct cutter *cutter = context;

        /* These two count written samples, and do not say which. */
        if (!cutter->cut->filter.keeps || (account != ACCOUNT_LATE && account != ACCOUNT_UNRESOLVED))
                sink_count(cutter->sink, cpu, account, count, time_ns);
}

static bool wants_all_side_band(const struct cut *cut, const struct united *united)
{
        if (cut->side_band != CUT_SIDE_BAND_AUTO)
                return cut->side_band == CUT_SIDE_BAND_ALL;
        for (size_t i = 0; i < cut->n_parts; i++)
                if (selection_filters_tasks(cut->parts[i].selection))
                        return false;
        return united->has_sched_event;
}

static int cutter_begin(struct cutter *cutter, int fd)
{
        struct united *united = &cutter->united;

        int r = unite_inputs(cutter->cut, united, cutter->error);
        if (r < 0)
                return r;

        cutter->all_side_band = wants_all_side_band(cutter->cut, united);
        cutter->covered_ns = united->start.sample_ns;
        cutter->sink = sink_new();
        cutter->writer = writer_new();
        cutter->scratch = malloc(RECORD_MAX_BYTES);
        if (!cutter->sink || !cutter->writer || !cutter->scratch ||
            sink_begin(cutter->sink, united->description, united->start.sample_ns) < 0)
                return error_no_memory(cutter->error);

        r = writer_begin(cutter->writer, fd, united->description, united->start, cutter->error);
        return r < 0 ? error_prefix(cutter->error, r, "Cannot write") : 0;
}

static int cutter_end(struct cutter *cutter, struct cut_result *result)
{
        struct account_row totals = sink_totals(cutter->sink);
        struct file_summary summary;

        sink_end(cutter->sink, cutter->covered_ns, &summary);
        int r = writer_end(cutter->writer, &summary, cutter->error);
        build_id_list_done(&summary.build_ids);
        if (r < 0)
                return error_prefix(cutter->error, r, "Cannot write");

        result->n_samples = totals.of[ACCOUNT_WRITTEN];
        result->n_lost = account_row_lost(&totals);
        result->n_stalls = cutter->n_stalls;
        result->has_vitals = cutter->has_vitals &&
                             (cutter->scope.cgroups.count > 0 || !selection_filters_tasks(cutter->scope.selection));
        result->n_refused = cutter->n_refused;
        result->file_bytes = writer_file_bytes(cutter->writer);
        result->start = cutter->united.start;
        result->end_ns = summary.end_ns;
        result->end_wall_ns =
                result->start.wall_ns > 0 ? clock_pair_to_wall(cutter->united.clock, summary.end_ns) : 0;
        result->n_clock_steps = cutter->united.n_clock_steps;
        return 0;
}

int cut_write(const struct cut *cut, int fd, struct cut_result *ret, struct error *error)
{
        _cleanup_(cutter_done) struct cutter cutter = { .cut = cut, .error = error };
        _cleanup_(cut_result_done) struct cut_result result = { 0 };
        const struct replay_handler handler = {
                .context = &cutter,
                .cuts_stalls = true,
                .begin = on_begin,
                .sample = on_sample,
                .skipped = on_skipped,
                .alive = on_alive,
                .other = on_other,
                .count = on_count,
                .end = on_end,
        };

        for (size_t i = 0; i < cut->n_parts; i++)
                cutter.n_inputs_left += cut->parts[i].n_inputs;
        progress_begin(cut->progress, cutter.n_inputs_left);

        int r = cutter_begin(&cutter, fd);
        if (r >= 0)
                r = replay_run(cut->parts, cut->n_parts, &handler, &result.problems, error);
        progress_end(cut->progress);
        if (r >= 0)
                r = cutter_end(&cutter, &result);
        if (r < 0)
                return r;
        *ret = TAKE_STRUCT(result);
        return 0;
}

void cut_result_done(struct cut_result *result)
{
        strings_done(&result->problems);
}
