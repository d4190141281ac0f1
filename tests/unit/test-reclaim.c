#include "fake-ring.h"
#include "fixture.h"
#include <perfrec/quantity.h>

#define CPU 1
#define NOW_NS 5000
#define SAMPLES_MAX 4

enum {
        FIRST_ID = 70,
        SECOND_ID,
        REPLACED_ID,
        FOREIGN_ID,
};

struct scene {
        struct fake_ring fake;
        struct share *share;
        struct ring *ring;
        struct sample_head samples[SAMPLES_MAX];
        size_t n_samples, n_dropped;
};

static void deliver(void *context, struct batch *batch)
{
        struct scene *scene = context;

        RECORD_FOREACH(record, batch->data, batch->size) {
                assert_true(scene->n_samples < SAMPLES_MAX);
                if (record->type == RECORD_SHORTFALL)
                        scene->n_dropped += ((const struct record_shortfall *)record)->n_dropped;
                else
                        scene->samples[scene->n_samples++] = *(const struct sample_head *)record;
        }
        batch_free(batch);
}

static uint64_t now_ns(_unused_ void *context)
{
        return NOW_NS;
}

/* The first event samples page faults. */
static void scene_start(struct scene *scene, uint64_t second_config)
{
        struct trim_rules *rules = calloc(1, sizeof(*rules));
        struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
                                        .config = PERF_COUNT_SW_PAGE_FAULTS,
                                        .sample_period = 1,
                                        .sample_type = FAKE_SAMPLE_TYPE };

        assert_non_null(rules);
        rules->cpu = CPU;
        assert_ok(array_append(&rules->events, (struct trim_event){ FIRST_ID, attr }));
        attr.config = second_config;
        assert_ok(array_append(&rules->events, (struct trim_event){ SECOND_ID, attr }));
        for (uint64_t id = FIRST_ID; id < FOREIGN_ID; id++)
                assert_ok(u64map_put(&rules->own_ids, id, true));
        scene->share = share_new(MIB);
        scene->ring = fake_ring_new(&scene->fake, 4 * KIB, 1, CPU, 1, -1, scene->share);
        ring_set_trim_rules(scene->ring, rules);
}

/* It has room for a field of another event. */
static void write_sample(struct scene *scene, uint64_t id, uint64_t time_ns)
{
        const struct record_trailer who = { .pid = 10, .tid = 10, .time_ns = time_ns, .cpu = CPU, .id = id };
        union fake_record room;

        assert_true(fake_ring_write(&scene->fake, fake_sample(&room, who, 0x1000, (uint64_t[]){ 0 }, 1)));
}

static void scene_end(struct scene *scene)
{
        ring_drain(scene->ring, &(struct ring_client){ .deliver = deliver, .now_ns = now_ns, .context = scene });
        ring_unref(scene->ring);
        share_unref(scene->share);
}

static void a_foreign_sample_gets_our_id_and_a_time_of_our_clock(_unused_ void **state)
{
        struct scene scene = { 0 };

        scene_start(&scene, PERF_COUNT_SW_CPU_CLOCK);
        write_sample(&scene, FOREIGN_ID, 100);
        write_sample(&scene, FOREIGN_ID, 999999);
        write_sample(&scene, REPLACED_ID, 300);
        write_sample(&scene, FOREIGN_ID, 7);
        scene_end(&scene);

        const uint64_t ids[] = { FIRST_ID, FIRST_ID, REPLACED_ID, FIRST_ID },
                       times_ns[] = { 100, 300, 300, NOW_NS };
        assert_int_equal(scene.n_samples, 4);
        for (size_t i = 0; i < scene.n_samples; i++) {
                assert_int_equal(scene.samples[i].id, ids[i]);
                assert_int_equal(scene.samples[i].time_ns, times_ns[i]);
        }
        assert_int_equal(scene.samples[0].header.size, sizeof(struct sample_head));
}

static void two_events_of_one_ring_get_a_sample_each(_unused_ void **state)
{
        struct scene scene = { 0 };

        scene_start(&scene, PERF_COUNT_SW_PAGE_FAULTS);
        write_sample(&scene, SECOND_ID, 100);
        write_sample(&scene, SECOND_ID, 100);
        scene_end(&scene);

        assert_int_equal(scene.samples[0].id, SECOND_ID);
        assert_int_equal(scene.samples[1].id, FIRST_ID);
}

static void a_sample_that_either_event_could_have_written_is_a_loss(_unused_ void **state)
{
        struct scene scene = { 0 };

        scene_start(&scene, PERF_COUNT_SW_CONTEXT_SWITCHES);
        write_sample(&scene, FOREIGN_ID, 100);
        scene_end(&scene);

        assert_int_equal(scene.n_samples, 0);
        assert_int_equal(scene.n_dropped, 1);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_foreign_sample_gets_our_id_and_a_time_of_our_clock),
                cmocka_unit_test(two_events_of_one_ring_get_a_sample_each),
                cmocka_unit_test(a_sample_that_either_event_could_have_written_is_a_loss),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
