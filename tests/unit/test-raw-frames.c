#include "fake-ring.h"
#include "fixture.h"
#include <perfrec/quantity.h>
#include <perfrec/unwind.h>

#define SAMPLE_ID 70
#define RAW_ID 71
#define RING_BYTES (4 * KIB)
#define SAMPLES_MAX 4

struct scene {
        struct fake_ring fake;
        struct share *share;
        struct ring *ring;
        uint64_t joined[SAMPLES_MAX]; /* the last word of each sample's raw frames, or 0 */
        size_t n_samples, n_dropped;
};

static void deliver(void *context, struct batch *batch)
{
        struct scene *scene = context;

        assert_true(batch->size > 0);
        RECORD_FOREACH(record, batch->data, batch->size) {
                if (record->type == RECORD_SHORTFALL) {
                        scene->n_dropped += ((const struct record_shortfall *)record)->n_dropped;
                        continue;
                }
                assert_int_equal(((const struct sample_head *)record)->id, SAMPLE_ID);
                assert_true(scene->n_samples < SAMPLES_MAX);
                scene->joined[scene->n_samples++] = record_raw_frames_bytes(record) == 16
                                                            ? ((const uint64_t *)record)[record->size / 8 - 1]
                                                            : 0;
        }
        batch_free(batch);
}

static void scene_start(struct scene *scene, size_t share_bytes)
{
        struct trim_rules *rules = calloc(1, sizeof(*rules));
        const struct perf_event_attr attr = {
                .sample_type =
                        FAKE_SAMPLE_TYPE | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
                .sample_regs_user = unwind_register_mask(UNWIND_ARCH_NATIVE),
        };

        assert_non_null(rules);
        assert_ok(array_append(&rules->events, (struct trim_event){ SAMPLE_ID, attr }));
        scene->share = share_new(share_bytes);
        scene->ring = fake_ring_new(&scene->fake, RING_BYTES, SAMPLE_ID, 0, 1, -1, scene->share);
        scene->ring->raw_frames.id = RAW_ID;
        ring_set_trim_rules(scene->ring, rules);
}

static void scene_done(struct scene *scene)
{
        assert_int_equal(scene->share->used_bytes, 0);
        ring_unref(scene->ring);
        share_unref(scene->share);
}

static void drain(struct scene *scene)
{
        ring_drain(scene->ring, &(struct ring_client){ .deliver = deliver, .context = scene });
}

static void write_record(struct scene *scene, uint64_t id, uint32_t tid, const uint64_t *words, size_t n_words)
{
        struct record_trailer who = { .pid = 10, .tid = tid, .time_ns = 1, .id = id };
        union fake_record room;

        assert_true(fake_ring_write(&scene->fake, fake_sample(&room, who, 0x1000, words, n_words)));
}

static void write_raw(struct scene *scene, uint32_t tid, uint64_t word)
{
        write_record(scene, RAW_ID, tid, (uint64_t[]){ 12, word }, 2);
}

/* No frames, the registers, and 16 bytes of stack in room for 64. */
static void write_sample(struct scene *scene, uint32_t tid)
{
        size_t n_words = 2 + (size_t)__builtin_popcountll(unwind_register_mask(UNWIND_ARCH_NATIVE)) + 10;
        uint64_t words[48] = { 0, PERF_SAMPLE_REGS_ABI_64 };

        words[n_words - 10] = 64;
        words[n_words - 1] = 16;
        write_record(scene, SAMPLE_ID, tid, words, n_words);
}

TEST(they_join_the_next_sample_wherever_the_ring_wraps_or_a_drain_comes)
{
        for (uint64_t position = RING_BYTES - 512; position <= RING_BYTES; position += 8)
                for (int drains_between = 0; drains_between < 2; drains_between++) {
                        _cleanup_(scene_done) struct scene scene = { 0 };

                        scene_start(&scene, SIZE_MAX);
                        scene.fake.control->data_head = scene.fake.control->data_tail = scene.ring->buffer.tail =
                                position;
                        write_raw(&scene, 11, 42);
                        if (drains_between)
                                drain(&scene);
                        write_sample(&scene, 11);
                        write_sample(&scene, 11);
                        drain(&scene);
                        assert_int_equal(scene.n_samples, 2);
                        assert_int_equal(scene.joined[0], 42);
                        assert_int_equal(scene.joined[1], 0);
                }
}

TEST(those_of_a_lost_sample_join_no_other)
{
        _cleanup_(scene_done) struct scene scene = { 0 };

        scene_start(&scene, SIZE_MAX);
        write_raw(&scene, 11, 1);
        write_raw(&scene, 11, 2);
        write_sample(&scene, 11);
        write_raw(&scene, 11, 3);
        write_sample(&scene, 12);
        write_sample(&scene, 11);
        drain(&scene);
        assert_int_equal(scene.n_samples, 3);
        assert_memory_equal(scene.joined, ((uint64_t[]){ 2, 0, 0 }), 3 * sizeof(uint64_t));
}

TEST(a_dropped_sample_counts_once)
{
        _cleanup_(scene_done) struct scene scene = { 0 };

        scene_start(&scene, 0);
        write_raw(&scene, 11, 1);
        write_sample(&scene, 11);
        drain(&scene);
        assert_int_equal(scene.n_samples, 0);
        assert_int_equal(scene.n_dropped, 1);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(they_join_the_next_sample_wherever_the_ring_wraps_or_a_drain_comes),
                cmocka_unit_test(those_of_a_lost_sample_join_no_other),
                cmocka_unit_test(a_dropped_sample_counts_once),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
