#include "fixture.h"

#include <perfrec/clock.h>
#include <perfrec/shelf.h>

#define NOW ((struct shelf_time){ .wall_ns = 1000 * NS_PER_HOUR, .steady_ns = NS_PER_HOUR })

static struct shelf_file file_of_hour(uint64_t hour, enum store_state state)
{
        return (struct shelf_file){ .file = { hour * NS_PER_HOUR, state },
                                    .n_bytes = 100,
                                    .modified_wall_ns = (hour + 1) * NS_PER_HOUR };
}

/* One file for each hour up to the end. */
static void restock(struct shelf *shelf, uint64_t first_hour, uint64_t end_hour, struct shelf_time now)
{
        struct shelf_files found = { 0 };

        for (uint64_t hour = first_hour; hour < end_hour; hour++)
                assert_ok(array_append(&found, file_of_hour(hour, STORE_CLOSED)));
        shelf_restock(shelf, &found, now);
}

static size_t trim(struct shelf *shelf, uint64_t now_steady_ns)
{
        for (const struct shelf_file *file; (file = shelf_next_excess(shelf, now_steady_ns));)
                shelf_remove(shelf, file);
        return shelf_count(shelf);
}

TEST(the_open_file_and_the_next_write_count)
{
        _cleanup_(shelf_clear) struct shelf shelf = { .retention = { 1000, UINT64_MAX } };

        restock(&shelf, 980, 1000, NOW);
        assert_int_equal(trim(&shelf, NOW.steady_ns), 10);
        shelf.other_bytes = 250;
        assert_int_equal(trim(&shelf, NOW.steady_ns), 7);
        shelf.headroom_bytes = 100;
        assert_int_equal(trim(&shelf, NOW.steady_ns), 6);
        assert_int_equal(shelf_room_bytes(&shelf), 50);
        assert_int_equal(shelf_oldest(&shelf)->file.start_wall_ns, 994 * NS_PER_HOUR);
        shelf.other_bytes = 901;
        assert_int_equal(trim(&shelf, NOW.steady_ns), 0);
}

TEST(age_follows_the_steady_clock_and_spares_the_newest)
{
        _cleanup_(shelf_clear) struct shelf shelf = { .retention = { UINT64_MAX, 10 * NS_PER_HOUR } };

        restock(&shelf, 980, 1000, NOW);
        assert_int_equal(trim(&shelf, NOW.steady_ns), 10);
        assert_int_equal(shelf_time_left_ns(&shelf, NOW.steady_ns), NS_PER_HOUR);
        restock(&shelf, 990, 1000, (struct shelf_time){ 100 * NOW.wall_ns, NOW.steady_ns });
        assert_int_equal(trim(&shelf, NOW.steady_ns), 10);
        assert_int_equal(trim(&shelf, NOW.steady_ns + 3 * NS_PER_HOUR), 7);
        assert_int_equal(trim(&shelf, NOW.steady_ns + 100 * NS_PER_HOUR), 1);
}

TEST(a_leap_between_runs_costs_half_the_history_at_most)
{
        _cleanup_(shelf_clear) struct shelf shelf = { .retention = { UINT64_MAX, 10 * NS_PER_HOUR } };

        restock(&shelf, 100, 110, NOW);
        assert_int_equal(trim(&shelf, NOW.steady_ns), 5);
        restock(&shelf, 5000, 5010, NOW);
        assert_int_equal(trim(&shelf, NOW.steady_ns), 10);
}

TEST(a_leftover_does_not_stand_in_for_the_newest_closed_file)
{
        _cleanup_(shelf_clear) struct shelf shelf = { .retention = RETENTION_UNLIMITED };

        assert_ok(shelf_put(&shelf, file_of_hour(2, STORE_OPEN)));
        assert_ok(shelf_put(&shelf, file_of_hour(1, STORE_CLOSED)));
        assert_null(shelf_oldest_spare(&shelf));
        assert_ok(shelf_put(&shelf, file_of_hour(2, STORE_CLOSED)));
        assert_int_equal(shelf_oldest_spare(&shelf)->file.start_wall_ns, NS_PER_HOUR);
        assert_int_equal(shelf.n_bytes, 200);
}

TEST(endless_rotation_needs_no_more_memory)
{
        _cleanup_(shelf_clear) struct shelf shelf = { .retention = { 1000, UINT64_MAX } };

        for (uint64_t hour = 1; hour <= 10000; hour++) {
                assert_ok(shelf_put(&shelf, file_of_hour(hour, STORE_CLOSED)));
                assert_int_equal(trim(&shelf, 0), MIN(hour, 10));
        }
        assert_in_range(shelf.files.capacity, 10, 64);
}

TEST(a_share_of_a_huge_file_system_does_not_overflow)
{
        assert_int_equal(reserve_bytes((struct reserve){ .ppm = 500000 }, UINT64_C(1) << 62), UINT64_C(1) << 61);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(the_open_file_and_the_next_write_count),
                cmocka_unit_test(age_follows_the_steady_clock_and_spares_the_newest),
                cmocka_unit_test(a_leap_between_runs_costs_half_the_history_at_most),
                cmocka_unit_test(a_leftover_does_not_stand_in_for_the_newest_closed_file),
                cmocka_unit_test(endless_rotation_needs_no_more_memory),
                cmocka_unit_test(a_share_of_a_huge_file_system_does_not_overflow),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
