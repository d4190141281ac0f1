#include "fixture.h"
#include "waits/sites.h"

#define BUCKET_NS (100 * NS_PER_MS)

/* Takes what one thread has waited for a lock in each bucket, beside syncs of 15 ms. Returns how much of it is put
 * down to those. */
static uint64_t blamed_ms(const uint64_t slices[][2], size_t count)
{
        _cleanup_(profile_done) struct profile profile = { .bucket_ns = BUCKET_NS };
        _cleanup_(sites_done) struct sites sites = { .sides[SIDE_PROFILE].profile = &profile };
        const struct site sync = { .ns[SIDE_PROFILE] = 1500 * NS_PER_MS,
                                   .n_samples[SIDE_PROFILE] = 100,
                                   .when[SIDE_PROFILE] = { 0, TIME_NEVER } };
        const struct site lock = { .n_threads = 1, .holder = 0 };
        uint64_t sum_ns = 0;

        assert_ok(array_append(&sites.all, sync));
        for (size_t i = 0; i < count; i++) {
                const struct profile_entry entry = { .state = STATE_BLOCKED,
                                                     .wall_ns = i * BUCKET_NS,
                                                     .period = slices[i][0] * NS_PER_MS,
                                                     .samples = slices[i][1] };

                if (entry.period > 0)
                        assert_ok(array_append(&profile.entries, entry));
        }
        ARRAY_FOREACH(entry, &profile.entries)
                sum_ns += sites_blame(&sites, SIDE_PROFILE, &lock, entry) == &lock ? 0 : entry->period;
        return sum_ns / NS_PER_MS;
}

/* Each is milliseconds, and the samples that end in the bucket. */
#define BLAMED_MS(...)                                                                                             \
        blamed_ms((const uint64_t[][2]){ __VA_ARGS__ }, ELEMENTSOF(((const uint64_t[][2]){ __VA_ARGS__ })))

TEST(no_piece_of_a_long_wait_is_in_the_queue_for_a_sync)
{
        assert_int_equal(BLAMED_MS({ 20, 0 }, { 100, 0 }, { 100, 0 }, { 100, 0 }, { 30, 2 }), 0);
}

TEST(short_waits_are_though_they_fill_the_time_or_lie_beside_a_long_one)
{
        assert_int_equal(BLAMED_MS({ 100, 1 }, { 100, 0 }, { 100, 1 }, { 100, 1 }, { 50, 1 }), 450);
        assert_int_equal(BLAMED_MS({ 90, 6 }, { 100, 0 }, { 100, 0 }, { 100, 1 }, { 0, 0 }, { 15, 1 }), 105);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(no_piece_of_a_long_wait_is_in_the_queue_for_a_sync),
                cmocka_unit_test(short_waits_are_though_they_fill_the_time_or_lie_beside_a_long_one),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
