#include "export/rows.h"

#include <inttypes.h>
#include <perfrec/interner.h>
#include <perfrec/json.h>
#include <perfrec/own-record.h>
#include <perfrec/symbol-store.h>
#include <perfrec/text.h>
#include <perfrec/workload.h>
#include <xxhash.h>

#define ROWS_VERSION 1
#define ROWS_SOURCE_BYTES 33
#define FOREIGN_HEAD_BYTES (64U << 10)

/* Entries that differ only in addresses or threads are one row. */
struct row {
        const struct profile_entry *entry; /* the first of them */
        uint64_t samples, period;
};

struct table {
        struct profile profile;
        struct interner keys;
        ARRAY(struct row) rows;
        ARRAY(const struct profile_function *) stack; /* of one entry, outermost first */
        ARRAY(const struct profile_binary *) binaries;
        struct buffer line, text;
};

static void table_done(struct table *table)
{
        profile_done(&table->profile);
        interner_done(&table->keys);
        array_done(&table->rows);
        array_done(&table->stack);
        array_done(&table->binaries);
        buffer_done(&table->line);
        buffer_done(&table->text);
}

static const char *fact(const struct input *input, const char *key)
{
        return strings_value(&input->facts, key) ?: "";
}

/* Names the file, whatever its path and wherever it was copied. */
static int name_source(const struct input *input, char ret[static ROWS_SOURCE_BYTES], struct error *error)
{
        static const char *const keys[] = { FACT_MACHINE_ID, FACT_BOOT_ID, FACT_RECORDING, FACT_TRIGGER,
                                            FACT_START_NS };
        _cleanup_(buffer_done) struct buffer key = { 0 };

        buffer_append_string(&key, input->host);
        for (size_t i = 0; i < ELEMENTSOF(keys); i++)
                buffer_append_string(&key, fact(input, keys[i]));

        /* perf's files have no facts, but their first records have times. */
        if (!*fact(input, FACT_START_NS)) {
                _cleanup_close_ int fd = input_open(input);
                void *head = buffer_reserve(&key, FOREIGN_HEAD_BYTES);
                if (!head)
                        return error_no_memory(error);

                ssize_t n_bytes = fd < 0 ? fd : pread(fd, head, FOREIGN_HEAD_BYTES, 0);
                if (n_bytes < 0) {
                        int r = fd < 0 ? fd : -errno;
                        return error_set(error, r, "Cannot read %s: %s", TEXT_ESCAPED(input->path), strerror(-r));
                }
                key.size += (size_t)n_bytes;
        }
        if (buffer_status(&key) < 0)
                return error_no_memory(error);

        XXH128_hash_t hash = XXH3_128bits(key.data, key.size);
        snprintf(ret, ROWS_SOURCE_BYTES, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
        return 0;
}

static int load_stack(struct table *table, uint32_t stack)
{
        const struct profile *profile = &table->profile;
        int r = 0;

        table->stack.count = table->binaries.count = 0;
        for (uint32_t depth = profile->stacks.items[stack].depth; r >= 0 && depth-- > 0;) {
                const struct profile_location *location = profile_stack_location(profile, stack, depth);
                const struct profile_binary *binary = &profile->binaries.items[location->binary];
                bool listed = false;

                ARRAY_FOREACH(other, &table->binaries)
                        listed |= *other == binary;
                if (!listed)
                        r = array_append(&table->binaries, binary);
                for (uint32_t i = location->n_frames; r >= 0 && i-- > 0;)
                        r = array_append(
                                &table->stack,
                                &profile->functions.items[profile_location_frame(profile, location, i)->function]);
        }
        return r;
}

static void put(struct buffer *line, const char *syntax)
{
        buffer_append(line, syntax, strlen(syntax));
}

static void put_text(struct table *table, const char *syntax, const char *text)
{
        struct buffer *line = &table->line;

        buffer_clear(&table->text);
        text_append_distinct(&table->text, text);
        buffer_append_zeroes(&table->text, 1);
        if (buffer_status(&table->text) < 0) {
                line->failed = true;
                return;
        }

        put(line, syntax);
        json_quote(line, (const char *)table->text.data, false);
}

/* The fields that all rows of a file share. */
static void put_origin(struct table *table, const struct input *input, const char *source)
{
        const char *comma = "";

        put_text(table, ",\"source\":", source);
        put_text(table, ",\"host\":", input->host);
        put_text(table, ",\"machine_id\":", fact(input, FACT_MACHINE_ID));
        put_text(table, ",\"boot_id\":", fact(input, FACT_BOOT_ID));
        put_text(table, ",\"recording\":", fact(input, FACT_RECORDING));
        put(&table->line, ",\"labels\":[");
        ARRAY_FOREACH(label, &input->facts)
                if (startswith(*label, FACT_LABEL)) {
                        put_text(table, comma, *label + strlen(FACT_LABEL));
                        comma = ",";
                }
        put(&table->line, "]");
}

/* The fields that tell the rows of one file and interval apart. */
static void put_place(struct table *table, const struct profile_entry *entry)
{
        const struct profile *profile = &table->profile;
        const struct profile_task *task = &profile->tasks.items[entry->task];
        const struct profile_function *innermost = table->stack.items[table->stack.count - 1];
        struct workload workload = workload_from_cgroup(task->cgroup);

        put_text(table, ",\"event\":", profile->events.items[entry->event].name);
        put_text(table, ",\"state\":", profile_state_names[entry->state]);
        put_text(table, ",\"process\":", task->process);
        put_text(table, ",\"cgroup\":", task->cgroup);
        put_text(table, ",\"unit\":", workload.unit);
        put_text(table, ",\"container\":", workload.container);
        put_text(table, ",\"pod\":", workload.pod);
        put_text(table, ",\"function\":", innermost->name);
        put_text(table, ",\"binary\":", profile->binaries.items[innermost->binary].path);
        put_text(table, ",\"build_id\":", BUILD_ID_TEXT(&profile->binaries.items[innermost->binary].id));
        for (size_t i = 0; i < table->stack.count; i++)
                put_text(table, i > 0 ? "," : ",\"stack\":[", table->stack.items[i]->name);
        for (size_t i = 0; i < table->binaries.count; i++)
                put_text(table, i > 0 ? "," : "],\"binaries\":[", table->binaries.items[i]->path);
        for (size_t i = 0; i < table->binaries.count; i++)
                put_text(table, i > 0 ? "," : "],\"build_ids\":[", BUILD_ID_TEXT(&table->binaries.items[i]->id));
        put(&table->line, "]");
}

/* The key is a hash of the very text of the fields. Two rows that looked alike would replace each other in the
 * database, and this way there are none. */
static int sum_entry(struct table *table, const struct profile_entry *entry)
{
        uint32_t index;

        int r = load_stack(table, entry->stack);
        if (r < 0)
                return r;
        buffer_clear(&table->line);
        put_place(table, entry);

        const uint64_t key[] = { entry->wall_ns, XXH3_64bits(table->line.data, table->line.size) };
        r = buffer_status(&table->line) ?: interner_add(&table->keys, key, sizeof(key), &index);
        if (r > 0)
                r = array_append(&table->rows, (struct row){ .entry = entry });
        if (r < 0)
                return r;

        struct row *row = &table->rows.items[index];
        row->samples += entry->samples;
        row->period = saturating_add(row->period, entry->period);
        return 0;
}

static int print_rows(struct table *table, struct rows *rows, const struct input *input, const char *source)
{
        struct buffer *line = &table->line;

        buffer_clear(line);
        put_origin(table, input, source);

        size_t origin_bytes = line->size;
        ARRAY_FOREACH(row, &table->rows) {
                if (load_stack(table, row->entry->stack) < 0)
                        return -ENOMEM;
                line->size = origin_bytes;
                put_place(table, row->entry);
                if (buffer_status(line) < 0)
                        return -ENOMEM;

                fprintf(rows->stream, "{\"version\":%d,\"time\":%" PRIu64 ",\"seconds\":%" PRIu64, ROWS_VERSION,
                        row->entry->wall_ns / NS_PER_S, rows->interval_ns / NS_PER_S);
                fwrite(line->data, 1, line->size, rows->stream);
                fprintf(rows->stream,
                        ",\"id\":\"%016" PRIx64 "\",\"samples\":%" PRIu64 ",\"period\":%" PRIu64 "}\n",
                        XXH3_64bits(line->data + origin_bytes, line->size - origin_bytes), row->samples,
                        row->period);
                rows->n_rows++;
        }
        return 0;
}

/* Returns 1 if it left out time off the CPU. */
static int write_pass(struct rows *rows, const struct input *input, const char *source, enum profile_time time,
                      struct error *error)
{
        _cleanup_(table_done) struct table table = { 0 };
        const struct profile_options options = { .bucket_ns = rows->interval_ns,
                                                 .runtime_frames = rows->runtime_frames,
                                                 .ignores_addresses = true,
                                                 .time = time };

        int r = profile_build(&(struct replay_part){ input, 1, rows->selection }, 1, &options, rows->symbolizer,
                              &table.profile, error);
        if (r < 0)
                return r;
        if (time == rows->time) {
                rows->lost_samples += table.profile.lost_samples;
                r = strings_extend(rows->problems, &table.profile.problems);
        }
        rows->selected_samples += table.profile.filtered.samples;
        ARRAY_FOREACH(event, &table.profile.events)
                rows->kept_samples += event->samples;
        ARRAY_FOREACH(entry, &table.profile.entries)
                if (r >= 0)
                        r = sum_entry(&table, entry);
        if (r >= 0)
                r = print_rows(&table, rows, input, source);
        return r < 0 ? error_no_memory(error) : time == PROFILE_EVENTS && table.profile.hidden_sleeps > 0;
}

int rows_write(struct rows *rows, const struct input *input, struct error *error)
{
        char source[ROWS_SOURCE_BYTES];

        if (input->clock.wall_ns == 0)
                return error_set(error, -ENODATA,
                                 "%s does not tell the time of day, which rows need; give perf record -k mono",
                                 TEXT_ESCAPED(input->path));

        int r = name_source(input, source, error) ?: write_pass(rows, input, source, rows->time, error);
        return r > 0 ? write_pass(rows, input, source, PROFILE_OFF_CPU, error) : r;
}
