/* Reads any bytes in both orders, uses all that the reader promises, and demands that the two readings agree.
 * The bytes also go into a timeline, and stand for the content of a summary. */
#include "fuzz.h"
#include <perfrec/reader.h>
#include <perfrec/timeline.h>
#include <zstd.h>

/* A few compressed bytes can stand for any number of records. */
#define MAX_RECORDS 20000U

struct outcome {
        int result;
        uint64_t n_records, digest, sound_end;
};

/* The sanitizers cannot see the end of a record, which lies in a larger block. */
static void require_inside(const struct reader_record *record, const void *part, size_t n_bytes)
{
        uintptr_t start = (uintptr_t)record->header, place = (uintptr_t)part;

        require(n_bytes == 0 || (place >= start && place + n_bytes <= start + record->body_bytes));
}

static void require_string(const struct reader_record *record, const char *text)
{
        require_inside(record, text, strlen(text) + 1);
}

static void check_record(const struct reader_file *file, const struct reader_record *record)
{
        const struct sample *sample = &record->sample;
        const struct record_mmap2 *map = (const struct record_mmap2 *)record->header;

        require((uintptr_t)record->header % 8 == 0 && record->body_bytes <= record->header->size);
        require(record->event < file->events.count ||
                (record->event == READER_NO_EVENT && record->header->type != PERF_RECORD_SAMPLE));

        switch (record->header->type) {
        case PERF_RECORD_SAMPLE:
                require_inside(record, sample->frames, sample->n_frames * sizeof(*sample->frames));
                require_inside(record, sample->branches, sample->n_branches * sizeof(*sample->branches));
                require_inside(record, sample->counters.values,
                               sizeof(uint64_t) * sample->counters.count * sample->counters.stride);
                break;
        case PERF_RECORD_MMAP2:
                require_string(record, map->path);
                require(!(map->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) || map->id_size <= BUILD_ID_MAX_BYTES);
                break;
        case PERF_RECORD_COMM:
                require_string(record, ((const struct record_comm *)record->header)->name);
                break;
        default:
                break;
        }
}

static struct outcome read_all(int fd, enum reader_order order)
{
        _cleanup_(reader_freep) struct reader *reader = NULL;
        struct reader_record record;
        struct error error = { "" };
        struct outcome outcome = { .result = reader_open_fd(fd, order, &reader, &error) };

        while (reader && (outcome.result = reader_next(reader, &record, &error)) > 0) {
                check_record(reader_file(reader), &record);
                if (record.header->type == RECORD_FINISHED_ROUND)
                        continue;
                outcome.digest += hash_bytes(record.offset ^ record.time_ns ^ record.event, record.header,
                                             record.header->size);
                if (++outcome.n_records == MAX_RECORDS)
                        return (struct outcome){ .n_records = MAX_RECORDS };
        }
        require(outcome.result == 0 || error.text[0] != '\0');
        outcome.sound_end = reader ? reader_sound_end(reader) : 0;
        return outcome;
}

static void check_timeline(int fd)
{
        const struct selection everything = { 0 };
        _cleanup_(inputs_done) struct inputs inputs = { 0 };
        _cleanup_(timeline_done) struct timeline timeline = { 0 };
        struct error error;

        if (inputs_add_fd(&inputs, fd, "input", &everything, &error) < 0 ||
            timeline_build(&(struct replay_part){ inputs.items, inputs.count, &everything },
                           &(struct timeline_options){ .vitals = true }, NULL, &timeline, &error) < 0)
                return;
        ARRAY_FOREACH(cell, &timeline.cells)
                require(cell->second < timeline.n_seconds && cell->task < timeline.tasks.count);
}

/* Few changes to a file get past the summary's compression and checksum. */
static void check_as_summary(const uint8_t *data, size_t n_bytes)
{
        _cleanup_(buffer_done) struct buffer record = { 0 };
        _cleanup_(summary_done) struct summary summary = { 0 };
        uint8_t frame[OWN_PAYLOAD_MAX_BYTES];

        size_t frame_bytes = ZSTD_compress(frame, sizeof(frame), data, n_bytes, 1);
        if (ZSTD_isError(frame_bytes))
                return;
        own_record_append(&record, OWN_SUMMARY, frame, frame_bytes);

        _cleanup_close_ int fd = file_of(record.data, record.size);
        if (summary_read(&summary, fd, (struct summary_place){ 0, record.size }) < 0)
                return;
        ARRAY_FOREACH(task, &summary.tasks)
                require(task->n_threads > 0 && task->first_thread + task->n_threads <= summary.threads.count &&
                        strlen(task->process) < COMM_BYTES && strlen(task->cgroup) < PATH_MAX);
        ARRAY_FOREACH(thread, &summary.threads)
                require(strlen(thread->name) < COMM_BYTES);
        ARRAY_FOREACH(cell, &summary.cells)
                require(cell->task < summary.tasks.count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_close_ int fd = file_of(data, n_bytes);

        check_as_summary(data, n_bytes);

        struct outcome by_file = read_all(fd, READER_FILE_ORDER);
        if (by_file.n_records == MAX_RECORDS)
                return 0;

        struct outcome by_time = read_all(fd, READER_TIME_ORDER);
        require(by_file.result == by_time.result && by_file.n_records == by_time.n_records);
        require(by_file.digest == by_time.digest && by_file.sound_end == by_time.sound_end);
        check_timeline(fd);
        return 0;
}
