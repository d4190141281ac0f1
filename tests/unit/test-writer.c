#include "made-file.h"

#include <perfrec/cpuset.h>
#include <perfrec/feature-parse.h>
#include <perfrec/file.h>
#include <perfrec/writer.h>
#include <zstd.h>

#define FOREACH_LEVEL(level) for (int32_t level = COMPRESSION_NONE; (level) <= 1; (level)++)
#define SAMPLE_NOISE_MAX_BYTES (RECORD_MAX_BYTES - sizeof(struct sample_head) - 8)

struct scene {
        struct tree tree;
        struct writer *writer;
        int fd;
        uint64_t n_committed;
};

static void scene_begin(struct scene *scene, int32_t level)
{
        _cleanup_(description_unrefp) struct description *description = made_description(level);
        struct error error;

        closep(&scene->fd);
        scene->fd = openat(scene->tree.fd, "file", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        scene->n_committed = 0;
        assert_ok(writer_begin(scene->writer, scene->fd, description, MADE_START, &error));
}

static struct scene scene_new(int32_t level)
{
        struct scene scene = { .tree = tree_new(), .writer = writer_new(), .fd = -1 };

        disk_set_hook(NULL);
        scene_begin(&scene, level);
        return scene;
}

static void scene_done(struct scene *scene)
{
        writer_free(scene->writer);
        closep(&scene->fd);
        tree_done(&scene->tree);
}

static int scene_commit(struct scene *scene, uint64_t count, size_t noise_bytes)
{
        _cleanup_(buffer_done) struct buffer records = { 0 };

        made_samples(&records, scene->n_committed, count, noise_bytes);
        int r = writer_commit(scene->writer, records.data, records.size);
        if (r >= 0)
                scene->n_committed += count;
        return r;
}

static int scene_end(struct scene *scene)
{
        const struct file_summary summary = { .first_sample_ns = MADE_TIME_NS(0),
                                              .last_sample_ns = MADE_TIME_NS(scene->n_committed - 1),
                                              .end_ns = 9000000 };
        struct error error;

        return writer_end(scene->writer, &summary, &error);
}

/* Stock perf must find so many samples, and have nothing to say. */
static void assert_perf_counts(const struct scene *scene, uint64_t n_samples)
{
        const char *command = PATH_FORMAT("perf --buildid-dir %s script -F tid -i %s/file 2>&1", scene->tree.path,
                                          scene->tree.path);
        FILE *lines = popen(command, "r"); /* NOLINT(cert-env33-c) */
        uint64_t n_lines = 0;

        assert_non_null(lines);
        for (char line[512]; fgets(line, sizeof(line), lines); n_lines++)
                if (strtol(line, NULL, 10) != 42)
                        fail_msg("%s", line);
        assert_int_equal(pclose(lines), 0);
        assert_int_equal(n_lines, n_samples);
}

static void assert_file_counts(const struct scene *scene, uint64_t n_samples)
{
        assert_int_equal(content_count(scene->tree.fd, "file", 0), n_samples);
        assert_perf_counts(scene, n_samples);
}

/* The layout of a closed file, checked on its bytes. Returns the number of compressed records. */
static unsigned check_closed_layout(const struct scene *scene)
{
        _cleanup_(buffer_done) struct buffer file = { 0 };
        unsigned n_frames = 0;

        assert_ok(file_read(scene->tree.fd, "file", SIZE_MAX, &file));
        const uint64_t *header = (const uint64_t *)file.data, data_offset = header[5], data_bytes = header[6];
        const uint64_t *table = (const uint64_t *)(file.data + data_offset + data_bytes);
        size_t n_sections = (size_t)__builtin_popcountll(header[9]);

        assert_true(data_offset >= (uint64_t)sysconf(_SC_PAGESIZE));
        assert_int_equal(header[9] & 1, 0);
        assert_int_equal(table[0], data_offset + data_bytes + 16 * n_sections);
        assert_int_equal(table[2 * n_sections - 2] + table[2 * n_sections - 1], file.size);
        assert_int_equal(writer_file_bytes(scene->writer), file.size);

        RECORD_FOREACH(record, file.data + data_offset, data_bytes) {
                const uint8_t *frame = (const uint8_t *)(record + 1), *end = (const uint8_t *)record + record->size;

                assert_true(record->size > 0 && record->size % 8 == 0);
                if (record->type != RECORD_COMPRESSED)
                        continue;
                if (ZSTD_getFrameContentSize(frame, (size_t)(end - frame)) == 0)
                        frame += ZSTD_findFrameCompressedSize(frame, (size_t)(end - frame));
                assert_int_equal(ZSTD_findFrameCompressedSize(frame, (size_t)(end - frame)), end - frame);
                assert_in_range(ZSTD_getFrameContentSize(frame, (size_t)(end - frame)), 1, WRITER_FRAME_MAX_BYTES);
                n_frames++;
        }
        return n_frames;
}

TEST(closing_adds_the_end_and_the_remaining_features)
{
        FOREACH_LEVEL(level)
        {
                _cleanup_(scene_done) struct scene scene = scene_new(level);
                struct clock_pair clock;
                clockid_t clock_id;
                uint64_t first_ns, last_ns;

                assert_file_counts(&scene, 0);
                assert_ok(scene_commit(&scene, 10, 0));
                assert_ok(scene_commit(&scene, 20, 0));
                _cleanup_(content_done) struct content open = content_read(scene.tree.fd, "file", 0);
                assert_ok(scene_end(&scene));
                _cleanup_(content_done) struct content closed = content_read(scene.tree.fd, "file", 0);

                assert_string_equal(strings_value(&open.facts, FACT_BOOT_ID), MADE_BOOT_ID);
                assert_string_equal(strings_value(&open.facts, FACT_START_NS), "1000");
                assert_null(strings_value(&open.facts, FACT_END_NS));
                assert_true(feature_set_has(&open.features, FEATURE_BUILD_ID));
                assert_int_equal(feature_set_has(&open.features, FEATURE_COMPRESSED), level);
                assert_false(feature_set_has(&open.features, FEATURE_PMU_MAPPINGS));

                assert_string_equal(strings_value(&closed.facts, FACT_END_NS), "9000000");
                assert_int_equal(open.features.present & ~closed.features.present, 0);
                assert_true(feature_set_has(&closed.features, FEATURE_PMU_MAPPINGS));
                assert_ok(feature_parse_sample_time(&closed.features, &first_ns, &last_ns));
                assert_int_equal(first_ns, MADE_TIME_NS(0));
                assert_int_equal(last_ns, MADE_TIME_NS(29));
                assert_ok(feature_parse_clock_data(&closed.features, &clock_id, &clock));
                assert_int_equal(clock.wall_ns, MADE_START.wall_ns);
                assert_int_equal(closed.n_rounds, 2);
                assert_int_equal(check_closed_layout(&scene), 2 * level);
                assert_file_counts(&scene, 30);
                assert_int_equal(scene_commit(&scene, 1, 0), -EBADFD);
        }
}

TEST(records_of_any_size_and_entropy_survive)
{
        FOREACH_LEVEL(level)
        {
                _cleanup_(scene_done) struct scene scene = scene_new(level);

                assert_ok(scene_commit(&scene, 30000, 0));
                assert_ok(scene_commit(&scene, 2000, 256));
                assert_ok(scene_commit(&scene, 5, SAMPLE_NOISE_MAX_BYTES));
                assert_ok(scene_commit(&scene, 30000, 8));
                for (uint64_t count = 1; count < 40; count++)
                        assert_ok(scene_commit(&scene, count, 8));
                assert_ok(scene_end(&scene));

                assert_int_equal(check_closed_layout(&scene) > 0, level);
                assert_file_counts(&scene, scene.n_committed);
        }
}

TEST(nothing_carries_over_to_the_next_file)
{
        _cleanup_(scene_done) struct scene scene = scene_new(1);

        assert_ok(scene_commit(&scene, 100, 0));
        assert_ok(scene_end(&scene));
        scene_begin(&scene, COMPRESSION_NONE);
        assert_ok(scene_commit(&scene, 3, 0));

        _cleanup_(content_done) struct content content = content_read(scene.tree.fd, "file", 0);
        assert_int_equal(content.n_samples, 3);
        assert_false(feature_set_has(&content.features, FEATURE_COMPRESSED));
        assert_false(feature_set_has(&content.features, FEATURE_SAMPLE_TIME));
}

static const struct scene *watched;
static unsigned n_writes, failing_write;

/* What a kill at this moment would leave. Large writes are cut short, so that torn ones are seen too. */
static ssize_t check_before_write(int fd, size_t n_bytes, uint64_t offset)
{
        (void)fd, (void)offset;
        n_writes++;
        assert_file_counts(watched, watched->n_committed);
        return (ssize_t)(n_bytes > 1000 ? n_bytes - 333 : n_bytes);
}

TEST(the_file_is_valid_between_any_two_writes)
{
        FOREACH_LEVEL(level)
        {
                _cleanup_(scene_done) struct scene scene = scene_new(level);

                watched = &scene;
                n_writes = 0;
                disk_set_hook(check_before_write);
                assert_ok(scene_commit(&scene, 10, 0));
                assert_ok(scene_commit(&scene, 2000, 128));
                assert_ok(scene_end(&scene));
                assert_true(n_writes > 9);
                assert_file_counts(&scene, 2010);
        }
}

static ssize_t fail_one_write(int fd, size_t n_bytes, uint64_t offset)
{
        (void)fd, (void)offset;
        return n_writes++ == failing_write ? -ENOSPC : (ssize_t)n_bytes;
}

TEST(a_failed_write_leaves_the_file_as_it_was)
{
        FOREACH_LEVEL(level)
        for (failing_write = 0;; failing_write++) {
                _cleanup_(scene_done) struct scene scene = scene_new(level);

                n_writes = 0;
                disk_set_hook(fail_one_write);
                int r = scene_commit(&scene, 10, 0);
                if (r >= 0)
                        r = scene_commit(&scene, 2000, 128);
                if (r >= 0)
                        r = scene_end(&scene);
                if (r >= 0)
                        break;

                assert_int_equal(r, -ENOSPC);
                assert_int_equal(scene_commit(&scene, 1, 0), -EBADFD);
                assert_int_equal(scene_end(&scene), -EBADFD);
                assert_int_equal(lseek(scene.fd, 0, SEEK_END), writer_file_bytes(scene.writer));
                assert_int_equal(content_count(scene.tree.fd, "file", 0), scene.n_committed);
        }
        assert_true(failing_write >= 9);
}

TEST(facts_spread_over_records)
{
        _cleanup_(strings_done) struct strings facts = { 0 }, read = { 0 };
        _cleanup_(buffer_done) struct buffer records = { 0 };

        for (int i = 0; i < 100; i++)
                assert_ok(strings_addf(&facts, "key%d=%2000d", i, i));
        own_record_append_facts(&records, &facts);

        RECORD_FOREACH(record, records.data, records.size) {
                assert_null(own_record_cast(record, OWN_ACCOUNTS));
                assert_ok(own_record_read_facts(own_record_cast(record, OWN_FACTS), &read));
        }
        assert_true(strings_equal(&facts, &read));
}

TEST(damaged_own_records_are_refused)
{
        _cleanup_(strings_done) struct strings facts = { 0 };
        _cleanup_(buffer_done) struct buffer records = { 0 };

        own_record_append(&records, OWN_FACTS, "a=b", 3);
        struct own_record *record = (struct own_record *)records.data;
        assert_int_equal(records.size, OWN_RECORD_MIN_BYTES);
        assert_int_equal(own_record_read_facts(record, &facts), -EBADMSG);

        record->payload_bytes = OWN_RECORD_MIN_BYTES;
        assert_null(own_record_cast(&record->header, OWN_FACTS));
        record->payload_bytes = 4;
        assert_non_null(own_record_cast(&record->header, OWN_FACTS));
        record->version++;
        assert_null(own_record_cast(&record->header, OWN_FACTS));
}

TEST(unwritten_samples_count_as_dropped)
{
        _cleanup_(accounts_done) struct accounts accounts = { 0 }, unwritten = { 0 };
        _cleanup_(buffer_done) struct buffer records = { 0 };

        for (uint32_t cpu = 0; cpu < CPUS_MAX; cpu++)
                for (enum account account = 0; account < ACCOUNT_COUNT; account++)
                        assert_ok(accounts_add(&accounts, cpu, account, cpu + account));
        assert_int_equal(accounts_add(&accounts, CPUS_MAX, ACCOUNT_WRITTEN, 1), -ERANGE);
        accounts_append_records(&accounts, &records);
        assert_ok(accounts_add_unwritten(&unwritten, &records));

        const struct account_row expected = { {
                [ACCOUNT_LOST_IN_KERNEL] = 101,
                [ACCOUNT_DROPPED_QUEUE] = 102,
                [ACCOUNT_DROPPED_DISK] = 100 + 103,
                [ACCOUNT_THROTTLED] = 104,
                [ACCOUNT_SIDE_BAND_LOST] = 107,
        } };
        assert_int_equal(unwritten.cpus.count, CPUS_MAX);
        assert_memory_equal(&unwritten.cpus.items[100], &expected, sizeof(expected));
        assert_int_equal(account_row_lost(&expected), 406);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(closing_adds_the_end_and_the_remaining_features),
                cmocka_unit_test(records_of_any_size_and_entropy_survive),
                cmocka_unit_test(nothing_carries_over_to_the_next_file),
                cmocka_unit_test(the_file_is_valid_between_any_two_writes),
                cmocka_unit_test(a_failed_write_leaves_the_file_as_it_was),
                cmocka_unit_test(facts_spread_over_records),
                cmocka_unit_test(damaged_own_records_are_refused),
                cmocka_unit_test(unwritten_samples_count_as_dropped),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
