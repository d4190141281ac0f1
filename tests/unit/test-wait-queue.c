#include "fake-ring.h"
#include "fixture.h"
#include "stream/wait-queue.h"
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
        struct wait_context context;
        struct wait_queue wait_queue;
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

void recorder_deliver(struct recorder *recorder, const struct item *item)
{
        assert_int_equal(item->sample.time_ns, recorder->n_delivered++);
        if (item->kind == ITEM_SAMPLE)
                check_sample(recorder, item);
        if (item->kind == ITEM_CUT)
                assert_int_equal(item->description->n_cpus, 7);
}

static void scene_start(struct recorder *scene)
{
        *scene = (struct recorder){
                .context = { .ids = SILENT_IDS, .now_ns = SEEN_NS, .expired_ns = SEEN_NS, .n_queues = 1 },
                .wait_queue = { .context = &scene->context, .recorder = scene },
                .first = binary_new(BINARY_FILE, "/first", SEEN_NS),
                .second = binary_new(BINARY_FILE, "/second", SEEN_NS)
        };

        assert_ok(
                maps_insert(&scene->maps,
                            &(struct mapping){ .start = IN_FIRST, .end = IN_FIRST + 16, .binary = scene->first }));
        assert_ok(maps_insert(
                &scene->maps,
                &(struct mapping){ .start = IN_SECOND, .end = IN_SECOND + 16, .binary = scene->second }));
}

static void scene_done(struct recorder *scene)
{
        assert_int_equal(scene->n_delivered, scene->n_pushed);
        assert_null(scene->wait_queue.first);
        assert_int_equal(scene->context.held.plain, 0);
        maps_unref(scene->maps);
        binary_unref(scene->first);
        binary_unref(scene->second);
}

#define SCENE(name)                                                                                                \
        _cleanup_(scene_done) struct recorder name;                                                                \
        scene_start(&(name))

static struct item next_item(struct recorder *scene, enum item_kind kind)
{
        struct item item = { .kind = kind, .sample.time_ns = scene->n_pushed++ };

        if (item_has_view(&item))
                item.view.user = (struct space){ .maps = scene->maps };
        return item;
}

static void push(struct recorder *scene, enum item_kind kind)
{
        struct item item = next_item(scene, kind);
        wait_queue_push(&scene->wait_queue, &item);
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
        wait_queue_push(&scene->wait_queue, &item);
        explicit_bzero(&room, sizeof(room));
}

static void identify(struct recorder *scene, struct binary *binary)
{
        binary_settle(binary, &(struct build_id){ .size = 20 });
        wait_queue_release(&scene->wait_queue);
}

TEST(what_needs_nothing_goes_straight_through)
{
        SCENE(scene);

        push_sample(&scene, ELSEWHERE);
        push(&scene, ITEM_COUNT);
        assert_int_equal(scene.n_delivered, 2);
}

TEST(everything_keeps_its_place_behind_a_sample_that_waits)
{
        SCENE(scene);

        push_sample(&scene, IN_FIRST);
        push_sample(&scene, ELSEWHERE);
        push(&scene, ITEM_COUNT);
        push_sample(&scene, IN_SECOND);
        push_sample(&scene, IN_FIRST);
        push(&scene, ITEM_END);
        wait_queue_release(&scene.wait_queue);
        assert_non_null(scene.wait_queue.first);
        assert_int_equal(scene.n_delivered, 0);

        identify(&scene, scene.first);
        assert_int_equal(scene.n_delivered, 3);
        identify(&scene, scene.second);
        assert_int_equal(scene.n_delivered, 6);
        assert_int_equal(scene.n_unidentified, 0);
}

TEST(synthesizing_waits_for_every_file_of_its_process)
{
        SCENE(scene);

        push(&scene, ITEM_SYNTHESIZE);
        identify(&scene, scene.first);
        assert_int_equal(scene.n_delivered, 0);
        binary_settle(scene.second, NULL);
        wait_queue_release(&scene.wait_queue);
        assert_int_equal(scene.n_delivered, 1);
}

TEST(the_wait_ends_at_the_deadline_and_is_not_repeated)
{
        SCENE(scene);

        push_sample(&scene, IN_FIRST);
        scene.context.expired_ns = SEEN_NS + WAIT_NS - 1;
        wait_queue_release(&scene.wait_queue);
        assert_int_equal(scene.n_delivered, 0);

        scene.context.expired_ns++;
        wait_queue_release(&scene.wait_queue);
        assert_int_equal(scene.n_delivered, 1);
        push_sample(&scene, IN_FIRST);
        assert_int_equal(scene.n_unidentified, 2);
}

TEST(past_the_bound_only_the_oldest_go_on)
{
        SCENE(scene);

        for (uint32_t i = 0; i < 5000; i++) {
                push_sample(&scene, IN_FIRST);
                assert_true(scene.context.held.plain <= BOUND_BYTES);
        }
        uint64_t n_forced = scene.n_delivered;
        assert_in_range((5000 - n_forced) * 500 * sizeof(uint64_t), BOUND_BYTES * 3 / 4, BOUND_BYTES);

        identify(&scene, scene.first);
        assert_int_equal(scene.n_unidentified, n_forced);
}

TEST(held_items_outlive_what_they_borrowed)
{
        SCENE(scene);

        push_sample(&scene, IN_FIRST);
        assert_ok(maps_remove(&scene.maps, 0, UINT64_MAX));
        binary_unref(TAKE_PTR(scene.first));

        struct item cut = next_item(&scene, ITEM_CUT);
        cut.description = description_new();
        cut.description->n_cpus = 7;
        wait_queue_push(&scene.wait_queue, &cut);
        description_unref(cut.description);
        assert_int_equal(scene.n_delivered, 0);

        wait_queue_flush(&scene.wait_queue);
        assert_int_equal(scene.n_unidentified, 1);
}

TEST(an_item_goes_on_at_its_age_whatever_it_waits_for)
{
        SCENE(scene);

        scene.n_pushed = scene.n_delivered = SEEN_NS;
        push_sample(&scene, IN_FIRST);
        assert_int_equal(scene.wait_queue.retry_ns, SEEN_NS + WAIT_NS);
        assert_int_equal(wait_queue_deadline_ns(&scene.wait_queue), SEEN_NS + HELD_MAX_AGE_NS);

        /* As if one wait had followed another. */
        scene.first->asked_ns = scene.context.expired_ns = SEEN_NS + HELD_MAX_AGE_NS - 1;
        wait_queue_release(&scene.wait_queue);
        assert_int_equal(scene.n_unidentified, 0);
        scene.context.expired_ns++;
        wait_queue_release(&scene.wait_queue);
        assert_int_equal(scene.n_unidentified, 1);
}

TEST(a_queue_neither_waits_for_another_nor_pays_for_its_memory)
{
        SCENE(hog);
        SCENE(modest);

        modest.wait_queue.context = &hog.context;
        hog.context.n_queues = 2;
        for (uint32_t i = 0; i < 5000; i++)
                push_sample(&hog, IN_FIRST);
        push_sample(&modest, ELSEWHERE);
        assert_int_equal(modest.n_delivered, 1);

        for (uint32_t i = 0; i < 500; i++)
                push_sample(&modest, IN_FIRST);
        assert_int_equal(modest.n_delivered, 1);
        wait_queue_release(&hog.wait_queue);
        assert_in_range(hog.context.held.plain, BOUND_BYTES * 3 / 4, BOUND_BYTES);

        identify(&modest, modest.first);
        assert_int_equal(modest.n_unidentified, 0);
        wait_queue_flush(&hog.wait_queue);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(what_needs_nothing_goes_straight_through),
                cmocka_unit_test(everything_keeps_its_place_behind_a_sample_that_waits),
                cmocka_unit_test(synthesizing_waits_for_every_file_of_its_process),
                cmocka_unit_test(the_wait_ends_at_the_deadline_and_is_not_repeated),
                cmocka_unit_test(past_the_bound_only_the_oldest_go_on),
                cmocka_unit_test(held_items_outlive_what_they_borrowed),
                cmocka_unit_test(an_item_goes_on_at_its_age_whatever_it_waits_for),
                cmocka_unit_test(a_queue_neither_waits_for_another_nor_pays_for_its_memory),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
