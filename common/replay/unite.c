#include "unite.h"

#include "input.h"

#include <inttypes.h>
#include <perfrec/feature-parse.h>

#define NOTES_MAX 1024U
#define GAPS_MAX 2048U
/* Less may be a delay between the readings of the two clocks. */
#define CLOCK_STEP_MIN_NS (100 * NS_PER_MS)

static uint64_t united_sample_type(uint64_t type)
{
        return (type | SINK_FIELDS) & ~(uint64_t)(PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CGROUP);
}

/* What is counted and how a sample is laid out, but not the rate. */
static uint64_t hash_event(uint64_t seed, const struct file_event *event)
{
        const struct perf_event_attr *attr = &event->attr;
        const uint64_t words[] = {
                attr->type,
                attr->config,
                attr->config1,
                attr->config2,
                attr->bp_type,
                attr->exclude_user,
                attr->exclude_kernel,
                united_sample_type(attr->sample_type) | PERF_SAMPLE_PERIOD,
                attr->sample_type & PERF_SAMPLE_READ ? attr->read_format : 0,
                attr->branch_sample_type,
                attr->sample_regs_user,
                attr->sample_regs_intr,
        };

        return hash_text(hash_bytes(seed, words, sizeof(words)), event->name);
}

/* Walks a file's groups, of which a lone event is one. */
struct groups {
        const struct file_events *events;
        size_t first, count;
        uint64_t key;
        struct u64map repeats;
};

static void groups_done(struct groups *groups)
{
        u64map_done(&groups->repeats);
}

static int groups_next(struct groups *groups)
{
        groups->first += groups->count;
        if (groups->first >= groups->events->count)
                return 0;

        const struct file_event *leader = &groups->events->items[groups->first];
        uint64_t key = 0;
        groups->count = MIN(MAX(leader->group_size, 1), groups->events->count - groups->first);
        for (size_t i = 0; i < groups->count; i++)
                key = hash_event(key, leader + i);

        /* What one file keeps apart stays apart. */
        uint64_t n_repeats = u64map_get(&groups->repeats, key);
        groups->key = key + n_repeats;
        return u64map_put(&groups->repeats, key, n_repeats + 1) < 0 ? -ENOMEM : 1;
}

uint32_t *united_map_events(const struct united *united, const struct file_events *events)
{
        _cleanup_(groups_done) struct groups groups = { .events = events };
        _cleanup_free_ uint32_t *map = calloc(events->count, sizeof(*map));
        int r = -ENOMEM;

        while (map && (r = groups_next(&groups)) > 0) {
                uint64_t entry = u64map_get(&united->first_events, groups.key);

                for (size_t i = 0; i < groups.count; i++)
                        map[groups.first + i] = entry > 0 ? (uint32_t)(entry - 1 + i) : READER_NO_EVENT;
        }
        return r < 0 ? NULL : TAKE_PTR(map);
}

static int add_event(struct united *united, const struct file_event *event, size_t group_size)
{
        struct file_event *added = file_events_add(&united->description->events, &event->attr, event->name);
        if (!added)
                return -ENOMEM;

        added->attr.sample_type = united_sample_type(event->attr.sample_type);
        added->attr.sample_id_all = 1;
        added->attr.write_backward = 0;
        added->group_size = group_size > 1 ? (uint32_t)group_size : 0;
        united->has_sched_event |= startswith(event->name, "sched:") != NULL;
        return event->group_name && !(added->group_name = strdup(event->group_name)) ? -ENOMEM : 0;
}

/* Where rates differ, each sample has to say its own weight. Returns whether the frequency no longer holds. */
static bool join_rate(struct perf_event_attr *united, const struct perf_event_attr *attr)
{
        bool differs = attr->freq != united->freq || attr->sample_period != united->sample_period;

        if (attr->sample_type & PERF_SAMPLE_PERIOD || differs)
                united->sample_type |= PERF_SAMPLE_PERIOD;
        return differs && united->freq;
}

/* Returns 1 if there is a new tracepoint among them. */
static int add_events(struct united *united, const struct file_events *events, const struct selection *selection)
{
        _cleanup_(groups_done) struct groups groups = { .events = events };
        struct file_events *all = &united->description->events;
        bool new_tracepoint = false;
        int r;

        while ((r = groups_next(&groups)) > 0) {
                const struct file_event *leader = &events->items[groups.first];
                uint64_t entry = u64map_get(&united->first_events, groups.key);
                bool wanted = false;

                for (size_t i = 0; i < groups.count; i++)
                        wanted |= selection_has_event(selection, leader[i].name);
                if (wanted && entry == 0 && u64map_put(&united->first_events, groups.key, all->count + 1) < 0)
                        return -ENOMEM;
                for (size_t i = 0; wanted && i < groups.count; i++) {
                        if (entry > 0)
                                united->has_mixed_rates |=
                                        join_rate(&all->items[entry - 1 + i].attr, &leader[i].attr);
                        else if (add_event(united, &leader[i], i == 0 ? groups.count : 0) < 0)
                                return -ENOMEM;
                        new_tracepoint |= entry == 0 && leader[i].attr.type == PERF_TYPE_TRACEPOINT;
                }
        }
        return r < 0 ? r : new_tracepoint;
}

/* A later value replaces an earlier one, but notes add up. */
static int add_fact(struct strings *facts, const char *fact)
{
        static const char *const about_time[] = { FACT_START_NS "=", FACT_END_NS "=", FACT_RECOVERED "=",
                                                  FACT_PAUSED "=",   FACT_GAP "=",    FACT_CLOCK_STEP "=" };
        size_t key_bytes = strcspn(fact, "=") + 1;

        for (size_t i = 0; i < ELEMENTSOF(about_time); i++)
                if (startswith(fact, about_time[i]))
                        return 0;
        if (strings_contain(facts, fact))
                return 0;
        if (startswith(fact, FACT_NOTE "="))
                return facts->count < NOTES_MAX ? strings_add(facts, fact) : 0;

        ARRAY_FOREACH(known, facts)
                if (strncmp(*known, fact, key_bytes) == 0) {
                        char *copy = strdup(fact);
                        if (!copy)
                                return -ENOMEM;
                        free(*known);
                        *known = copy;
                        return 0;
                }
        return strings_add(facts, fact);
}

static int add_facts(struct strings *facts, const struct strings *more)
{
        ARRAY_FOREACH(fact, more)
                if (add_fact(facts, *fact) < 0)
                        return -ENOMEM;
        return 0;
}

/* Readers want these two before any mapping. The sink lists the others as it synthesizes them. */
static int add_build_ids(struct build_id_list *list, const struct feature_set *features)
{
        _cleanup_(build_id_list_done) struct build_id_list listed = { 0 };

        if (list->entries.count == 0 && feature_parse_build_ids(features, &listed) == -ENOMEM)
                return -ENOMEM;
        ARRAY_FOREACH(entry, &listed.entries)
                if ((streq(entry->path, KERNEL_NAME) || streq(entry->path, VDSO_NAME)) &&
                    build_id_list_add(list, &entry->id, entry->kernel, entry->path) < 0)
                        return -ENOMEM;
        return 0;
}

static int add_head(struct united *united, const struct input *input, const struct reader_file *file,
                    const struct selection *selection)
{
        struct description *description = united->description;
        struct feature_cpus cpus = { 0 };

        int r = add_events(united, &file->events, selection);
        if (r > 0 && feature_set_has(&description->features, FEATURE_TRACING_DATA))
                r = feature_set_join_tracing(&description->features, &file->features);
        if (r < 0)
                return r;

        (void)feature_parse_nrcpus(&file->features, &cpus);
        description->n_cpus = MAX(description->n_cpus, MAX(cpus.n_available, 1));

        /* Our compressed files have the field unasked. It would keep quipper from reading a plain one. */
        bool unasked = input->ours && feature_set_has(&file->features, FEATURE_COMPRESSED);
        if (!unasked || description->compression_level != COMPRESSION_NONE)
                ARRAY_FOREACH(event, &file->events)
                        united->has_cgroup_field |= (event->attr.sample_type & PERF_SAMPLE_CGROUP) != 0;

        if (feature_set_fill(&description->features, &file->features) < 0 ||
            add_build_ids(&description->build_ids, &file->features) < 0)
                return -ENOMEM;
        return add_facts(&description->facts, &input->facts);
}

/* A file has room for one relation of the two clocks, but a suspend or a step changes it. */
static int add_time(struct united *united, const struct input *input, struct time_span overlap)
{
        struct clock_pair now = { input->clock.wall_ns > 0 ? clock_pair_to_wall(input->clock, overlap.since_ns) : 0,
                                  overlap.since_ns };
        uint64_t expected_ns = clock_pair_to_wall(united->clock, now.sample_ns);

        if (united->description->n_cpus == 0 || now.sample_ns < united->start.sample_ns) {
                united->start = united->clock = now;
        } else if (now.wall_ns > 0 && united->clock.wall_ns > 0 && now.sample_ns > united->clock.sample_ns &&
                   MAX(now.wall_ns, expected_ns) - MIN(now.wall_ns, expected_ns) >= CLOCK_STEP_MIN_NS &&
                   united->n_clock_steps < CLOCK_STEPS_MAX) {
                united->clock = now;
                united->n_clock_steps++;
                if (strings_addf(&united->description->facts, FACT_CLOCK_STEP "=%" PRIu64 " %" PRIu64,
                                 now.sample_ns, now.wall_ns) < 0)
                        return -ENOMEM;
        }
        united->end_ns = MAX(united->end_ns, overlap.until_ns);
        return time_spans_add_recorded(&united->recorded, input, overlap);
}

static int add_gap(struct united *united, uint64_t since_ns, uint64_t until_ns)
{
        struct strings *facts = &united->description->facts;

        if (saturating_sub(until_ns, since_ns) < GAP_MIN_NS)
                return 0;
        return facts->count < NOTES_MAX + GAPS_MAX
                       ? strings_addf(facts, FACT_GAP "=%" PRIu64 " %" PRIu64, since_ns, until_ns)
                       : 0;
}

static int add_gaps(struct united *united)
{
        uint64_t since_ns = united->start.sample_ns;

        time_spans_merge(&united->recorded);
        ARRAY_FOREACH(span, &united->recorded) {
                if (add_gap(united, since_ns, span->since_ns) < 0)
                        return -ENOMEM;
                since_ns = span->until_ns;
        }
        return add_gap(united, since_ns, united->end_ns);
}

static int ignore_sample(_unused_ void *context, _unused_ const struct replay_source *source,
                         _unused_ struct reader_record *record, _unused_ const struct view *view)
{
        return 0;
}

static int take_end(void *context, const struct replay_source *source)
{
        *(uint64_t *)context = source->covered.until_ns;
        return 0;
}

/* Only its last record tells where the gap after an open file begins. */
static int find_end(const struct input *input, const struct selection *selection, uint64_t *until_ns,
                    struct error *error)
{
        _cleanup_(strings_done) struct strings problems = { 0 };

        return replay_run(&(struct replay_part){ input, 1, selection }, 1,
                          &(struct replay_handler){ .context = until_ns, .sample = ignore_sample, .end = take_end },
                          &problems, error);
}

static int add_input(struct united *united, const struct input *input, const struct selection *selection,
                     bool is_last, struct error *error)
{
        struct time_span overlap = input_overlap(input, selection);
        _cleanup_close_ int fd = -1;
        _cleanup_(reader_freep) struct reader *reader = NULL;

        int r = overlap.since_ns <= overlap.until_ns ? input_open_reader(input, &fd, &reader, error) : 0;
        if (r <= 0)
                return r;

        if (input->ours && input->end_ns == TIME_NEVER && !is_last &&
            (r = find_end(input, selection, &overlap.until_ns, error)) < 0)
                return r;
        r = add_time(united, input, overlap) ?: add_head(united, input, reader_file(reader), selection);
        if (r == -EBADMSG)
                return error_set(error, r,
                                 "%s: its tracepoint formats cannot be joined to those of the other files",
                                 input->path);
        return r < 0 ? error_no_memory(error) : 0;
}

static int finish_events(struct united *united, struct error *error)
{
        struct description *description = united->description;
        uint64_t id = 0;

        if (description->events.count == 0)
                return error_set(error, -ENODATA,
                                 description->n_cpus == 0 ? "No file covers that time"
                                                          : "No file has such an event");
        if (description->events.count > MIN(READER_MAX_EVENTS, READER_MAX_IDS / description->n_cpus))
                return error_set(error, -E2BIG, "%zu events on %u CPUs are too many for one file",
                                 description->events.count, description->n_cpus);

        ARRAY_FOREACH(event, &description->events) {
                if (united->has_cgroup_field)
                        event->attr.sample_type |= PERF_SAMPLE_CGROUP;
                for (uint32_t cpu = 0; cpu < description->n_cpus; cpu++)
                        if (array_append(&event->ids, ++id) < 0)
                                return error_no_memory(error);
        }
        return 0;
}

int unite_inputs(const struct cut *cut, struct united *united, struct error *error)
{
        const struct input *first = NULL;

        united->description = description_new();
        if (!united->description)
                return error_no_memory(error);
        united->description->compression_level = cut->compression_level;
        united->has_cgroup_field = cut->all_cgroups;

        for (const struct replay_part *part = cut->parts; part < cut->parts + cut->n_parts; part++)
                for (size_t i = 0; i < part->n_inputs; i++) {
                        const struct input *input = &part->inputs[i];

                        first = first ?: input;
                        if (input->boot != first->boot)
                                return error_set(error, -EXDEV, "%s and %s are not of the same boot", first->path,
                                                 input->path);
                        int r = add_input(united, input, part->selection, i + 1 == part->n_inputs, error);
                        if (r < 0)
                                return r;
                }
        if (add_gaps(united) < 0 || (cut->facts && add_facts(&united->description->facts, cut->facts) < 0) ||
            (united->has_mixed_rates && add_fact(&united->description->facts, FACT_MIXED_RATES "=1") < 0))
                return error_no_memory(error);
        return finish_events(united, error);
}

void united_done(struct united *united)
{
        description_unref(united->description);
        u64map_done(&united->first_events);
        array_done(&united->recorded);
}
