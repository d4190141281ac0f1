#include "fixture.h"

#include <perfrec/clock.h>
#include <perfrec/file-list.h>
#include <perfrec/quantity.h>

#define NOW ((struct file_list_time){ .wall_ns = 1000 * NS_PER_HOUR, .steady_ns = NS_PER_HOUR })

static struct listed_file file_of_hour(uint64_t hour, enum store_state state)
{
        return (struct listed_file){ .file = { hour * NS_PER_HOUR, state },
                                     .n_bytes = 100,
                                     .modified_wall_ns = (hour + 1) * NS_PER_HOUR };
}

/* One file for each hour up to the end. */
static void restock(struct file_list *file_list, uint64_t first_hour, uint64_t end_hour, struct file_list_time now)
{
        struct listed_files found = { 0 };

        for (uint64_t hour = first_hour; hour < end_hour; hour++)
                assert_ok(array_append(&found, file_of_hour(hour, STORE_CLOSED)));
        file_list_replace(file_list, &found, now);
}

static size_t trim(struct file_list *file_list, uint64_t now_steady_ns)
{
        for (const struct listed_file *file; (file = file_list_next_excess(file_list, now_steady_ns));)
                file_list_remove(file_list, file);
        return file_list_count(file_list);
}

TEST(the_open_file_and_the_next_write_count)
{
        _cleanup_(file_list_clear) struct file_list file_list = { .retention = { 1000, UINT64_MAX } };

        restock(&file_list, 980, 1000, NOW);
        assert_int_equal(trim(&file_list, NOW.steady_ns), 10);
        file_list.other_bytes = 250;
        assert_int_equal(trim(&file_list, NOW.steady_ns), 7);
        file_list.headroom_bytes = 100;
        assert_int_equal(trim(&file_list, NOW.steady_ns), 6);
        assert_int_equal(file_list_room_bytes(&file_list), 50);
        assert_int_equal(file_list_oldest(&file_list)->file.start_wall_ns, 994 * NS_PER_HOUR);
        file_list.other_bytes = 901;
        assert_int_equal(trim(&file_list, NOW.steady_ns), 0);
}

TEST(age_follows_the_steady_clock_and_spares_the_newest)
{
        _cleanup_(file_list_clear) struct file_list file_list = { .retention = { UINT64_MAX, 10 * NS_PER_HOUR } };

        restock(&file_list, 980, 1000, NOW);
        assert_int_equal(trim(&file_list, NOW.steady_ns), 10);
        assert_int_equal(file_list_time_left_ns(&file_list, NOW.steady_ns), NS_PER_HOUR);
        restock(&file_list, 990, 1000, (struct file_list_time){ 100 * NOW.wall_ns, NOW.steady_ns });
        assert_int_equal(trim(&file_list, NOW.steady_ns), 10);
        assert_int_equal(trim(&file_list, NOW.steady_ns + 3 * NS_PER_HOUR), 7);
        assert_int_equal(trim(&file_list, NOW.steady_ns + 100 * NS_PER_HOUR), 1);
}

TEST(a_leap_between_runs_costs_half_the_history_at_most)
{
        _cleanup_(file_list_clear) struct file_list file_list = { .retention = { UINT64_MAX, 10 * NS_PER_HOUR } };

        restock(&file_list, 100, 110, NOW);
        assert_int_equal(trim(&file_list, NOW.steady_ns), 5);
        restock(&file_list, 5000, 5010, NOW);
        assert_int_equal(trim(&file_list, NOW.steady_ns), 10);
}

TEST(a_leftover_does_not_stand_in_for_the_newest_closed_file)
{
        _cleanup_(file_list_clear) struct file_list file_list = { .retention = RETENTION_UNLIMITED };

        assert_ok(file_list_put(&file_list, file_of_hour(2, STORE_OPEN)));
        assert_ok(file_list_put(&file_list, file_of_hour(1, STORE_CLOSED)));
        assert_null(file_list_oldest_spare(&file_list));
        assert_ok(file_list_put(&file_list, file_of_hour(2, STORE_CLOSED)));
        assert_int_equal(file_list_oldest_spare(&file_list)->file.start_wall_ns, NS_PER_HOUR);
        assert_int_equal(file_list.n_bytes, 200);
}

TEST(endless_rotation_needs_no_more_memory)
{
        _cleanup_(file_list_clear) struct file_list file_list = { .retention = { 1000, UINT64_MAX } };

        for (uint64_t hour = 1; hour <= 10000; hour++) {
                assert_ok(file_list_put(&file_list, file_of_hour(hour, STORE_CLOSED)));
                assert_int_equal(trim(&file_list, 0), MIN(hour, 10));
        }
        assert_in_range(file_list.files.capacity, 10, 64);
}

TEST(a_share_of_a_huge_file_system_does_not_overflow)
{
        assert_int_equal(reserve_bytes((struct reserve){ .ppm = 500000 }, UINT64_C(1) << 62), UINT64_C(1) << 61);
}

/* A disk of 1 GiB at the default keep-free, with a recording whose files have one size. */
struct model {
        struct disk_space space;
        struct recycling recycling;
        uint64_t file_bytes, now_ns;
        uint64_t n_deleted;
        bool has_rival; /* that takes each block as it is freed */
};

#define WRITES_PER_FILE 16U

static struct model model_new(uint64_t n_files, uint64_t file_bytes, uint64_t free_bytes)
{
        return (struct model){ .space = { .free_bytes = free_bytes,
                                          .reserve_bytes = GIB / 20,
                                          .store_bytes = n_files * file_bytes,
                                          .history_bytes = n_files * file_bytes,
                                          .n_files = n_files,
                                          .headroom_bytes = 2 * file_bytes / WRITES_PER_FILE },
                               .file_bytes = file_bytes,
                               .now_ns = NS_PER_S };
}

static void model_round(struct model *model, uint64_t grown_bytes)
{
        struct disk_space *space = &model->space;

        space->n_files = (space->history_bytes + model->file_bytes - 1) / model->file_bytes;
        model->recycling = recycling_step(model->recycling, space, (int64_t)grown_bytes, model->now_ns);
        while (space->n_files > 2 && recycling_is_due(model->recycling, space, 0)) {
                recycling_count_deletion(&model->recycling, space, model->file_bytes, true);
                model->recycling.last_ns = model->now_ns;
                model->n_deleted++;
        }
        if (model->has_rival)
                space->free_bytes = 0;
}

/* A file a minute. Returns how many writes were refused. */
static uint64_t model_record(struct model *model, uint64_t n_minutes)
{
        struct disk_space *space = &model->space;
        uint64_t n_refused = 0;

        for (uint64_t i = 0; i < n_minutes * WRITES_PER_FILE; i++) {
                uint64_t n_bytes = model->file_bytes / WRITES_PER_FILE;

                model->now_ns += NS_PER_MINUTE / WRITES_PER_FILE;
                space->refused = n_bytes > space->free_bytes;
                n_refused += space->refused;
                n_bytes = space->refused ? 0 : n_bytes;
                space->free_bytes -= n_bytes;
                space->store_bytes += n_bytes;
                space->history_bytes += n_bytes;
                model_round(model, n_bytes);
        }
        return n_refused;
}

TEST(under_the_reserve_the_store_keeps_its_size)
{
        struct model model = model_new(200, MIB, 40 * MIB);

        assert_int_equal(model_record(&model, 1000), 0);
        assert_in_range(model.space.store_bytes, 198 * MIB, 200 * MIB);
        assert_true(disk_is_short(model.recycling, &model.space));

        model.space.free_bytes = 500 * MIB;
        model.n_deleted = 0;
        model_record(&model, 100);
        assert_int_equal(model.n_deleted, 0);
        assert_false(disk_is_short(model.recycling, &model.space));
}

TEST(the_store_grows_up_to_the_reserve)
{
        struct model model = model_new(0, MIB, 400 * MIB);

        model_record(&model, 1000);
        assert_in_range(model.space.free_bytes, GIB / 20, GIB / 20 + 2 * MIB);
        assert_true(disk_is_short(model.recycling, &model.space));
}

TEST(a_small_store_grows_to_64_mib_or_half_of_what_is_free)
{
        struct model tight = model_new(0, MIB, 40 * MIB), roomy = model_new(0, MIB, 500 * MIB);

        roomy.space.reserve_bytes = GIB;
        model_record(&tight, 200);
        model_record(&roomy, 200);
        assert_in_range(tight.space.store_bytes, 18 * MIB, 20 * MIB);
        assert_in_range(roomy.space.store_bytes, 62 * MIB, 64 * MIB);
}

TEST(symbols_from_better_times_leave_a_small_store_room_for_samples)
{
        struct model model = model_new(12, 32 * KIB, 40 * MIB);

        model.space.symbols_bytes = 95 * MIB;
        model.space.store_bytes += model.space.symbols_bytes;
        model_record(&model, 100);
        assert_int_equal(model.n_deleted, 0);
        model_record(&model, 1000);
        assert_in_range(model.space.history_bytes, 4 * MIB, 6 * MIB);
}

TEST(captures_leave_room_for_samples_too)
{
        struct model model = model_new(0, 32 * KIB, 40 * MIB), old = model_new(64, MIB, 40 * MIB);

        model.space.store_bytes += 70 * MIB;
        model_record(&model, 100);
        assert_int_equal(model.n_deleted, 0);

        old.space.store_bytes += 70 * MIB;
        assert_int_equal(disk_capture_room_bytes(old.recycling, &old.space), 2 * MIB);
}

TEST(what_was_written_just_before_the_disk_filled_is_not_owed)
{
        struct model model = model_new(100, MIB, 800 * MIB);

        model_record(&model, 1);
        model.space.symbols_bytes = 50 * MIB;
        model.space.store_bytes += model.space.symbols_bytes;
        model.space.free_bytes = 40 * MIB;
        recycling_count_symbols(&model.recycling, (int64_t)model.space.symbols_bytes);
        model.space.store_bytes += 10 * MIB;
        model.space.history_bytes += 10 * MIB;
        model_round(&model, 10 * MIB);
        assert_int_equal(model.n_deleted, 1);
}

TEST(a_program_that_creeps_up_to_the_reserve_gains_nothing)
{
        struct model model = model_new(200, MIB, GIB / 20);

        for (int minute = 0; minute < 1000; minute++) {
                model_record(&model, 1);
                model.space.free_bytes = MIN(model.space.free_bytes, GIB / 20 - MIB);
        }
        assert_in_range(model.space.store_bytes, 198 * MIB, 200 * MIB);
}

TEST(recording_goes_on_in_its_own_space_on_a_full_disk)
{
        struct model model = model_new(200, MIB, 0);

        assert_int_equal(model_record(&model, 1000), 1);
        assert_in_range(model.space.store_bytes, 198 * MIB, 200 * MIB);
}

TEST(a_rival_for_every_block_gets_few_files_and_recording_resumes_after_it)
{
        struct model small = model_new(12, MIB, 0), large = model_new(10000, 64 * KIB, 0);

        small.has_rival = large.has_rival = true;
        model_record(&small, 24 * UINT64_C(60));
        model_record(&large, 24 * UINT64_C(60));
        assert_int_equal(small.n_deleted, 1);
        assert_in_range(large.n_deleted, 1, 150);

        large.has_rival = false;
        model_record(&large, 11);
        assert_int_equal(model_record(&large, 100), 0);
}

TEST(a_quota_that_goes_on_refusing_costs_one_file)
{
        struct model model = model_new(200, 8 * MIB, 500 * GIB);

        model.space.refused = true;
        for (int i = 0; i < 1000; i++, model.now_ns += NS_PER_S)
                model_round(&model, 0);
        assert_int_equal(model.n_deleted, 1);
}

TEST(what_was_deleted_in_times_of_plenty_is_not_grown_back_under_the_reserve)
{
        struct model model = model_new(500, MIB, 400 * MIB);

        recycling_count_deletion(&model.recycling, &model.space, 300 * MIB, true);
        model_round(&model, 0);
        model.space.free_bytes = 40 * MIB;
        model_record(&model, 100);
        assert_in_range(model.space.store_bytes, 198 * MIB, 202 * MIB);
}

TEST(symbols_and_captures_leave_most_of_the_history)
{
        struct model young = model_new(0, MIB, 40 * MIB), old = model_new(100, MIB, 40 * MIB);

        assert_int_equal(disk_symbols_room_bytes(young.recycling, &young.space), 15 * MIB);
        assert_int_equal(disk_symbols_room_bytes(old.recycling, &old.space), 25 * MIB);
        assert_int_equal(disk_capture_room_bytes(old.recycling, &old.space), 25 * MIB);
        assert_int_equal(disk_temporary_limit_bytes(&old.space, 0), 20 * MIB);

        old.space.symbols_bytes = 90 * MIB;
        old.space.store_bytes += old.space.symbols_bytes;
        assert_int_equal(disk_symbols_room_bytes(old.recycling, &old.space), 5 * MIB);
        old.space.free_bytes = 0;
        assert_int_equal(disk_symbols_room_bytes(old.recycling, &old.space), 0);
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
                cmocka_unit_test(under_the_reserve_the_store_keeps_its_size),
                cmocka_unit_test(the_store_grows_up_to_the_reserve),
                cmocka_unit_test(a_small_store_grows_to_64_mib_or_half_of_what_is_free),
                cmocka_unit_test(symbols_from_better_times_leave_a_small_store_room_for_samples),
                cmocka_unit_test(captures_leave_room_for_samples_too),
                cmocka_unit_test(what_was_written_just_before_the_disk_filled_is_not_owed),
                cmocka_unit_test(a_program_that_creeps_up_to_the_reserve_gains_nothing),
                cmocka_unit_test(recording_goes_on_in_its_own_space_on_a_full_disk),
                cmocka_unit_test(a_rival_for_every_block_gets_few_files_and_recording_resumes_after_it),
                cmocka_unit_test(a_quota_that_goes_on_refusing_costs_one_file),
                cmocka_unit_test(what_was_deleted_in_times_of_plenty_is_not_grown_back_under_the_reserve),
                cmocka_unit_test(symbols_and_captures_leave_most_of_the_history),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
