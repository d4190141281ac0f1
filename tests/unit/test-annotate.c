#include "fake-ring.h"
#include "fixture.h"
#include "stream/annotate.h"
#include <perfrec/clock.h>
#include <perfrec/quantity.h>

#define SEEN_NS NS_PER_HOUR
#define WAIT_NS (250 * NS_PER_MS)
#define BOUND_BYTES (8 * MIB)
/* Addresses in two files that await their build-ids, and in none. */
#define IN_FIRST 0x1000
#define IN_SECOND 0x2000
#define ELSEWHERE 0x9000

/* It stands in for the recorder. Items are numbered by their times. */
struct recorder {
        struct annotate annotate;
        struct binary *first, *second;
        struct maps *maps;
        uint64_t n_pushed, n_delivered, n_unidentified;
};

static void check_sample(struct recorder *scene, const struct item *item)
{
        const struct sample *sample = &item->sample;
        struct mapping mapping;

        assert_int_equal(batch_record_time_ns(sample->record), sample->time_ns);
        assert_int_equal(sample->counters.values[0], ~sample->time_ns);
        assert_int_equal(sample->branches[0].from, ELSEWHERE);
        assert_int_equal(space_find(&item->view.user, sample->frames[0], &mapping), sample->frames[0] != ELSEWHERE);
        if (sample->frames[0] != ELSEWHERE)
                scene->n_unidentified += binary_state(mapping.binary) != BINARY_IDENTIFIED;
}

static void deliver(const struct item *item)
{
        assert_int_equal(item->sample.time_ns, item->recorder->n_delivered++);
        if (item->kind == ITEM_SAMPLE)
                check_sample(item->recorder, item);
        if (item->kind == ITEM_CUT)
                assert_int_equal(item->description->n_cpus, 7);
}

static struct recorder scene_new(void)
{
        struct recorder scene = { .annotate = { .deliver = deliver, .now_ns = SEEN_NS },
                                  .first = binary_new(BINARY_FILE, "/first", SEEN_NS),
                                  .second = binary_new(BINARY_FILE, "/second", SEEN_NS) };

        assert_ok(maps_insert(&scene.maps,
                              &(struct mapping){ .start = IN_FIRST, .end = IN_FIRST + 16, .binary = scene.first }));
        assert_ok(maps_insert(
                &scene.maps,
                &(struct mapping){ .start = IN_SECOND, .end = IN_SECOND + 16, .binary = scene.second }));
        return scene;
}

static void scene_done(struct recorder *scene)
{
        assert_int_equal(scene->n_delivered, scene->n_pushed);
        assert_false(annotate_is_waiting(&scene->annotate));
        assert_int_equal(scene->annotate.held_bytes, 0);
        maps_unref(scene->maps);
        binary_unref(scene->first);
        binary_unref(scene->second);
}

static struct item next_item(struct recorder *scene, enum item_kind kind)
{
        struct item item = { .kind = kind, .recorder = scene, .sample.time_ns = scene->n_pushed++ };

        if (item_has_view(&item))
                item.view.user = (struct space){ .maps = scene->maps, .newest_ns = SEEN_NS };
        return item;
}

static void push(struct recorder *scene, enum item_kind kind)
{
        struct item item = next_item(scene, kind);
        annotate_push(&scene->annotate, &item);
}

/* The record is wiped afterwards, as its batch would be. */
static void push_sample(struct recorder *scene, uint64_t caller)
{
        struct item item = next_item(scene, ITEM_SAMPLE);
        const uint64_t words[500] = { ~item.sample.time_ns, caller, ELSEWHERE, ELSEWHERE };
        union fake_record room;
        uint64_t *body = room.words + sizeof(struct sample_head) / sizeof(uint64_t);

        item.sample.record = fake_sample(&room, (struct record_trailer){ .time_ns = item.sample.time_ns },
                                         ELSEWHERE, words, 500);
        item.sample.ip = ELSEWHERE;
        item.sample.counters.values = body;
        item.sample.frames = body + 1;
        item.sample.branches = (const void *)(body + 2);
        item.sample.n_frames = item.sample.n_branches = 1;
        annotate_push(&scene->annotate, &item);
        explicit_bzero(&room, sizeof(room));
}

static void identify(struct recorder *scene, struct binary *binary)
{
        binary_settle(binary, &(struct build_id){ .size = 20 });
        annotate_release(&scene->annotate);
}

TEST(what_needs_nothing_goes_straight_through)
{
        _cleanup_(scene_done) struct recorder scene = scene_new();

        push_sample(&scene, ELSEWHERE);
        push(&scene, ITEM_COUNT);
        assert_int_equal(scene.n_delivered, 2);
}

TEST(everything_keeps_its_place_behind_a_sample_that_waits)
{
        _cleanup_(scene_done) struct recorder scene = scene_new();

        push_sample(&scene, IN_FIRST);
        push_sample(&scene, ELSEWHERE);
        push(&scene, ITEM_COUNT);
        push_sample(&scene, IN_SECOND);
        push_sample(&scene, IN_FIRST);
        push(&scene, ITEM_END);
        annotate_release(&scene.annotate);
        assert_true(annotate_is_waiting(&scene.annotate));
        assert_int_equal(scene.n_delivered, 0);

        identify(&scene, scene.first);
        assert_int_equal(scene.n_delivered, 3);
        identify(&scene, scene.second);
        assert_int_equal(scene.n_delivered, 6);
        assert_int_equal(scene.n_unidentified, 0);
}

TEST(an_announcement_waits_for_every_file_of_its_process)
{
        _cleanup_(scene_done) struct recorder scene = scene_new();

        push(&scene, ITEM_ANNOUNCE);
        identify(&scene, scene.first);
        assert_int_equal(scene.n_delivered, 0);
        binary_settle(scene.second, NULL);
        annotate_release(&scene.annotate);
        assert_int_equal(scene.n_delivered, 1);
}

TEST(the_wait_ends_at_the_deadline_and_is_not_repeated)
{
        _cleanup_(scene_done) struct recorder scene = scene_new();

        push_sample(&scene, IN_FIRST);
        scene.annotate.now_ns = SEEN_NS + WAIT_NS - 1;
        annotate_release(&scene.annotate);
        assert_int_equal(scene.n_delivered, 0);

        scene.annotate.now_ns++;
        annotate_release(&scene.annotate);
        assert_int_equal(scene.n_delivered, 1);
        push_sample(&scene, IN_FIRST);
        assert_int_equal(scene.n_unidentified, 2);
}

TEST(past_the_bound_only_the_oldest_go_on)
{
        _cleanup_(scene_done) struct recorder scene = scene_new();

        for (uint32_t i = 0; i < 5000; i++) {
                push_sample(&scene, IN_FIRST);
                assert_true(scene.annotate.held_bytes <= BOUND_BYTES);
        }
        uint64_t n_forced = scene.n_delivered;
        assert_in_range((5000 - n_forced) * 500 * sizeof(uint64_t), BOUND_BYTES * 3 / 4, BOUND_BYTES);

        identify(&scene, scene.first);
        assert_int_equal(scene.n_unidentified, n_forced);
}

TEST(held_items_outlive_what_they_borrowed)
{
        _cleanup_(scene_done) struct recorder scene = scene_new();

        push_sample(&scene, IN_FIRST);
        assert_ok(maps_remove(&scene.maps, 0, UINT64_MAX));
        binary_unref(TAKE_PTR(scene.first));

        struct item cut = next_item(&scene, ITEM_CUT);
        cut.description = description_new();
        cut.description->n_cpus = 7;
        annotate_push(&scene.annotate, &cut);
        description_unref(cut.description);
        assert_int_equal(scene.n_delivered, 0);

        annotate_flush(&scene.annotate);
        assert_int_equal(scene.n_unidentified, 1);
}

static void deliver_unwound(const struct item *item)
{
        assert_int_equal(item->sample.record->size, sizeof(struct sample_head) + 2 * sizeof(uint64_t));
        item->recorder->n_delivered++;
}

TEST(a_borrowed_record_keeps_its_registers_when_its_sample_goes_without_them)
{
        _cleanup_(scene_done) struct recorder scene = scene_new();
        struct item item = next_item(&scene, ITEM_SAMPLE);
        const uint64_t words[] = { 1, PERF_CONTEXT_KERNEL, PERF_SAMPLE_REGS_ABI_NONE, 0 };
        union fake_record room, before;

        item.sample.record = fake_sample(&room, (struct record_trailer){ 0 }, ELSEWHERE, words, ELEMENTSOF(words));
        item.sample.frames = room.words + sizeof(struct sample_head) / sizeof(uint64_t) + 1;
        item.sample.n_frames = 1;
        item.sample.unwind_offset = sizeof(struct sample_head) + 2 * sizeof(uint64_t);
        item.sample.unwind_end_offset = item.sample.record->size;
        size_t n_bytes = item.sample.record->size;
        memcpy(&before, &room, n_bytes);

        scene.annotate.deliver = deliver_unwound;
        annotate_push(&scene.annotate, &item);
        assert_memory_equal(&room, &before, n_bytes);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(what_needs_nothing_goes_straight_through),
                cmocka_unit_test(everything_keeps_its_place_behind_a_sample_that_waits),
                cmocka_unit_test(an_announcement_waits_for_every_file_of_its_process),
                cmocka_unit_test(the_wait_ends_at_the_deadline_and_is_not_repeated),
                cmocka_unit_test(past_the_bound_only_the_oldest_go_on),
                cmocka_unit_test(held_items_outlive_what_they_borrowed),
                cmocka_unit_test(a_borrowed_record_keeps_its_registers_when_its_sample_goes_without_them),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
