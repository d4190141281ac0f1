#include "protobuf.h"

#include <fcntl.h>
#include <inttypes.h>
#include <perfrec/interner.h>
#include <perfrec/pprof.h>
#include <perfrec/symbol-store.h>
#include <perfrec/text.h>
#include <perfrec/workload.h>
#include <zlib.h>

#define FLUSH_BYTES (64U << 10)

/* The field numbers of profile.proto. */
enum {
        TOP_SAMPLE_TYPE = 1,
        TOP_SAMPLE,
        TOP_MAPPING,
        TOP_LOCATION,
        TOP_FUNCTION,
        TOP_STRING,
        TOP_TIME = 9,
        TOP_DURATION,
        TOP_PERIOD_TYPE,
        TOP_PERIOD,
        TOP_COMMENT,
        TOP_DEFAULT_SAMPLE_TYPE
};
enum {
        TYPE_NAME = 1,
        TYPE_UNIT
};
enum {
        STACK_LOCATIONS = 1,
        STACK_VALUES,
        STACK_LABEL
};
enum {
        LABEL_KEY = 1,
        LABEL_TEXT
};
enum {
        MAPPING_ID = 1,
        MAPPING_START,
        MAPPING_LIMIT,
        MAPPING_OFFSET,
        MAPPING_FILE,
        MAPPING_BUILD_ID,
        MAPPING_HAS_FUNCTIONS,
        MAPPING_HAS_FILES,
        MAPPING_HAS_LINES,
        MAPPING_HAS_INLINED
};
enum {
        LOCATION_ID = 1,
        LOCATION_MAPPING,
        LOCATION_ADDRESS,
        LOCATION_LINE
};
enum {
        LINE_FUNCTION = 1,
        LINE_NUMBER
};
enum {
        FUNCTION_ID = 1,
        FUNCTION_NAME,
        FUNCTION_SYSTEM_NAME,
        FUNCTION_FILE,
        FUNCTION_START_LINE
};

/* Fields may come in any order, so a string or a function is written when it is first needed. */
struct encoder {
        const struct profile *profile;
        gzFile file;
        struct buffer out;
        struct buffer item, part; /* a message on its way into `out`, and one on its way into that */
        struct buffer escaped;
        struct strings texts;   /* the string table, without its empty first entry */
        struct u64map text_ids; /* by hash; after a collision, by the next free number */
        struct interner function_keys;
        struct buffer *task_labels;
        int status; /* the first failure */
};

static void note_status(struct encoder *encoder, int status)
{
        if (status < 0 && encoder->status == 0)
                encoder->status = status;
}

static int gzip_errno(int code)
{
        return code == Z_OK ? 0 : code == Z_ERRNO && errno > 0 ? -errno : code == Z_MEM_ERROR ? -ENOMEM : -EIO;
}

static void flush(struct encoder *encoder)
{
        note_status(encoder, buffer_status(&encoder->out));
        if (encoder->status == 0 &&
            gzfwrite(encoder->out.data, 1, encoder->out.size, encoder->file) != encoder->out.size)
                note_status(encoder, gzip_errno(Z_ERRNO));
        buffer_clear(&encoder->out);
}

static void finish_item(struct encoder *encoder, unsigned field)
{
        protobuf_nest(&encoder->out, field, &encoder->item);
        if (encoder->out.size >= FLUSH_BYTES || encoder->out.failed)
                flush(encoder);
}

static uint64_t text_id(struct encoder *encoder, const char *text)
{
        if (!*text || encoder->status < 0)
                return 0;

        uint64_t key = hash_text(0, text);
        for (uint64_t id; (id = u64map_get(&encoder->text_ids, key)) != 0; key++)
                if (strcmp(encoder->texts.items[id - 1], text) == 0)
                        return id;

        note_status(encoder, strings_add(&encoder->texts, text));
        note_status(encoder, u64map_put(&encoder->text_ids, key, encoder->texts.count));
        text_append_distinct(&encoder->escaped, text);
        protobuf_nest(&encoder->out, TOP_STRING, &encoder->escaped);
        return encoder->texts.count;
}

static void put_text(struct encoder *encoder, struct buffer *message, unsigned field, const char *text)
{
        protobuf_number(message, field, text_id(encoder, text));
}

static void write_type(struct encoder *encoder, unsigned field, const char *name, const char *unit)
{
        put_text(encoder, &encoder->item, TYPE_NAME, name);
        put_text(encoder, &encoder->item, TYPE_UNIT, unit);
        finish_item(encoder, field);
}

static const char *weight_unit(const struct profile_event *event)
{
        return event->nanoseconds ? "nanoseconds" : event->bytes ? "bytes" : "count";
}

/* Profile stores know CPU time and memory by the names that Go gives them. */
static const char *weight_name(const struct profile *profile, const struct profile_event *event)
{
        static const char *const names[] = {
                [PROFILE_ON_CPU] = "cpu", [PROFILE_OFF_CPU] = "off_cpu", [PROFILE_WALL] = "wall"
        };
        bool is_cpu_time =
                event->nanoseconds && (strstr(event->name, "cpu-clock") || strstr(event->name, "task-clock"));

        if (profile->events.count > 1)
                return event->name;
        return event->bytes ? "inuse_space" : names[is_cpu_time ? PROFILE_ON_CPU : event->time] ?: event->name;
}

static void write_header(struct encoder *encoder)
{
        const struct profile *profile = encoder->profile;

        protobuf_bytes(&encoder->out, TOP_STRING, "", 0);
        ARRAY_FOREACH(event, &profile->events) {
                char count_name[512] = "samples";
                if (profile->events.count > 1)
                        snprintf(count_name, sizeof(count_name), "%s_samples", event->name);
                write_type(encoder, TOP_SAMPLE_TYPE, count_name, "count");
                write_type(encoder, TOP_SAMPLE_TYPE, weight_name(profile, event), weight_unit(event));
        }
        if (profile->events.count > 0) {
                const struct profile_event *first = profile->events.items;
                write_type(encoder, TOP_PERIOD_TYPE, weight_name(profile, first), weight_unit(first));
                protobuf_number(&encoder->out, TOP_PERIOD, first->samples > 0 ? first->period / first->samples : 0);
                put_text(encoder, &encoder->out, TOP_DEFAULT_SAMPLE_TYPE, weight_name(profile, first));
        }
        protobuf_number(&encoder->out, TOP_TIME, profile->first_wall_ns);
        protobuf_number(&encoder->out, TOP_DURATION, profile->duration_ns);
        if (profile->lost_samples > 0) {
                char comment[64];
                snprintf(comment, sizeof(comment), "%" PRIu64 " samples were lost", profile->lost_samples);
                put_text(encoder, &encoder->out, TOP_COMMENT, comment);
        }
}

static void write_mappings(struct encoder *encoder)
{
        const struct profile *profile = encoder->profile;
        struct buffer *item = &encoder->item;
        struct u64map with_lines = { 0 };

        ARRAY_FOREACH(location, &profile->locations)
                if (profile_location_frame(profile, location, 0)->line > 0)
                        note_status(encoder, u64map_put(&with_lines, location->binary, true));

        for (size_t i = 0; i < profile->binaries.count; i++) {
                const struct profile_binary *binary = &profile->binaries.items[i];

                protobuf_number(item, MAPPING_ID, i + 1);
                /* The addresses in a file are offsets, as if it were mapped whole at 0. */
                protobuf_number(item, MAPPING_START, binary->start);
                protobuf_number(item, MAPPING_LIMIT, binary->end);
                protobuf_number(item, MAPPING_OFFSET, binary->kind == BINARY_FILE ? binary->start : 0);
                put_text(encoder, item, MAPPING_FILE, binary->path);
                put_text(encoder, item, MAPPING_BUILD_ID, BUILD_ID_TEXT(&binary->id));
                /* Even with unknown code: a reader would else take names from whatever file it has at that path. */
                protobuf_number(item, MAPPING_HAS_FUNCTIONS, true);
                for (unsigned field = MAPPING_HAS_FILES; field <= MAPPING_HAS_INLINED; field++)
                        protobuf_number(item, field, u64map_get(&with_lines, i));
                finish_item(encoder, TOP_MAPPING);
        }
        u64map_done(&with_lines);
}

static uint64_t function_id(struct encoder *encoder, const struct profile_frame *frame)
{
        uint64_t file = text_id(encoder, frame->file);
        const uint64_t key[] = { frame->function, file, frame->start_line };
        uint32_t index = 0;

        int r = interner_add(&encoder->function_keys, key, sizeof(key), &index);
        note_status(encoder, r);
        uint64_t id = index + UINT64_C(1);
        if (r <= 0)
                return id;

        const struct profile_function *function = &encoder->profile->functions.items[frame->function];
        protobuf_number(&encoder->part, FUNCTION_ID, id);
        put_text(encoder, &encoder->part, FUNCTION_NAME, function->name);
        /* Where the two are equal, pprof takes "<module>" for the arguments of a template, and drops it. */
        if (encoder->profile->binaries.items[function->binary].runtime == RUNTIME_NONE)
                put_text(encoder, &encoder->part, FUNCTION_SYSTEM_NAME, function->system_name);
        protobuf_number(&encoder->part, FUNCTION_FILE, file);
        /* Go's compiler knows a call by its distance from this line, so that a profile outlasts edits above it. */
        protobuf_number(&encoder->part, FUNCTION_START_LINE, frame->start_line);
        protobuf_nest(&encoder->out, TOP_FUNCTION, &encoder->part);
        return id;
}

static void write_location(struct encoder *encoder, size_t index)
{
        const struct profile_location *location = &encoder->profile->locations.items[index];

        protobuf_number(&encoder->item, LOCATION_ID, index + 1);
        protobuf_number(&encoder->item, LOCATION_MAPPING, location->binary + 1);
        protobuf_number(&encoder->item, LOCATION_ADDRESS, location->address);
        for (uint32_t i = 0; i < location->n_frames; i++) {
                const struct profile_frame *frame = profile_location_frame(encoder->profile, location, i);
                uint64_t function = function_id(encoder, frame);
                protobuf_number(&encoder->part, LINE_FUNCTION, function);
                protobuf_number(&encoder->part, LINE_NUMBER, frame->line);
                protobuf_nest(&encoder->item, LOCATION_LINE, &encoder->part);
        }
        finish_item(encoder, TOP_LOCATION);
}

/* A filter leaves some without a sample. */
static void write_locations(struct encoder *encoder)
{
        const struct profile *profile = encoder->profile;
        _cleanup_free_ bool *is_used = calloc(profile->locations.count + 1, sizeof(bool));

        if (!is_used) {
                note_status(encoder, -ENOMEM);
                return;
        }
        ARRAY_FOREACH(entry, &profile->entries) {
                const struct profile_stack *stack = &profile->stacks.items[entry->stack];

                for (uint32_t depth = 0; depth < stack->depth; depth++)
                        is_used[profile->stack_locations.items[stack->first + depth]] = true;
        }
        for (size_t i = 0; i < profile->locations.count && encoder->status == 0; i++)
                if (is_used[i])
                        write_location(encoder, i);
}

static void put_label(struct encoder *encoder, struct buffer *labels, const char *key, const char *value)
{
        if (!value || !*value)
                return;
        put_text(encoder, &encoder->part, LABEL_KEY, key);
        put_text(encoder, &encoder->part, LABEL_TEXT, value);
        protobuf_nest(labels, STACK_LABEL, &encoder->part);
}

/* The configured labels keep the prefix that they have as facts, so none can pass for one of ours. */
static void put_origin(struct encoder *encoder, struct buffer *labels, const struct strings *origin)
{
        for (size_t i = 0; i < origin->count; i++) {
                const char *fact = origin->items[i], *equals = strchr(fact, '=');
                if (!equals)
                        continue;
                char *key = strndup(fact, (size_t)(equals - fact));
                if (key)
                        put_label(encoder, labels, key, equals + 1);
                else
                        note_status(encoder, -ENOMEM);
                free(key);
        }
}

static const struct buffer *task_labels(struct encoder *encoder, uint32_t index)
{
        struct buffer *labels = &encoder->task_labels[index];
        if (labels->size > 0)
                return labels;

        const struct profile_task *task = &encoder->profile->tasks.items[index];
        struct workload workload = workload_from_cgroup(task->cgroup);
        /* As text, since pprof scales numbers and drops a zero. */
        char pid[sizeof("4294967295")];
        snprintf(pid, sizeof(pid), "%" PRIu32, task->pid);

        put_label(encoder, labels, "process", task->process);
        put_label(encoder, labels, "thread", task->thread);
        put_label(encoder, labels, "pid", pid);
        put_label(encoder, labels, "cgroup", task->cgroup);
        put_label(encoder, labels, "unit", workload.unit);
        put_label(encoder, labels, "container", workload.container);
        put_label(encoder, labels, "pod", workload.pod);
        put_label(encoder, labels, "host", task->host);
        if (task->origin < encoder->profile->origins.count)
                put_origin(encoder, labels, &encoder->profile->origins.items[task->origin]);
        note_status(encoder, buffer_status(labels));
        return labels;
}

static void write_sample(struct encoder *encoder, const struct profile_entry *entry)
{
        const struct profile *profile = encoder->profile;
        const struct profile_stack *stack = &profile->stacks.items[entry->stack];
        const struct buffer *labels = task_labels(encoder, entry->task);

        for (uint32_t depth = 0; depth < stack->depth; depth++)
                buffer_append_uleb128(&encoder->part, profile->stack_locations.items[stack->first + depth] + 1);
        protobuf_nest(&encoder->item, STACK_LOCATIONS, &encoder->part);

        for (size_t event = 0; event < profile->events.count; event++) {
                buffer_append_uleb128(&encoder->part, event == entry->event ? entry->samples : 0);
                buffer_append_uleb128(&encoder->part, event == entry->event ? entry->period : 0);
        }
        protobuf_nest(&encoder->item, STACK_VALUES, &encoder->part);

        buffer_append(&encoder->item, labels->data, labels->size);
        if (profile_time_has_sleeps(profile->events.items[entry->event].time))
                put_label(encoder, &encoder->item, "state", profile_state_names[entry->state]);
        finish_item(encoder, TOP_SAMPLE);
}

static void encoder_done(struct encoder *encoder)
{
        for (size_t i = 0; encoder->task_labels && i < encoder->profile->tasks.count; i++)
                buffer_done(&encoder->task_labels[i]);
        free(encoder->task_labels);
        buffer_done(&encoder->out);
        buffer_done(&encoder->item);
        buffer_done(&encoder->part);
        buffer_done(&encoder->escaped);
        strings_done(&encoder->texts);
        u64map_done(&encoder->text_ids);
        interner_done(&encoder->function_keys);
}

int pprof_write(const struct profile *profile, int fd)
{
        _cleanup_(encoder_done) struct encoder encoder = {
                .profile = profile,
                .task_labels = calloc(profile->tasks.count + 1, sizeof(struct buffer)),
        };
        if (!encoder.task_labels)
                return -ENOMEM;

        int own_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        if (own_fd < 0)
                return -errno;
        encoder.file = gzdopen(own_fd, "wb");
        if (!encoder.file) {
                close(own_fd);
                return -ENOMEM;
        }

        write_header(&encoder);
        write_mappings(&encoder);
        write_locations(&encoder);
        for (size_t i = 0; i < profile->entries.count && encoder.status == 0; i++)
                write_sample(&encoder, &profile->entries.items[i]);
        flush(&encoder);
        note_status(&encoder, gzip_errno(gzclose(encoder.file)));
        return encoder.status;
}
