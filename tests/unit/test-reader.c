#include "fixture.h"
#include "forge.h"

#include <endian.h>
#include <inttypes.h>
#include <perfrec/feature-parse.h>
#include <perfrec/file.h>
#include <perfrec/own-record.h>
#include <perfrec/reader.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define FORGE(name, ...) _cleanup_(forge_done) struct forge name = { __VA_ARGS__ }
#define READING(name, ...) _cleanup_(reading_done) struct reading name = reading_start(__VA_ARGS__)
#define FOR_BOTH(flag) for (int flag = 0; (flag) < 2; (flag)++)

struct reading {
        int fd, result;
        struct reader *reader;
        struct reader_record record;
        struct error error;
};

static struct reading reading_start(const struct forge *forge, enum reader_order order)
{
        struct reading reading = { .fd = memfd_create("perf.data", MFD_CLOEXEC) };

        assert_ok(file_pwrite_all(reading.fd, forge->file.data, forge->file.size, 0));
        reading.result = reader_open_fd(reading.fd, order, &reading.reader, &reading.error);
        return reading;
}

static void reading_done(struct reading *reading)
{
        reader_free(reading->reader);
        closep(&reading->fd);
}

static bool reading_next(struct reading *reading)
{
        if (reading->reader)
                reading->result = reader_next(reading->reader, &reading->record, &reading->error);
        return reading->result > 0;
}

static void *expect_record(struct reading *reading, uint32_t type)
{
        if (!reading_next(reading))
                fail_msg("no record of type %" PRIu32 ": %s", type, reading->error.text);
        assert_int_equal(reading->record.header->type, type);
        assert_int_equal((uintptr_t)reading->record.header % 8, 0);
        return reading->record.header;
}

static void expect_end(struct reading *reading)
{
        assert_false(reading_next(reading));
        if (reading->result < 0)
                fail_msg("%s", reading->error.text);
}

static void expect_failure(struct reading *reading, int code, const char *cause)
{
        FOR_BOTH(again) {
                assert_false(reading_next(reading));
                assert_int_equal(reading->result, code);
                assert_contains(reading->error.text, cause);
        }
}

static void expect_damage(struct reading *reading, uint64_t offset, const char *cause)
{
        expect_failure(reading, -EBADMSG, cause);
        assert_contains(reading->error.text, PATH_FORMAT("at offset %" PRIu64 ":", offset));
        assert_int_equal(reader_sound_end(reading->reader), offset);
}

static void add_samples(struct forge *forge, uint32_t count)
{
        for (uint32_t i = 0; i < count; i++)
                forge_sample(forge, i % 2, 1000 + i, i);
}

static void expect_samples(struct reading *reading, uint32_t count)
{
        const struct reader_record *record = &reading->record;

        for (uint32_t i = 0; i < count; i++) {
                expect_record(reading, PERF_RECORD_SAMPLE);
                assert_int_equal(record->header->misc, PERF_RECORD_MISC_USER);
                assert_int_equal(record->event, i % 2);
                assert_int_equal(record->time_ns, 1000 + i);
                assert_int_equal(record->sample.ip, i);
                assert_int_equal(record->sample.pid, FORGE_PID);
                assert_int_equal(record->sample.tid, FORGE_TID);
                assert_int_equal(record->sample.cpu, FORGE_CPU);
        }
}

static void add_hostname(struct forge *forge)
{
        forge_put_string(forge, &forge->features[FEATURE_HOSTNAME], "tern");
}

static void expect_hostname(const struct reading *reading)
{
        const char *name = "";

        assert_ok(reading->result);
        assert_ok(feature_parse_string(&reader_file(reading->reader)->features, FEATURE_HOSTNAME, &name));
        assert_string_equal(name, "tern");
}

TEST(every_dialect_gives_the_same_events_and_records)
{
        static const uint32_t attr_sizes[] = { 64, 112, 128, 200 };

        for (unsigned dialect = 0; dialect < 32 * ELEMENTSOF(attr_sizes); dialect++) {
                FORGE(forge, .big_endian = dialect & 1, .old_magic = dialect & 2, .pipe_format = dialect & 4,
                      .narrow_bitmap = dialect & 8, .attr_bytes = attr_sizes[dialect / 32]);
                add_hostname(&forge);
                buffer_append_string(&forge.features[40], "a feature from the future");
                add_samples(&forge, 5);
                forge_build(&forge);

                READING(reading, &forge, dialect & 16 ? READER_TIME_ORDER : READER_FILE_ORDER);
                expect_hostname(&reading);
                const struct reader_file *file = reader_file(reading.reader);
                assert_int_equal(file->swapped, forge.big_endian != (BYTE_ORDER == BIG_ENDIAN));
                assert_int_equal(file->pipe_format, forge.pipe_format);
                assert_int_equal(file->data_offset, forge.data_offset);
                assert_int_equal(file->data_bytes, forge.pipe_format ? 0 : forge.data.size);
                assert_int_equal(file->features.present, 1U << FEATURE_HOSTNAME);
                assert_int_equal(file->events.count, 2);

                const struct file_event *event = &file->events.items[1];
                assert_string_equal(event->name, "page-faults");
                assert_int_equal(event->attr.size, ATTR_BYTES);
                assert_int_equal(event->attr.sample_period, 1000);
                assert_int_equal(event->attr.sample_regs_user, forge.attr_bytes > 64 ? 3 : 0);
                assert_true(event->attr.sample_id_all);
                assert_int_equal(reader_file(reading.reader)->events.items[1].ids.items[0], FORGE_ID(1, 0));

                expect_samples(&reading, 5);
                assert_int_equal(reading.record.offset, forge.data_offset + UINT64_C(4) * FORGE_SAMPLE_BYTES);
                expect_end(&reading);
                assert_int_equal(reader_sound_end(reading.reader), forge.data_offset + forge.data.size);
        }
}

static void add_names(struct forge *forge, uint32_t n_events)
{
        struct buffer *section = &forge->features[FEATURE_EVENT_DESC];

        forge_put_all(forge, section, "44", (uint64_t[]){ n_events, 128 });
        for (uint32_t event = 0; event < n_events; event++) {
                forge_put_attr(forge, section, event);
                forge_put(forge, section, 4, 0);
                forge_put_string(forge, section, event == 0 ? "first" : "second");
        }
}

TEST(names_and_groups_come_from_the_features)
{
        FOR_BOTH(big_endian)
                FOR_BOTH(pipe_format) {
                        FORGE(forge, .big_endian = big_endian, .pipe_format = pipe_format);
                        struct buffer *groups = &forge.features[FEATURE_GROUP_DESC];
                        add_names(&forge, 2);
                        forge_put(&forge, groups, 4, 1);
                        forge_put_string(&forge, groups, "pair");
                        forge_put_all(&forge, groups, "44", (uint64_t[]){ 0, 2 });
                        buffer_append(&forge.features[FEATURE_TRACING_DATA], "tracing!", 8);
                        forge_build(&forge);

                        READING(reading, &forge, READER_FILE_ORDER);
                        expect_end(&reading);
                        const struct reader_file *file = reader_file(reading.reader);
                        assert_false(file->unfinished);
                        assert_string_equal(file->events.items[1].name, "second");
                        assert_string_equal(file->events.items[0].group_name, "pair");
                        assert_int_equal(file->events.items[0].group_size, 2);
                        assert_memory_equal(file->features.sections[FEATURE_TRACING_DATA].data, "tracing!", 8);
                }
}

TEST(a_damaged_feature_is_reported_after_the_records)
{
        FORGE(forge, .big_endian = true);
        add_names(&forge, 1);
        add_samples(&forge, 3);
        forge_build(&forge);

        READING(reading, &forge, READER_TIME_ORDER);
        expect_samples(&reading, 3);
        expect_failure(&reading, -EBADMSG, "EVENT_DESC feature is damaged");
        assert_string_equal(reader_file(reading.reader)->events.items[0].name, "cpu-clock");
}

static void add_mapping(struct forge *forge, uint16_t misc)
{
        size_t start = forge_begin(forge, PERF_RECORD_MMAP2, misc);

        forge_fields(forge, "44888", 1, 2, 0x1000, 0x2000, 0x3000);
        if (misc & PERF_RECORD_MISC_MMAP_BUILD_ID)
                buffer_append(&forge->data, "\024\0\0\0abcdefghijklmnopqrst", 24);
        else
                forge_fields(forge, "4488", 8, 1, 77, 9);
        forge_fields(forge, "44", 5, 2);
        buffer_append_string(&forge->data, "/bin/sh");
        forge_end_with_trailer(forge, start, 1, 55);
}

TEST(side_band_records_come_in_our_byte_order)
{
        FOR_BOTH(big_endian) {
                FORGE(forge, .big_endian = big_endian);
                add_mapping(&forge, 0);
                add_mapping(&forge, PERF_RECORD_MISC_MMAP_BUILD_ID);
                size_t start = forge_begin(&forge, RECORD_EVENT_TYPE, 0);
                buffer_append(&forge.data, OWN_MAGIC, 8);
                forge_fields(&forge, "224448", OWN_VERSION, OWN_ACCOUNTS, sizeof(struct own_account), 6, 2, 99);
                buffer_append_zeroes(&forge.data, 40);
                forge_end(&forge, start);
                forge_build(&forge);

                READING(reading, &forge, READER_FILE_ORDER);
                const struct record_mmap2 *map = expect_record(&reading, PERF_RECORD_MMAP2);
                const struct record_trailer trailer = { FORGE_PID, FORGE_TID, 55, FORGE_CPU, 0, FORGE_ID(1, 0) };
                assert_true(map->pid == 1 && map->tid == 2 && map->start == 0x1000 && map->file_offset == 0x3000);
                assert_true(map->major == 8 && map->minor == 1 && map->inode == 77 && map->prot == 5);
                assert_string_equal(map->path, "/bin/sh");
                assert_memory_equal(&reading.record.trailer, &trailer, sizeof(trailer));
                assert_int_equal(reading.record.event, 1);
                assert_int_equal(reading.record.body_bytes, sizeof(*map) + 8);

                map = expect_record(&reading, PERF_RECORD_MMAP2);
                assert_true(map->id_size == 20 && map->prot == 5 && map->flags == 2);
                assert_memory_equal(map->id, "abcdefghijklmnopqrst", 20);

                const struct own_record *own =
                        own_record_cast(expect_record(&reading, RECORD_EVENT_TYPE), OWN_ACCOUNTS);
                const struct own_account account = { 6, 2, 99 };
                assert_non_null(own);
                assert_memory_equal(own->payload, &account, sizeof(account));
                expect_end(&reading);
        }
}

TEST(every_part_of_a_sample_keeps_its_meaning)
{
        FOR_BOTH(big_endian) {
                FORGE(forge, .big_endian = big_endian,
                      .sample_type = FORGE_FIELDS | PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW |
                                     PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER |
                                     PERF_SAMPLE_CGROUP);
                uint64_t predicted_in_300_cycles =
                        big_endian ? UINT64_C(1) << 62 | UINT64_C(300) << 44 : 2 | 300 << 4;
                size_t start = forge_begin(&forge, PERF_RECORD_SAMPLE, 0);
                forge_fields(&forge, "8844844", FORGE_ID(0, 0), 0xabc, 1, 2, 3, 4, 0);
                forge_fields(&forge, "888", 1, 500, FORGE_ID(0, 0));
                forge_fields(&forge, "8884", 2, 0xf1, 0xf2, 12);
                buffer_append(&forge.data, "raw payload", 12);
                forge_fields(&forge, "8888", 1, 0xb1, 0xb2, predicted_in_300_cycles);
                forge_fields(&forge, "8888", PERF_SAMPLE_REGS_ABI_64, 7, 8, 16);
                buffer_append(&forge.data, "the user's stack", 16);
                forge_fields(&forge, "88", 8, 4242);
                forge_end(&forge, start);
                forge_build(&forge);

                READING(reading, &forge, READER_FILE_ORDER);
                const uint8_t *bytes = expect_record(&reading, PERF_RECORD_SAMPLE);
                const struct sample *sample = &reading.record.sample;
                assert_true(sample->pid == 1 && sample->tid == 2 && sample->time_ns == 3 && sample->cpu == 4);
                assert_true(sample->counters.count == 1 && sample->counters.values[0] == 500);
                assert_true(sample->n_frames == 2 && sample->frames[1] == 0xf2);
                assert_true(sample->n_branches == 1 && sample->branches[0].to == 0xb2);
                assert_true(sample->branches[0].predicted && !sample->branches[0].mispred);
                assert_int_equal(sample->branches[0].cycles, 300);
                assert_true(sample->user_stack_bytes == 8 && sample->cgroup_id == 4242);
                assert_non_null(memmem(bytes, sample->record->size, "raw payload", 12));
                assert_non_null(memmem(bytes, sample->record->size, "the user's stack", 16));
        }
}

TEST(a_trailer_with_a_plain_id_is_normalised)
{
        FOR_BOTH(big_endian) {
                FORGE(forge, .big_endian = big_endian,
                      .sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID);
                size_t start = forge_begin(&forge, PERF_RECORD_LOST, 0);
                forge_fields(&forge, "88888", 1, 12, 55, FORGE_ID(1, 1), 9);
                forge_end(&forge, start);
                forge_build(&forge);

                READING(reading, &forge, READER_TIME_ORDER);
                const struct record_lost *lost = expect_record(&reading, PERF_RECORD_LOST);
                const struct record_trailer trailer = { UINT32_MAX, UINT32_MAX, 55, UINT32_MAX, 0, FORGE_ID(1, 1) };
                assert_int_equal(lost->count, 12);
                assert_int_equal(reading.record.event, 1);
                assert_memory_equal(&reading.record.trailer, &trailer, sizeof(trailer));
        }
}

TEST(unknown_records_are_passed_on)
{
        FOR_BOTH(big_endian)
                FOR_BOTH(order) {
                        FORGE(forge, .big_endian = big_endian);
                        forge_end(&forge, forge_begin(&forge, 40, 0));
                        size_t start = forge_begin(&forge, 200, 0);
                        buffer_append_string(&forge.data, "no");
                        forge_end(&forge, start);
                        add_samples(&forge, 20000);
                        forge_build(&forge);

                        READING(reading, &forge, (enum reader_order)order);
                        expect_record(&reading, 40);
                        assert_int_equal(reading.record.event, READER_NO_EVENT);
                        assert_string_equal((char *)expect_record(&reading, 200) + 8, "no");
                        expect_samples(&reading, 20000);
                        expect_end(&reading);
                }
}

TEST(an_id_in_the_wrong_byte_order_names_no_event)
{
        FOR_BOTH(order) {
                FORGE(forge, .big_endian = BYTE_ORDER != BIG_ENDIAN);
                add_samples(&forge, 1);
                size_t start = forge_begin(&forge, 40, 0);
                buffer_append_zeroes(&forge.data, 24);
                buffer_append_u64(&forge.data, FORGE_ID(1, 1));
                forge_end(&forge, start);
                forge_build(&forge);

                READING(reading, &forge, (enum reader_order)order);
                expect_samples(&reading, 1);
                expect_record(&reading, 40);
                assert_int_equal(reading.record.event, READER_NO_EVENT);
        }
}

TEST(a_call_chain_must_fit_its_sample)
{
        FOR_BOTH(order) {
                FORGE(forge, .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_CGROUP);
                for (uint64_t n_frames = 1; n_frames <= 2; n_frames++)
                        forge_fields(&forge, "4228888", PERF_RECORD_SAMPLE, 0, 40, FORGE_ID(0, 0), n_frames, 0xf1,
                                     7);
                forge_build(&forge);

                READING(reading, &forge, (enum reader_order)order);
                expect_record(&reading, PERF_RECORD_SAMPLE);
                assert_int_equal(reading.record.sample.cgroup_id, 7);
                expect_damage(&reading, forge.data_offset + 40, "too short for its fields");
        }
}

TEST(a_frame_may_span_compressed_records_of_either_kind)
{
        static const size_t pieces[] = { 1, 1001, 65000 };

        FOR_BOTH(big_endian)
                FOR_BOTH(second_kind)
                        FOR_BOTH(order)
                                for (size_t i = 0; i < ELEMENTSOF(pieces); i++) {
                                        FORGE(forge, .big_endian = big_endian);
                                        add_samples(&forge, 20000);
                                        forge_compress(&forge, FORGE_SAMPLE_BYTES,
                                                       second_kind ? RECORD_COMPRESSED2 : RECORD_COMPRESSED,
                                                       pieces[i]);
                                        forge_sample(&forge, 0, 1000 + 20000, 20000);
                                        forge_build(&forge);

                                        READING(reading, &forge, (enum reader_order)order);
                                        expect_samples(&reading, 20001);
                                        expect_end(&reading);
                                }
}

TEST(a_pipe_is_read_in_whatever_pieces_it_comes)
{
        FORGE(forge, .pipe_format = true);
        add_hostname(&forge);
        add_samples(&forge, 3);
        forge_build(&forge);

        /* Of a packet socket, each read returns one write. */
        int fds[2];
        assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds));
        for (size_t done = 0, step = 8; done < forge.file.size; done += step, step = done < 16 ? 8 : 13)
                assert_ok(write(fds[1], forge.file.data + done, MIN(step, forge.file.size - done)));
        close(fds[1]);

        _cleanup_(reading_done) struct reading reading = { .fd = fds[0] };
        reading.result = reader_open_fd(reading.fd, READER_TIME_ORDER, &reading.reader, &reading.error);
        expect_hostname(&reading);
        expect_samples(&reading, 3);
        expect_end(&reading);
}

TEST(a_pipe_must_carry_the_pipe_format)
{
        FORGE(forge, .pipe_format = false);
        forge_build(&forge);

        int fds[2];
        assert_ok(pipe2(fds, O_CLOEXEC));
        assert_ok(write(fds[1], forge.file.data, forge.file.size));
        close(fds[1]);

        _cleanup_(reading_done) struct reading reading = { .fd = fds[0] };
        reading.result = reader_open_fd(reading.fd, READER_FILE_ORDER, &reading.reader, &reading.error);
        expect_failure(&reading, -ESPIPE, "only the pipe format");
}

/* Eight CPUs, each drained up to a different moment in every round. A sample's ip is its place in the file. */
static uint64_t add_unsorted_rounds(struct forge *forge, bool with_rounds)
{
        uint64_t count = 0, next_ns[8] = { 0 };

        for (uint64_t round = 1; round <= 40; round++) {
                for (uint32_t cpu = 0; cpu < ELEMENTSOF(next_ns); cpu++)
                        for (; next_ns[cpu] < round * 1000 + UINT64_C(90) * cpu; next_ns[cpu] += cpu + 1)
                                forge_sample(forge, cpu % 2, next_ns[cpu], count++);
                if (with_rounds)
                        forge_round(forge);
        }
        return count;
}

TEST(time_order_is_complete_and_stable)
{
        FOR_BOTH(big_endian)
                FOR_BOTH(with_rounds)
                        FOR_BOTH(compressed) {
                                FORGE(forge, .big_endian = big_endian);
                                uint64_t count = add_unsorted_rounds(&forge, with_rounds), n_read = 0, last = 0;
                                if (compressed)
                                        forge_compress(&forge, 0, RECORD_COMPRESSED, 9999);
                                forge_build(&forge);

                                READING(reading, &forge, READER_TIME_ORDER);
                                for (; reading_next(&reading); n_read++) {
                                        uint64_t rank =
                                                1 + reading.record.time_ns * count + reading.record.sample.ip;
                                        assert_true(rank > last);
                                        last = rank;
                                }
                                expect_end(&reading);
                                assert_int_equal(n_read, count);
                        }
}

TEST(a_round_releases_records_and_untimed_ones_keep_their_place)
{
        static const uint64_t times_ns[] = { 10, 20, 0, 5, 30 };
        FORGE(forge, .big_endian = false);
        forge_sample(&forge, 0, 20, 0);
        forge_end(&forge, forge_begin(&forge, 200, 0));
        forge_round(&forge);
        forge_sample(&forge, 0, 30, 0);
        forge_sample(&forge, 0, 10, 0);
        forge_round(&forge);
        forge_sample(&forge, 0, 5, 0); /* breaks the promise of the rounds */
        forge_build(&forge);

        READING(reading, &forge, READER_TIME_ORDER);
        for (size_t i = 0; i < ELEMENTSOF(times_ns); i++) {
                expect_record(&reading, times_ns[i] > 0 ? PERF_RECORD_SAMPLE : 200);
                assert_int_equal(reading.record.time_ns, times_ns[i]);
        }
        expect_end(&reading);
}

TEST(past_the_memory_limit_records_go_out_early)
{
        enum {
                FILLER_BYTES = 32768,
                N_FILLERS = READER_MAX_WAITING_BYTES / FILLER_BYTES
        };
        FORGE(forge, .unfinished = true);
        forge_sample(&forge, 0, 20, 0);
        forge_build(&forge);

        /* Sparse, so that the test's own copy costs little. */
        _cleanup_(reading_done) struct reading reading = { .fd = memfd_create("perf.data", MFD_CLOEXEC) };
        uint64_t offset = forge.file.size;
        assert_ok(file_pwrite_all(reading.fd, forge.file.data, forge.file.size, 0));
        buffer_clear(&forge.data);
        forge_fields(&forge, "422", 200, 0, FILLER_BYTES);
        for (size_t i = 0; i < N_FILLERS; i++, offset += FILLER_BYTES)
                assert_ok(file_pwrite_all(reading.fd, forge.data.data, forge.data.size, offset));
        buffer_clear(&forge.data);
        forge_sample(&forge, 0, 10, 0);
        assert_ok(file_pwrite_all(reading.fd, forge.data.data, forge.data.size, offset));

        assert_ok(reader_open_fd(reading.fd, READER_TIME_ORDER, &reading.reader, &reading.error));
        expect_record(&reading, PERF_RECORD_SAMPLE);
        assert_int_equal(reading.record.time_ns, 20);
        size_t n_read = 0;
        while (reading_next(&reading))
                n_read++;
        expect_end(&reading);
        assert_int_equal(n_read, N_FILLERS + 1);
}

TEST(a_file_with_data_size_zero_is_read_to_its_end)
{
        FOR_BOTH(big_endian) {
                FORGE(forge, .big_endian = big_endian, .unfinished = true);
                add_hostname(&forge);
                add_samples(&forge, 4);
                forge_build(&forge);

                READING(reading, &forge, READER_FILE_ORDER);
                expect_samples(&reading, 4);
                expect_end(&reading);
                assert_true(reader_file(reading.reader)->unfinished);
                assert_int_equal(reader_file(reading.reader)->features.present, 0);
        }
}

TEST(a_pad_may_reach_past_the_data_in_the_middle_of_a_commit)
{
        FOR_BOTH(is_pad) {
                FORGE(forge, .big_endian = false);
                add_hostname(&forge);
                add_samples(&forge, 2);
                forge_fields(&forge, "422", is_pad ? RECORD_EVENT_TYPE : 200, 0, OWN_RECORD_MIN_BYTES + 16);
                buffer_append_zeroes(&forge.data, OWN_RECORD_MIN_BYTES - 8);
                forge_build(&forge);

                READING(reading, &forge, READER_FILE_ORDER);
                uint64_t data_end = forge.data_offset + forge.data.size;
                expect_hostname(&reading);
                expect_samples(&reading, 2);
                if (!is_pad) {
                        expect_damage(&reading, data_end - OWN_RECORD_MIN_BYTES, "past the end of the data");
                        continue;
                }
                expect_record(&reading, RECORD_EVENT_TYPE);
                expect_end(&reading);
                assert_int_equal(reader_sound_end(reading.reader), data_end + 16);
        }
}

TEST(what_cannot_be_read_is_refused_by_name)
{
        FOR_BOTH(aux) {
                FORGE(forge, .big_endian = true);
                forge_put(&forge, &forge.features[aux ? FEATURE_AUXTRACE : FEATURE_DIR_FORMAT], 8, 1);
                forge_build(&forge);
                READING(reading, &forge, READER_FILE_ORDER);
                assert_null(reading.reader);
                expect_failure(&reading, -EOPNOTSUPP, aux ? "AUX traces" : "directories");
        }

        FORGE(forge, .pipe_format = true);
        forge_end(&forge, forge_begin(&forge, RECORD_AUXTRACE_INFO, 0));
        forge_build(&forge);
        READING(piped, &forge, READER_FILE_ORDER);
        expect_failure(&piped, -EOPNOTSUPP, "AUX traces");

        forge.file.data[0] = '#';
        READING(foreign, &forge, READER_FILE_ORDER);
        expect_failure(&foreign, -EBADMSG, "not a perf.data file");

        FORGE(without_ids, .sample_type = PERF_SAMPLE_IP);
        forge_build(&without_ids);
        READING(ambiguous, &without_ids, READER_FILE_ORDER);
        expect_failure(&ambiguous, -EBADMSG, "cannot be told apart");
}

TEST(damage_gives_the_records_before_it_and_its_place_and_cause)
{
        static const struct {
                const char *cause, *widths;
                uint64_t values[12];
                bool compressed;
        } cases[] = {
                { "impossible size 0", "422", { PERF_RECORD_SAMPLE, 0, 0 }, false },
                { "impossible size 12", "4224", { PERF_RECORD_SAMPLE, 0, 12 }, false },
                { "too short for its fields", "4228", { PERF_RECORD_SAMPLE, 0, 16, FORGE_ID(0, 0) }, false },
                { "the id of any event", "42288888", { PERF_RECORD_SAMPLE, 0, 48, 7 }, false },
                { "the id of any event", "4228", { PERF_RECORD_COMM, 0, 16 }, false },
                { "FORK is too short", "42288888", { PERF_RECORD_FORK, 0, 48 }, false },
                { "COMM does not end", "422888888", { PERF_RECORD_COMM, 0, 56, 1, UINT64_MAX }, false },
                { "NAMESPACES is shorter", "422888888", { PERF_RECORD_NAMESPACES, 0, 56, 1, 1 }, false },
                { "cannot decompress", "42288", { RECORD_COMPRESSED, 0, 24, 1, 2 }, false },
                { "shorter than it claims", "42288", { RECORD_COMPRESSED2, 0, 24, 9 }, false },
                { "holds another", "422", { RECORD_COMPRESSED, 0, 8 }, true },
                { "ends inside a record", "4228", { PERF_RECORD_SAMPLE, 0, 48 }, true },
        };

        FOR_BOTH(big_endian)
                FOR_BOTH(order)
                        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                                FORGE(forge, .big_endian = big_endian);
                                add_samples(&forge, 3);
                                size_t start = forge.data.size;
                                forge_put_all(&forge, &forge.data, cases[i].widths, cases[i].values);
                                if (cases[i].compressed)
                                        forge_compress(&forge, start, RECORD_COMPRESSED, 1000);
                                forge_build(&forge);

                                READING(reading, &forge, (enum reader_order)order);
                                expect_samples(&reading, 3);
                                expect_damage(&reading, forge.data_offset + start, cases[i].cause);
                        }
}

TEST(a_file_cut_at_any_offset_gives_its_whole_records)
{
        FOR_BOTH(big_endian)
                FOR_BOTH(pipe_format)
                        FOR_BOTH(order) {
                                FORGE(forge, .big_endian = big_endian, .pipe_format = pipe_format);
                                add_hostname(&forge);
                                add_samples(&forge, 6);
                                forge_build(&forge);

                                while (forge.file.size-- > 0) {
                                        READING(reading, &forge, (enum reader_order)order);
                                        uint64_t data_bytes = saturating_sub(forge.file.size, forge.data_offset);
                                        uint32_t n_whole = (uint32_t)MIN(data_bytes / FORGE_SAMPLE_BYTES, 6);

                                        expect_samples(&reading, n_whole);
                                        if (forge.file.size < forge.data_offset) {
                                                /* Between two of its records, a pipe's head cannot be told from a
                                                 * whole one. */
                                                assert_false(reading_next(&reading));
                                                assert_true(reading.result == -EBADMSG ||
                                                            (pipe_format && reading.result == 0));
                                        } else if (pipe_format && data_bytes % FORGE_SAMPLE_BYTES == 0) {
                                                expect_end(&reading);
                                        } else if (n_whole == 6) {
                                                expect_failure(&reading, -EBADMSG, "feature");
                                        } else {
                                                expect_damage(&reading,
                                                              forge.data_offset +
                                                                      (uint64_t)n_whole * FORGE_SAMPLE_BYTES,
                                                              "cut short");
                                        }
                                }
                        }
}

TEST(a_file_that_shrinks_while_it_is_read_is_damaged)
{
        FORGE(forge, .big_endian = false);
        add_samples(&forge, 20000);
        forge_build(&forge);

        READING(reading, &forge, READER_FILE_ORDER);
        uint64_t end = forge.data_offset + UINT64_C(15000) * FORGE_SAMPLE_BYTES;
        assert_ok(ftruncate(reading.fd, (off_t)end + 5));
        expect_samples(&reading, 15000);
        expect_damage(&reading, end, "cut short");
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(every_dialect_gives_the_same_events_and_records),
                cmocka_unit_test(names_and_groups_come_from_the_features),
                cmocka_unit_test(a_damaged_feature_is_reported_after_the_records),
                cmocka_unit_test(side_band_records_come_in_our_byte_order),
                cmocka_unit_test(every_part_of_a_sample_keeps_its_meaning),
                cmocka_unit_test(a_trailer_with_a_plain_id_is_normalised),
                cmocka_unit_test(unknown_records_are_passed_on),
                cmocka_unit_test(an_id_in_the_wrong_byte_order_names_no_event),
                cmocka_unit_test(a_call_chain_must_fit_its_sample),
                cmocka_unit_test(a_frame_may_span_compressed_records_of_either_kind),
                cmocka_unit_test(a_pipe_is_read_in_whatever_pieces_it_comes),
                cmocka_unit_test(a_pipe_must_carry_the_pipe_format),
                cmocka_unit_test(time_order_is_complete_and_stable),
                cmocka_unit_test(a_round_releases_records_and_untimed_ones_keep_their_place),
                cmocka_unit_test(past_the_memory_limit_records_go_out_early),
                cmocka_unit_test(a_file_with_data_size_zero_is_read_to_its_end),
                cmocka_unit_test(a_pad_may_reach_past_the_data_in_the_middle_of_a_commit),
                cmocka_unit_test(what_cannot_be_read_is_refused_by_name),
                cmocka_unit_test(damage_gives_the_records_before_it_and_its_place_and_cause),
                cmocka_unit_test(a_file_cut_at_any_offset_gives_its_whole_records),
                cmocka_unit_test(a_file_that_shrinks_while_it_is_read_is_damaged),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
