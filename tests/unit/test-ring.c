#include "fake-ring.h"
#include "fixture.h"
#include <perfrec/quantity.h>
#include <perfrec/unwind.h>
#include <sys/sysmacros.h>

#define RING_ID 70
#define CPU 3
#define RECORDING 1
#define NOW_NS 1000000
#define SAMPLE_BYTES sizeof(struct sample_head)

struct scene {
        struct fake_ring fake;
        struct share *share;
        struct ring *ring;
        ARRAY(struct batch *) batches;
        ARRAY(struct perf_event_header *) records; /* in the batches */
        ARRAY(struct mapping) mapped;
};

static struct scene scene_new(uint32_t recording, size_t ring_bytes)
{
        struct scene scene = { .share = share_new(SIZE_MAX) };

        scene.ring = fake_ring_new(&scene.fake, ring_bytes, RING_ID, CPU, recording, -1, scene.share);
        return scene;
}

static void scene_forget(struct scene *scene)
{
        ARRAY_FOREACH(batch, &scene->batches)
                batch_free(*batch);
        array_done(&scene->batches);
        array_done(&scene->records);
        array_done(&scene->mapped);
        assert_int_equal(scene->share->used_bytes, 0);
}

static void scene_done(struct scene *scene)
{
        scene_forget(scene);
        ring_unref(scene->ring);
        share_unref(scene->share);
}

static void deliver(void *context, struct batch *batch)
{
        struct scene *scene = context;
        size_t n_bytes = 0;

        assert_ok(array_append(&scene->batches, batch));
        RECORD_FOREACH(record, batch->data, batch->size) {
                assert_ok(array_append(&scene->records, record));
                n_bytes += record->size;
        }
        assert_int_equal(n_bytes, batch->size);
}

static void mapped(void *context, uint32_t pid, uint32_t tid, const struct mapping *mapping)
{
        assert_int_equal(pid, 10);
        assert_int_equal(tid, 11);
        assert_ok(array_append(&((struct scene *)context)->mapped, *mapping));
}

static uint64_t read_clock(_unused_ void *context)
{
        return NOW_NS;
}

static size_t drain(struct scene *scene)
{
        size_t n_bytes =
                ring_drain(scene->ring, &(struct ring_client){ deliver, mapped, read_clock, scene, NULL, NULL });

        assert_int_equal(scene->fake.control->data_tail, scene->fake.control->data_head);
        return n_bytes;
}

/* As if so much had passed through the empty ring. */
static void seek(struct scene *scene, uint64_t position)
{
        scene->fake.control->data_head = scene->fake.control->data_tail = scene->ring->buffer.tail = position;
}

static struct record_trailer at(uint64_t time_ns)
{
        return (struct record_trailer){ .pid = 10, .tid = 11, .time_ns = time_ns, .cpu = CPU, .id = RING_ID };
}

static bool write_sample(struct scene *scene, uint64_t time_ns)
{
        union fake_record room;
        return fake_ring_write(&scene->fake, fake_sample(&room, at(time_ns), 0x1000, NULL, 0));
}

static bool write_comm(struct scene *scene, uint64_t time_ns)
{
        union fake_record room;
        return fake_ring_write(&scene->fake, fake_comm(&room, at(time_ns), "name", false));
}

static struct perf_event_header *record_at(const struct scene *scene, size_t i, uint32_t type)
{
        assert_true(i < scene->records.count);
        assert_int_equal(scene->records.items[i]->type, type);
        return scene->records.items[i];
}

/* It is the last record. */
static void assert_shortfall(const struct scene *scene, uint64_t time_ns, uint64_t n_dropped, uint64_t n_lost,
                             uint64_t gap_until_ns)
{
        const struct record_shortfall *shortfall =
                (void *)record_at(scene, scene->records.count - 1, RECORD_SHORTFALL);

        assert_int_equal(shortfall->trailer.time_ns, time_ns);
        assert_int_equal(shortfall->trailer.cpu, CPU);
        assert_int_equal(shortfall->n_dropped, n_dropped);
        assert_int_equal(shortfall->n_lost, n_lost);
        assert_int_equal(shortfall->gap_until_ns, gap_until_ns);
}

TEST(an_empty_ring_gives_nothing)
{
        _cleanup_(scene_done) struct scene scene = scene_new(RECORDING, 4 * KIB);

        assert_int_equal(drain(&scene), 0);
        assert_int_equal(scene.batches.count, 0);
}

TEST(records_survive_a_split_at_every_offset)
{
        _cleanup_(scene_done) struct scene scene = scene_new(RECORDING, 4 * KIB);
        /* The ring's end, and the ends of 32-bit and 64-bit positions. */
        const uint64_t ends[] = { 4 * KIB, UINT64_C(1) << 32, 0 };
        union fake_record first, second;

        for (size_t i = 0; i < sizeof(ends) / sizeof(*ends); i++)
                for (uint64_t before = 0; before <= 256; before += 8) {
                        const uint64_t words[] = { ~before, before, i, ~i };
                        fake_sample(&first, at(before), ~before, words, 4);
                        fake_comm(&second, at(before + 1), "fifteen letters", true);

                        seek(&scene, ends[i] - before);
                        assert_true(fake_ring_write(&scene.fake, &first.header));
                        assert_true(fake_ring_write(&scene.fake, &second.header));
                        assert_int_equal(drain(&scene), first.header.size + second.header.size);

                        assert_int_equal(scene.records.count, 2);
                        assert_memory_equal(scene.records.items[0], &first, first.header.size);
                        assert_memory_equal(scene.records.items[1], &second, second.header.size);
                        scene_forget(&scene);
                }
}

TEST(a_span_holds_whole_records_and_at_least_one)
{
        _cleanup_(scene_done) struct scene scene = scene_new(RECORDING, 4 * KIB);
        const struct ring_buffer *ring = &scene.ring->buffer;

        for (uint64_t before = 0; before <= 3 * SAMPLE_BYTES; before += 8) {
                seek(&scene, 4 * KIB - before);
                for (uint64_t i = 0; i < 3; i++)
                        assert_true(write_sample(&scene, i));
                for (size_t limit = 0; limit < 5 * SAMPLE_BYTES; limit++) {
                        size_t n_fitting = MIN(limit / SAMPLE_BYTES, (size_t)3);
                        assert_int_equal(ring_buffer_span(ring, ring_buffer_head(ring), limit),
                                         MAX(n_fitting, (size_t)1) * SAMPLE_BYTES);
                }
        }
}

TEST(a_large_ring_comes_in_several_batches)
{
        _cleanup_(scene_done) struct scene scene = scene_new(RECORDING, MIB);

        seek(&scene, MIB / 2 + 8);
        for (uint64_t i = 0; i < 15000; i++)
                assert_true(write_sample(&scene, i));
        assert_int_equal(drain(&scene), 15000 * SAMPLE_BYTES);

        assert_true(scene.batches.count > 1);
        assert_int_equal(scene.records.count, 15000);
        for (size_t i = 0; i < 15000; i++)
                assert_int_equal(batch_record_time_ns(record_at(&scene, i, PERF_RECORD_SAMPLE)), i);
        assert_int_equal(scene.share->used_bytes,
                         15000 * SAMPLE_BYTES + scene.batches.count * sizeof(struct batch));
        assert_false(scene.ring->was_full);
}

TEST(an_overflow_is_flagged_at_once_and_told_with_the_next_record)
{
        _cleanup_(scene_done) struct scene scene = scene_new(RECORDING, 128 * KIB);
        const size_t n_fitting = (128 * KIB - 1) / SAMPLE_BYTES;

        for (uint64_t i = 0; i < n_fitting + 7; i++)
                write_sample(&scene, i);
        drain(&scene);
        assert_int_equal(scene.records.count, n_fitting);
        assert_true(scene.ring->was_full);

        assert_true(write_sample(&scene, 9000));
        drain(&scene);
        const struct record_lost *lost = (void *)record_at(&scene, n_fitting, PERF_RECORD_LOST);
        assert_int_equal(lost->count, 7);
        assert_int_equal(batch_record_time_ns(record_at(&scene, n_fitting + 1, PERF_RECORD_SAMPLE)), 9000);
}

TEST(a_spent_share_counts_what_it_drops_at_every_offset)
{
        _cleanup_(scene_done) struct scene scene = scene_new(RECORDING, 4 * KIB);
        union fake_record room;

        scene.share->limit_bytes = 0;
        for (uint64_t before = 0; before <= 320; before += 8) {
                seek(&scene, 4 * KIB - before);
                assert_true(fake_ring_write(&scene.fake, fake_lost(&room, at(100 + before), 5)));
                assert_true(write_sample(&scene, 500));
                assert_true(write_comm(&scene, 501));
                assert_true(fake_ring_write(&scene.fake, fake_lost(&room, at(502), before)));
                assert_true(write_sample(&scene, 503));
                drain(&scene);

                assert_int_equal(scene.records.count, 1);
                assert_shortfall(&scene, 503, 2, 5 + before, 0);
                scene_forget(&scene);
        }
}

TEST(dropped_switches_are_a_gap_from_the_first_and_count_at_the_last)
{
        _cleanup_(scene_done) struct scene scene = scene_new(RECORDING, 4 * KIB);

        scene.ring->has_switches = true;
        scene.share->limit_bytes = 0;
        assert_true(write_sample(&scene, 100));
        assert_true(write_sample(&scene, 200));
        drain(&scene);

        assert_int_equal(scene.records.count, 2);
        const struct record_shortfall *gap = (void *)record_at(&scene, 0, RECORD_SHORTFALL),
                                      *counts = (void *)record_at(&scene, 1, RECORD_SHORTFALL);
        assert_int_equal(gap->trailer.time_ns, 100);
        assert_int_not_equal(gap->gap_until_ns, 0);
        assert_int_equal(gap->n_dropped, 0);
        assert_int_equal(counts->trailer.time_ns, 200);
        assert_int_equal(counts->gap_until_ns, gap->gap_until_ns);
        assert_int_equal(counts->n_dropped, 2);
}

TEST(dropping_ends_when_the_batches_are_freed)
{
        _cleanup_(scene_done) struct scene scene = scene_new(RECORDING, 4 * KIB);

        scene.share->limit_bytes = SAMPLE_BYTES;
        for (uint64_t time_ns = 1; time_ns <= 2; time_ns++) {
                assert_true(write_sample(&scene, time_ns));
                drain(&scene);
        }
        assert_int_equal(scene.records.count, 2);
        assert_int_equal(batch_record_time_ns(record_at(&scene, 0, PERF_RECORD_SAMPLE)), 1);
        assert_shortfall(&scene, 2, 1, 0, 0);

        scene_forget(&scene);
        assert_true(write_sample(&scene, 3));
        drain(&scene);
        assert_int_equal(scene.records.count, 1);
        assert_int_equal(batch_record_time_ns(record_at(&scene, 0, PERF_RECORD_SAMPLE)), 3);
}

TEST(new_mappings_of_files_are_shown_and_carry_their_binary)
{
        _cleanup_(scene_done) struct scene scene = scene_new(SIDE_BAND, 16 * KIB);
        union fake_record room;

        seek(&scene, 16 * KIB - 80);
        fake_mmap2(&room, at(5), 0x1000, 0x2000, 77, "/usr/lib/libsplit.so")->misc |=
                PERF_RECORD_MISC_MMAP_BUILD_ID;
        assert_true(fake_ring_write(&scene.fake, &room.header));
        assert_true(fake_ring_write(&scene.fake, fake_mmap2(&room, at(6), 0x8000, 0x1000, 0, "//anon")));
        drain(&scene);

        assert_int_equal(scene.records.count, 2);
        const struct perf_event_header *file = record_at(&scene, 0, PERF_RECORD_MMAP2);
        const struct binary *binary = batch_record_binary(file);
        assert_int_equal(file->misc, PERF_RECORD_MISC_USER);
        assert_string_equal(binary->path, "/usr/lib/libsplit.so");
        assert_int_equal(binary->device, makedev(8, 1));
        assert_int_equal(binary->inode, 77);
        assert_int_equal(binary->seen_ns, 5);
        assert_int_equal(batch_record_binary(record_at(&scene, 1, PERF_RECORD_MMAP2))->kind, BINARY_ANONYMOUS);

        assert_int_equal(scene.mapped.count, 1);
        assert_ptr_equal(scene.mapped.items[0].binary, binary);
        assert_int_equal(scene.mapped.items[0].start, 0x1000);
        assert_int_equal(scene.mapped.items[0].end, 0x3000);
        assert_false(scene.ring->was_full);
}

TEST(dropped_side_band_is_a_gap)
{
        _cleanup_(scene_done) struct scene scene = scene_new(SIDE_BAND, 16 * KIB);

        scene.share->limit_bytes = 0;
        assert_true(write_comm(&scene, 5));
        assert_true(write_comm(&scene, 6));
        drain(&scene);

        assert_int_equal(scene.records.count, 1);
        assert_shortfall(&scene, 5, 2, 0, NOW_NS);
}

TEST(a_long_side_band_record_that_did_not_fit_is_a_gap_without_a_lost_record)
{
        _cleanup_(scene_done) struct scene scene = scene_new(SIDE_BAND, 16 * KIB);
        union fake_record room;
        char path[PATH_MAX] = { 0 };
        uint64_t n_written = 0;

        memset(path, '/', sizeof(path) - 1);
        fake_mmap2(&room, at(NOW_NS - 1), 0x1000, 0x1000, 77, path);
        while (scene.fake.control->data_head + room.header.size < 16 * KIB)
                assert_true(write_comm(&scene, ++n_written));
        assert_false(fake_ring_write(&scene.fake, &room.header));
        drain(&scene);

        uint64_t n_seen = 0, n_gaps = 0;
        ARRAY_FOREACH(record, &scene.records) {
                if ((*record)->type == RECORD_SHORTFALL) {
                        assert_int_equal(((struct record_shortfall *)*record)->gap_until_ns, NOW_NS);
                        n_gaps++;
                } else
                        n_seen++;
                assert_int_equal(batch_record_time_ns(*record), n_seen);
        }
        assert_int_equal(n_seen, n_written);
        assert_int_equal(n_gaps, 1);
        assert_true(scene.ring->was_full);
}

TEST(the_newest_rules_trim_the_unused_part_of_a_stack)
{
        _cleanup_(scene_done) struct scene scene = scene_new(RECORDING, 4 * KIB);
        /* No frames, the registers, and 16 bytes of stack in room for 64. */
        uint64_t mask = unwind_register_mask(UNWIND_ARCH_NATIVE), words[48] = { 0, PERF_SAMPLE_REGS_ABI_64 };
        size_t n_words = 2 + (size_t)__builtin_popcountll(mask) + 10;
        words[n_words - 10] = 64;
        words[n_words - 1] = 16;
        const struct perf_event_attr attr = {
                .sample_type =
                        FAKE_SAMPLE_TYPE | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
                .sample_regs_user = mask,
        };
        union fake_record room;

        for (uint64_t id = RING_ID - 1; id <= RING_ID + 1; id++) {
                struct trim_rules *rules = calloc(1, sizeof(*rules));

                assert_non_null(rules);
                assert_ok(array_append(&rules->events, (struct trim_event){ id, attr }));
                ring_set_trim_rules(scene.ring, rules);
                assert_true(fake_ring_write(&scene.fake, fake_sample(&room, at(1), 0x1000, words, n_words)));
                drain(&scene);
                assert_int_equal(record_at(&scene, 0, PERF_RECORD_SAMPLE)->size,
                                 room.header.size - (id == RING_ID ? 48 : 0));
                scene_forget(&scene);
        }
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(an_empty_ring_gives_nothing),
                cmocka_unit_test(the_newest_rules_trim_the_unused_part_of_a_stack),
                cmocka_unit_test(records_survive_a_split_at_every_offset),
                cmocka_unit_test(a_span_holds_whole_records_and_at_least_one),
                cmocka_unit_test(a_large_ring_comes_in_several_batches),
                cmocka_unit_test(an_overflow_is_flagged_at_once_and_told_with_the_next_record),
                cmocka_unit_test(a_spent_share_counts_what_it_drops_at_every_offset),
                cmocka_unit_test(dropped_switches_are_a_gap_from_the_first_and_count_at_the_last),
                cmocka_unit_test(dropping_ends_when_the_batches_are_freed),
                cmocka_unit_test(new_mappings_of_files_are_shown_and_carry_their_binary),
                cmocka_unit_test(dropped_side_band_is_a_gap),
                cmocka_unit_test(a_long_side_band_record_that_did_not_fit_is_a_gap_without_a_lost_record),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
