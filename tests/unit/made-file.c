#include "made-file.h"

#include <perfrec/file.h>
#include <perfrec/reader.h>

#define MADE_ID 7
#define MADE_PID 42

static disk_hook *_Atomic current_hook;

ssize_t __real_pwrite64(int fd, const void *data, size_t n_bytes, off_t offset);
ssize_t __wrap_pwrite64(int fd, const void *data, size_t n_bytes, off_t offset);

ssize_t __wrap_pwrite64(int fd, const void *data, size_t n_bytes, off_t offset)
{
        disk_hook *hook = current_hook;
        ssize_t n = hook ? hook(fd, n_bytes, (uint64_t)offset) : (ssize_t)n_bytes;

        if (n >= 0)
                return __real_pwrite64(fd, data, (size_t)n, offset);
        errno = (int)-n;
        return -1;
}

void disk_set_hook(disk_hook *hook)
{
        current_hook = hook;
}

struct description *made_description(int32_t compression_level)
{
        const struct perf_event_attr attr = {
                .type = PERF_TYPE_SOFTWARE,
                .config = PERF_COUNT_SW_CPU_CLOCK,
                .sample_period = 1,
                .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                               PERF_SAMPLE_CPU | PERF_SAMPLE_RAW,
                .sample_id_all = 1,
                .use_clockid = 1,
                .clockid = CLOCK_MONOTONIC,
        };
        struct description *description = description_new();
        _cleanup_(strings_done) struct strings command_line = { 0 };
        _cleanup_close_ int root_fd = open("/", O_PATH | O_CLOEXEC);
        struct build_id kernel_id = build_id_make("a kernel", 8);
        struct error error;

        assert_non_null(description);
        description->n_cpus = (uint32_t)sysconf(_SC_NPROCESSORS_CONF);
        description->compression_level = compression_level;

        struct file_event *event = file_events_add(&description->events, &attr, "cpu-clock");
        assert_non_null(event);
        assert_ok(array_append(&event->ids, MADE_ID));
        assert_ok(strings_add(&description->facts, FACT_BOOT_ID "=" MADE_BOOT_ID));
        assert_ok(build_id_list_add(&description->build_ids, &kernel_id, true, KERNEL_NAME));
        assert_ok(strings_add(&command_line, "perfrecd"));

        const struct feature_input input = { .root_fd = root_fd,
                                             .n_cpus = description->n_cpus,
                                             .events = &description->events,
                                             .command_line = &command_line };
        assert_ok(
                feature_set_build(&description->features, FEATURES_OF_HOST | FEATURES_OF_HARDWARE, &input, &error));
        return description;
}

static uint64_t noise_word(uint64_t number, size_t index)
{
        uint64_t word = (number << 16 | index) * UINT64_C(0x9e3779b97f4a7c15);

        word = (word ^ word >> 31) * UINT64_C(0xbf58476d1ce4e5b9);
        return word ^ word >> 29;
}

void made_samples(struct buffer *records, uint64_t first, uint64_t count, size_t noise_bytes)
{
        _cleanup_(accounts_done) struct accounts accounts = { 0 };

        for (uint64_t number = first; number < first + count; number++) {
                const struct sample_head head = {
                        .header = { PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER,
                                    (uint16_t)(sizeof(head) + 8 + noise_bytes) },
                        .id = MADE_ID,
                        .ip = 0x1000,
                        .pid = MADE_PID,
                        .tid = MADE_PID,
                        .time_ns = MADE_TIME_NS(number),
                };

                buffer_append(records, &head, sizeof(head));
                buffer_append_u32(records, (uint32_t)noise_bytes + 4);
                buffer_append_u32(records, 0);
                for (size_t i = 0; i < noise_bytes / 8; i++)
                        buffer_append_u64(records, noise_word(number, i));
        }
        assert_ok(accounts_add(&accounts, 0, ACCOUNT_WRITTEN, count));
        accounts_append_records(&accounts, records);
        assert_ok(buffer_status(records));
}

void made_mapping(struct buffer *records, const char *path, const struct build_id *id)
{
        const struct record_trailer trailer = { .pid = MADE_PID, .tid = MADE_PID, .id = MADE_ID };
        size_t path_bytes = ALIGN_TO(strlen(path) + 1, 8);
        struct record_mmap2 mapping = {
                .header = { PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER | PERF_RECORD_MISC_MMAP_BUILD_ID,
                            (uint16_t)(sizeof(mapping) + path_bytes + sizeof(trailer)) },
                .pid = MADE_PID,
                .tid = MADE_PID,
                .start = 0x1000,
                .length = 0x1000,
                .id_size = id->size,
        };

        memcpy(mapping.id, id->bytes, sizeof(mapping.id));
        buffer_append(records, &mapping, sizeof(mapping));
        buffer_append(records, path, strlen(path));
        buffer_append_zeroes(records, path_bytes - strlen(path));
        buffer_append(records, &trailer, sizeof(trailer));
}

static void check_sample(const struct reader_record *record, uint64_t number)
{
        const uint64_t *noise = (const uint64_t *)((const struct sample_head *)record->header + 1) + 1;
        size_t n_words = (record->header->size - sizeof(struct sample_head)) / 8 - 1;

        assert_int_equal(record->time_ns, MADE_TIME_NS(number));
        for (size_t i = 0; i < n_words; i++)
                assert_int_equal(noise[i], noise_word(number, i));
}

struct content content_read(int dir_fd, const char *path, uint64_t first)
{
        _cleanup_(reader_freep) struct reader *reader = NULL;
        _cleanup_(accounts_done) struct accounts accounts = { 0 };
        struct content content = { 0 };
        struct reader_record record;
        struct error error;

        int r = reader_open(dir_fd, path, READER_FILE_ORDER, &reader, &error);
        while (r >= 0 && (r = reader_next(reader, &record, &error)) > 0) {
                const struct own_record *own;

                if (record.header->type == PERF_RECORD_SAMPLE)
                        check_sample(&record, first + content.n_samples++);
                else if (record.header->type == RECORD_FINISHED_ROUND)
                        content.n_rounds++;
                else if ((own = own_record_cast(record.header, OWN_FACTS)))
                        assert_ok(own_record_read_facts(own, &content.facts));
                else if ((own = own_record_cast(record.header, OWN_ACCOUNTS)))
                        assert_ok(accounts_add_record(&accounts, own));
        }
        if (r < 0)
                fail_msg("%s: %s", path, error.text);

        assert_ok(feature_set_fill(&content.features, &reader_file(reader)->features));
        content.accounts = accounts_total(&accounts);
        assert_int_equal(content.accounts.of[ACCOUNT_WRITTEN], content.n_samples);
        return content;
}

uint64_t content_count(int dir_fd, const char *path, uint64_t first)
{
        _cleanup_(content_done) struct content content = content_read(dir_fd, path, first);

        return content.n_samples;
}

void content_done(struct content *content)
{
        strings_done(&content->facts);
        feature_set_done(&content->features);
}
