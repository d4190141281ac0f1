/* Writes a made-up store with the daemon's task table, sink and writer. tests/support/made_store.py gives it
 * commands in time order, and it makes up the samples between them. */
#include "elf-ranges.h"
#include "made-samples.h"

#include <perfrec/file.h>
#include <perfrec/sink.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>
#include <perfrec/tasks.h>
#include <perfrec/vital-entry.h>
#include <perfrec/writer.h>

#define COMMIT_NS (500 * NS_PER_MS)
#define COMPRESSION_LEVEL 3

enum command_kind {
        COMMAND_NAMES,   /* a build-id, and the names of its functions, each with a NUL */
        COMMAND_FACT,    /* KEY=VALUE with a NUL */
        COMMAND_FEATURE, /* a number of 8 bytes, and the section that replaces this machine's */
        COMMAND_RECORD,  /* a side-band record */
        COMMAND_STACKS,  /* see sampler_add_stacks() */
        COMMAND_RUN,     /* a struct run */
        COMMAND_BEGIN,   /* a struct beginning */
        COMMAND_END,
        COMMAND_COMMIT,
        COMMAND_VITALS, /* a struct vital_plan, and the cgroup and the process, each with a NUL */
};

/* An entry for each step of the time. */
struct vital_plan {
        uint64_t since_ns, until_ns, step_ns, seed;
        double value, final_value; /* a counter's for a second, or a level's */
        double swing;
        uint32_t vital, pid;
};

struct planted_vital {
        struct vital_plan plan;
        char *texts;
        uint64_t told_ns;
};

struct command {
        uint64_t time_ns;
        uint32_t kind, n_bytes;
};

struct beginning {
        uint64_t wall_ns, rate_hz, n_cpus;
        uint64_t is_live; /* nothing is written before its time has come */
};

struct maker {
        int symbols_fd, folder_fd, fd;
        struct store_file file;
        struct beginning beginning;
        uint64_t start_ns, commit_ns;
        struct strings facts;
        struct feature_set features;
        struct build_id_list kernel_ids;
        struct description *description;
        struct task_table *tasks;
        struct sink *sink;
        struct writer *writer;
        struct sampler sampler;
        ARRAY(struct planted_vital) vitals;
        struct error error;
};

static int write_names(struct maker *maker, const struct buffer *payload)
{
        const struct build_id id = build_id_make(payload->data, BUILD_ID_MAX_BYTES);
        _cleanup_(elf_ranges_done) struct elf_ranges ranges = { 0 };
        _cleanup_(buffer_done) struct buffer names = { 0 };
        uint64_t start = FUNCTION_BYTES;

        buffer_append_string(&names, "");
        for (size_t at = id.size; at < payload->size; start += FUNCTION_BYTES) {
                const char *name = (const char *)payload->data + at;

                elf_ranges_add(&ranges, start, start + FUNCTION_BYTES, (uint32_t)names.size);
                buffer_append_string(&names, name);
                at += strlen(name) + 1;
        }

        _cleanup_close_ int folder_fd = store_open_folder(maker->symbols_fd, SYMBOL_FOLDER(&id, SYMBOL_FILE_DEBUG));
        _cleanup_close_ int fd = openat(folder_fd, symbol_file_names[SYMBOL_FILE_DEBUG],
                                        O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, STORE_FILE_MODE);
        return fd < 0 ? -errno : elf_ranges_write(&ranges, &names, &id, fd);
}

static int apply_record(struct maker *maker, const void *record, uint64_t time_ns)
{
        const struct record_mmap2 *mapping = record;

        if (mapping->header.type == PERF_RECORD_MMAP2 && mapping->pid == KERNEL_PID) {
                const struct build_id id = build_id_make(mapping->id, mapping->id_size);

                if (build_id_list_add(&maker->kernel_ids, &id, true, KERNEL_NAME) < 0)
                        return -ENOMEM;
        }
        return task_table_apply(maker->tasks, record, time_ns, NULL);
}

static int describe(struct maker *maker)
{
        const struct perf_event_attr attr = {
                .type = PERF_TYPE_SOFTWARE,
                .size = ATTR_BYTES,
                .config = PERF_COUNT_SW_CPU_CLOCK,
                .freq = 1,
                .sample_freq = maker->beginning.rate_hz,
                .sample_type = MADE_SAMPLE_FIELDS,
                .read_format = PERF_FORMAT_ID | PERF_FORMAT_LOST,
                .sample_max_stack = MADE_FRAMES_MAX,
                .sample_id_all = 1,
                .exclude_guest = 1,
                .use_clockid = 1,
                .clockid = CLOCK_MONOTONIC,
        };
        _cleanup_close_ int root_fd = open("/", O_PATH | O_CLOEXEC);

        description_unref(maker->description);
        struct description *description = maker->description = description_new();
        struct file_event *event = description ? file_events_add(&description->events, &attr, "cpu-clock") : NULL;
        if (!event)
                return -ENOMEM;

        description->compression_level = COMPRESSION_LEVEL;
        while (description->n_cpus < maker->beginning.n_cpus)
                if (array_append(&event->ids, ++description->n_cpus) < 0)
                        return -ENOMEM;

        const struct feature_input input = { .root_fd = root_fd,
                                             .n_cpus = description->n_cpus,
                                             .events = &description->events,
                                             .command_line = &(struct strings){ 0 },
                                             .clock_id = CLOCK_MONOTONIC };
        int r = feature_set_build(&description->features, FEATURES_OF_HOST, &input, &maker->error);
        for (enum feature feature = 0; r >= 0 && feature < FEATURE_COUNT; feature++)
                if (feature_set_has(&maker->features, feature))
                        r = feature_set_put(&description->features, feature, maker->features.sections[feature].data,
                                            maker->features.sections[feature].size);
        if (r >= 0)
                r = strings_extend(&description->facts, &maker->facts);
        return r < 0 ? r : build_id_list_extend(&description->build_ids, &maker->kernel_ids);
}

static int begin_file(struct maker *maker, const struct beginning *beginning, uint64_t time_ns)
{
        bool is_alike = beginning->rate_hz == maker->beginning.rate_hz;

        maker->beginning = *beginning;
        maker->start_ns = time_ns;
        maker->commit_ns = time_ns + COMMIT_NS;
        int r = is_alike ? 0 : describe(maker);
        if (r < 0)
                return r;

        maker->fd = store_create(maker->folder_fd, beginning->wall_ns, &maker->file);
        if (maker->fd < 0)
                return maker->fd;

        const struct clock_pair start = { beginning->wall_ns, time_ns };
        r = sink_begin(maker->sink, maker->description, time_ns);
        if (r >= 0)
                r = writer_begin(maker->writer, maker->fd, maker->description, start, &maker->error);
        return r < 0 ? r : store_advance(maker->folder_fd, &maker->file, STORE_OPEN);
}

static int take_sample(void *context, struct perf_event_header *record)
{
        struct maker *maker = context;
        struct sample sample;
        struct view view;

        int r = sample_parse(&maker->description->events.items[0].attr, record, &sample);
        if (r < 0)
                return r;
        task_table_view(maker->tasks, sample.pid, sample.tid, sample.cgroup_id, sample.time_ns, &view);
        return sink_sample(maker->sink, 0, &sample, &view);
}

static int sample_until(struct maker *maker, uint64_t time_ns)
{
        return sampler_advance(&maker->sampler, time_ns, NS_PER_S / maker->beginning.rate_hz, take_sample, maker);
}

static int plant_vital(struct maker *maker, const struct buffer *payload)
{
        struct planted_vital *vital = array_push(&maker->vitals);
        size_t n_bytes = payload->size - sizeof(vital->plan);

        if (!vital || !(vital->texts = malloc(n_bytes)))
                return -ENOMEM;
        memcpy(&vital->plan, payload->data, sizeof(vital->plan));
        memcpy(vital->texts, payload->data + sizeof(vital->plan), n_bytes);
        vital->told_ns = vital->plan.since_ns;
        return 0;
}

static uint64_t planted_value(const struct vital_plan *plan, uint64_t time_ns, double factor)
{
        double progress = (double)(time_ns - plan->since_ns) / (double)MAX(plan->until_ns - plan->since_ns, 1);
        double chance = (double)(hash_bytes(plan->seed, &time_ns, sizeof(time_ns)) % 2001) / 1000 - 1;

        return (uint64_t)((plan->value + (plan->final_value - plan->value) * progress) *
                                  (1 + plan->swing * chance) * factor +
                          0.5);
}

/* As the daemon does, it states a level before it tells of a change. */
static int tell_vital(struct maker *maker, struct planted_vital *vital, uint64_t until_ns)
{
        const struct vital_plan *plan = &vital->plan;
        struct vital_entry entry = { .subject = { vital->texts, strchr(vital->texts, '\0') + 1, plan->pid },
                                     .vital = (enum vital)plan->vital,
                                     .since_ns = vital->told_ns,
                                     .until_ns = vital->told_ns,
                                     .value = planted_value(plan, vital->told_ns, 1) };
        bool is_level = vital_is_level(entry.vital);
        uint64_t before = entry.value;

        int r = is_level ? sink_vital(maker->sink, &entry) : 0;
        entry.until_ns = vital->told_ns = until_ns;
        entry.value = planted_value(plan, until_ns, is_level ? 1 : (double)(until_ns - entry.since_ns) / NS_PER_S);
        return r < 0 || entry.value == (is_level ? before : 0) ? r : sink_vital(maker->sink, &entry);
}

/* A file's end ends a step. */
static int tell_vitals(struct maker *maker, uint64_t time_ns, bool is_end)
{
        int r = 0;

        ARRAY_FOREACH(vital, &maker->vitals) {
                uint64_t last_ns = MIN(vital->plan.until_ns, is_end ? time_ns : TIME_NEVER);

                vital->told_ns = MAX(vital->told_ns, maker->start_ns);
                while (r >= 0 && vital->told_ns < last_ns &&
                       MIN(vital->told_ns + vital->plan.step_ns, last_ns) <= time_ns)
                        r = tell_vital(maker, vital, MIN(vital->told_ns + vital->plan.step_ns, last_ns));
        }
        return r;
}

static int commit(struct maker *maker, uint64_t time_ns)
{
        if (maker->beginning.is_live) {
                const struct timespec due = timespec_from_ns(maker->beginning.wall_ns + time_ns - maker->start_ns);

                clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &due, NULL);
        }

        int r = tell_vitals(maker, time_ns, false);
        struct buffer *records = sink_flush(maker->sink);

        if (r >= 0 && records->size > 0)
                r = writer_commit(maker->writer, records->data, records->size);
        buffer_clear(records);
        task_table_expire(maker->tasks, time_ns);
        return r;
}

static int end_file(struct maker *maker, uint64_t time_ns)
{
        struct file_summary summary;

        int r = tell_vitals(maker, time_ns, true) ?: commit(maker, time_ns);
        sink_end(maker->sink, time_ns, &summary);
        if (r >= 0)
                r = writer_end(maker->writer, &summary, &maker->error);
        build_id_list_done(&summary.build_ids);
        if (r >= 0)
                r = store_advance(maker->folder_fd, &maker->file, STORE_CLOSED);
        closep(&maker->fd);
        return r;
}

static int pass_time(struct maker *maker, uint64_t until_ns)
{
        if (maker->fd < 0) {
                sampler_skip(&maker->sampler, until_ns);
                return 0;
        }
        for (; maker->commit_ns < until_ns; maker->commit_ns += COMMIT_NS) {
                int r = sample_until(maker, maker->commit_ns) ?: commit(maker, maker->commit_ns);
                if (r < 0)
                        return r;
        }
        return sample_until(maker, until_ns);
}

static int obey(struct maker *maker, const struct command *command, const struct buffer *payload)
{
        const void *data = payload->data;

        switch (command->kind) {
        case COMMAND_NAMES:
                return write_names(maker, payload);
        case COMMAND_FACT:
                return strings_add(&maker->facts, data);
        case COMMAND_FEATURE:
                return feature_set_put(&maker->features, (enum feature)(*(const uint64_t *)data), payload->data + 8,
                                       payload->size - 8);
        case COMMAND_RECORD:
                return apply_record(maker, data, command->time_ns);
        case COMMAND_STACKS:
                return sampler_add_stacks(&maker->sampler, data, payload->size / sizeof(uint64_t));
        case COMMAND_RUN:
                return sampler_add_run(&maker->sampler, data);
        case COMMAND_BEGIN:
                return begin_file(maker, data, command->time_ns);
        case COMMAND_END:
                return end_file(maker, command->time_ns);
        case COMMAND_COMMIT:
                return commit(maker, command->time_ns);
        case COMMAND_VITALS:
                return plant_vital(maker, payload);
        default:
                return -EINVAL;
        }
}

static int obey_all(struct maker *maker)
{
        _cleanup_(buffer_done) struct buffer payload = { 0 };
        int r = 0;

        for (struct command command; r >= 0 && fread(&command, sizeof(command), 1, stdin) == 1;) {
                buffer_clear(&payload);
                if (!buffer_reserve(&payload, (size_t)command.n_bytes + 1))
                        return -ENOMEM;
                payload.size = fread(payload.data, 1, command.n_bytes, stdin);
                r = payload.size == command.n_bytes ? pass_time(maker, command.time_ns) : -ENODATA;
                if (r >= 0)
                        r = obey(maker, &command, &payload);
        }
        return r;
}

static void maker_done(struct maker *maker)
{
        sink_free(maker->sink);
        writer_free(maker->writer);
        task_table_free(maker->tasks);
        description_unref(maker->description);
        strings_done(&maker->facts);
        feature_set_done(&maker->features);
        build_id_list_done(&maker->kernel_ids);
        sampler_done(&maker->sampler);
        ARRAY_FOREACH(vital, &maker->vitals)
                free(vital->texts);
        array_done(&maker->vitals);
}

int main(int argc, char **argv)
{
        if (argc != 3) {
                fputs("usage: made-store STORE RECORDING <COMMANDS\n", stderr);
                return EXIT_USAGE;
        }

        _cleanup_(maker_done) struct maker maker = {
                .symbols_fd = store_open_folder(AT_FDCWD, PATH_FORMAT("%s/" SYMBOL_STORE_NAME, argv[1])),
                .folder_fd = store_open_folder(AT_FDCWD, PATH_FORMAT("%s/%s", argv[1], argv[2])),
                .fd = -1,
                .tasks = task_table_new(NULL, 0),
                .sink = sink_new(),
                .writer = writer_new(),
        };
        int r = maker.tasks && maker.sink && maker.writer ? MIN(maker.symbols_fd, maker.folder_fd) : -ENOMEM;
        if (r >= 0)
                r = obey_all(&maker);
        if (r < 0)
                fprintf(stderr, "made-store: %s\n", maker.error.text[0] ? maker.error.text : strerror(-r));
        return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
