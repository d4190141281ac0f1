#include "fake-ring.h"
#include "fixture.h"
#include "stream/merge.h"
#include <perfrec/clock.h>

#define CPUS 1025U
#define START_NS (1000 * NS_PER_HOUR)

struct shown {
        uint32_t cpu;
        uint64_t time_ns;
};

struct scene {
        struct merge merge;
        struct share *share;
        struct ring *rings[CPUS];
        ARRAY(struct shown) shown;
};

static void scene_done(struct scene *scene)
{
        merge_done(&scene->merge);
        for (uint32_t cpu = 0; cpu < CPUS; cpu++)
                ring_unref(scene->rings[cpu]);
        assert_int_equal(scene->share->used_bytes, 0);
        assert_int_equal(scene->share->references, 1);
        share_unref(scene->share);
        array_done(&scene->shown);
}

#define SCENE(name) _cleanup_(scene_done) struct scene name = { .share = share_new(SIZE_MAX) }

/* One batch. Samples and other records keep their times in different places, so it has both. */
static void add(struct scene *scene, uint32_t cpu, const uint64_t *times_ns, size_t n_times)
{
        uint8_t data[1024];
        size_t n_bytes = 0;

        for (size_t i = 0; i < n_times; i++) {
                union fake_record room;
                struct record_trailer who = { .time_ns = times_ns[i], .cpu = cpu };
                const struct perf_event_header *record = (cpu + i) % 3 == 0 ? fake_comm(&room, who, "name", false)
                                                                            : fake_sample(&room, who, 0, NULL, 0);

                assert_true(n_bytes + record->size <= sizeof(data));
                memcpy(data + n_bytes, record, record->size);
                n_bytes += record->size;
        }

        if (!scene->rings[cpu])
                scene->rings[cpu] = ring_new(cpu, 1, -1, (struct ring_buffer){ 0 }, scene->share);
        struct batch *batch = batch_new(scene->rings[cpu], n_bytes);
        memcpy(batch->data, data, n_bytes);
        assert_ok(merge_add(&scene->merge, batch));
}

#define TIMES(...) (const uint64_t[]){ __VA_ARGS__ }, sizeof((const uint64_t[]){ __VA_ARGS__ }) / sizeof(uint64_t)

static void visit(void *context, const struct pick *picks, size_t n_picks)
{
        for (size_t i = 0; i < n_picks; i++) {
                struct perf_event_header *record = picks[i].record;
                struct shown shown = { picks[i].ring->cpu, batch_record_time_ns(record) };

                assert_int_equal(shown.cpu, record->type == PERF_RECORD_SAMPLE ? ((struct sample_head *)record)->cpu
                                                                               : record_trailer(record)->cpu);
                assert_ok(array_append(&((struct scene *)context)->shown, shown));
        }
}

static void assert_run(struct scene *scene, uint64_t until_ns, const uint64_t *times_ns, size_t n_times)
{
        scene->shown.count = 0;
        merge_run(&scene->merge, until_ns, visit, scene);

        assert_int_equal(scene->shown.count, n_times);
        for (size_t i = 0; i < n_times; i++)
                assert_int_equal(scene->shown.items[i].time_ns, times_ns[i]);
}

TEST(records_come_oldest_first_across_rings_and_batches)
{
        SCENE(scene);

        assert_run(&scene, 0, NULL, 0);
        add(&scene, 0, TIMES(2, 5));
        add(&scene, 1, TIMES(1, 6, 7));
        add(&scene, 0, TIMES(5, 8));
        add(&scene, 2, TIMES(3, 4, 5, 9));
        assert_run(&scene, 100, TIMES(1, 2, 3, 4, 5, 5, 5, 6, 7, 8, 9));
        assert_int_equal(scene.share->used_bytes, 0);
}

TEST(a_run_stops_at_the_watermark_and_the_next_goes_on)
{
        SCENE(scene);

        add(&scene, 0, TIMES(10, 20, 21, 40));
        add(&scene, 1, TIMES(15));
        assert_run(&scene, 9, NULL, 0);
        assert_run(&scene, 20, TIMES(10, 15, 20));
        assert_run(&scene, 20, NULL, 0);

        add(&scene, 1, TIMES(22, 45));
        add(&scene, 0, TIMES(41));
        assert_run(&scene, 39, TIMES(21, 22));
        assert_run(&scene, 45, TIMES(40, 41, 45));
}

TEST(late_records_come_first_and_in_their_own_order)
{
        SCENE(scene);

        add(&scene, 0, TIMES(START_NS + 10));
        assert_run(&scene, START_NS, NULL, 0);
        add(&scene, 1, TIMES(START_NS - 5, START_NS + 20));
        add(&scene, 2, TIMES(START_NS - NS_PER_MS, START_NS - 1));
        add(&scene, 3, TIMES(0));
        assert_run(&scene, START_NS + 20,
                   TIMES(0, START_NS - NS_PER_MS, START_NS - 5, START_NS - 1, START_NS + 10, START_NS + 20));
}

TEST(a_ring_keeps_its_order_when_its_times_go_back)
{
        SCENE(scene);

        add(&scene, 0, TIMES(10, 30, 20, 40));
        add(&scene, 1, TIMES(25, 35));
        assert_run(&scene, 29, TIMES(10, 25));
        assert_run(&scene, 40, TIMES(30, 20, 35, 40));
}

TEST(one_run_may_cover_years)
{
        SCENE(scene);

        for (uint32_t bit = 30; bit < 58; bit++)
                for (uint32_t cpu = 0; cpu < 3; cpu++)
                        add(&scene, cpu, TIMES((UINT64_C(1) << bit) + 1 - cpu));
        merge_run(&scene.merge, TIME_NEVER, visit, &scene);

        assert_int_equal(scene.shown.count, 28 * 3);
        for (size_t i = 0; i < scene.shown.count; i++)
                assert_int_equal(scene.shown.items[i].time_ns, (UINT64_C(1) << (30 + i / 3)) + i % 3 - 1);
}

TEST(a_ring_that_was_let_go_is_still_merged_and_the_rest_is_freed)
{
        SCENE(scene);

        add(&scene, 0, TIMES(1, 2));
        add(&scene, 1, TIMES(3, 50));
        add(&scene, 1, TIMES(60));
        ring_unref(TAKE_PTR(scene.rings[0]));
        ring_unref(TAKE_PTR(scene.rings[1]));
        assert_run(&scene, 10, TIMES(1, 2, 3));
}

/* Every time belongs to one random CPU, so the right output is simply every time in turn. */
static void merge_random_rings(uint32_t n_cpus)
{
        SCENE(scene);
        unsigned seed = n_cpus;
        uint64_t n_added = 0;

        for (uint32_t round = 1; round <= 8; round++) {
                for (uint32_t i = 0; i < 3 * n_cpus; i++, n_added++)
                        add(&scene, (uint32_t)rand_r(&seed) % n_cpus, TIMES(START_NS + 1 + n_added));

                uint64_t n_due = round == 8 ? n_added : n_added - (uint32_t)rand_r(&seed) % (3 * n_cpus);
                merge_run(&scene.merge, START_NS + n_due, visit, &scene);
                assert_int_equal(scene.shown.count, n_due);
        }
        for (size_t i = 0; i < n_added; i++)
                assert_int_equal(scene.shown.items[i].time_ns, START_NS + 1 + i);
}

TEST(any_number_of_cpus)
{
        for (uint32_t n_cpus = 1; n_cpus <= 70; n_cpus++)
                merge_random_rings(n_cpus);
        merge_random_rings(CPUS);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(records_come_oldest_first_across_rings_and_batches),
                cmocka_unit_test(a_run_stops_at_the_watermark_and_the_next_goes_on),
                cmocka_unit_test(late_records_come_first_and_in_their_own_order),
                cmocka_unit_test(a_ring_keeps_its_order_when_its_times_go_back),
                cmocka_unit_test(one_run_may_cover_years),
                cmocka_unit_test(a_ring_that_was_let_go_is_still_merged_and_the_rest_is_freed),
                cmocka_unit_test(any_number_of_cpus),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
