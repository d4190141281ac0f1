/* The symbol store through its thread. With a keep of 8M, symbols get 4 MiB, and one file half of that. */
#include "fixture.h"
#include "store/symbol-entries.h"
#include "store/symbols.h"
#include "work/thread.h"
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <sys/mman.h>

#define ROOT 0
#define ALICE 1000
#define MALLORY 1001
#define LIMIT_BYTES (4 * MIB)

static struct tree tree;
static struct store *store;
static int content_fd;

static void start(void)
{
        struct error error;

        assert_ok(store_start(tree.path, &store, &error));
        assert_ok(store_join(store, "cpu"));
        store_set_retention(store, "cpu", (struct retention){ 2 * LIMIT_BYTES, UINT64_MAX });
}

static void stop(void)
{
        store_leave(store, "cpu");
        store_stop(store, clock_now_ns() + NS_PER_MINUTE);
}

static int set_up(_unused_ void **state)
{
        tree = tree_new();
        content_fd = memfd_create("content", MFD_CLOEXEC);
        start();
        return ftruncate(content_fd, LIMIT_BYTES);
}

static int tear_down(_unused_ void **state)
{
        stop();
        tree_done(&tree);
        return close(content_fd);
}

static struct build_id id_of(uint32_t number)
{
        return build_id_make(&number, sizeof(number));
}

static struct stored_symbols stored(uint32_t number)
{
        _cleanup_close_ int fd = store_open_symbols(store);
        struct build_id id = id_of(number);

        return symbol_disk_read(fd, &id);
}

static int put_names(uint32_t number, uint32_t owner, uint32_t quality, const char *path, uint64_t n_bytes)
{
        return store_write_symbols(store, &(struct symbol_write){ id_of(number), SYMBOL_FILE_NAMES,
                                                                  symbol_source_make(owner, quality, path),
                                                                  content_fd, n_bytes, .overwrites = false });
}

static int put_whole(uint32_t number, enum symbol_file file, uint64_t n_bytes)
{
        struct whole_copy copy = { id_of(number), file, stored(number).source, .max_bytes = n_bytes };

        int r = store_begin_copy(store, &copy);
        if (r < 0)
                return r;
        copy.succeeded = draft_fill(&copy.draft, content_fd, n_bytes, NULL) >= 0;
        return store_end_copy(store, &copy);
}

static uint64_t used_bytes(uint32_t n_ids)
{
        uint64_t n_bytes = 0;

        for (uint32_t number = 0; number < n_ids; number++)
                n_bytes += stored(number).names_bytes + stored(number).whole_bytes;
        return n_bytes;
}

static const char *path_of(uint32_t number, enum symbol_file file, char path[static PATH_MAX])
{
        struct build_id id = id_of(number);

        return path_format(path, SYMBOL_STORE_NAME "/%s", SYMBOL_PATH(&id, file));
}
#define PATH_OF(number, file) path_of(number, file, (char[PATH_MAX]){ 0 })

TEST(a_better_source_replaces_a_poorer_one_and_its_whole_binary)
{
        assert_ok(put_names(1, ALICE, QUALITY_STRIPPED, "/a", 100));
        assert_ok(put_whole(1, SYMBOL_FILE_ELF, 100));
        assert_int_equal(put_names(1, ALICE, QUALITY_STRIPPED, "/b", 100), -EEXIST);
        assert_true(stored(1).has[SYMBOL_FILE_ELF]);

        assert_ok(put_names(1, ALICE, 10, "/a", 100));
        assert_int_equal(stored(1).source.quality, 10);
        assert_false(stored(1).has[SYMBOL_FILE_ELF]);
}

TEST(only_root_replaces_the_names_of_another_user)
{
        assert_ok(put_names(1, ALICE, 10, "/a", 100));
        assert_int_equal(put_names(1, MALLORY, 20, "/a", 100), -EEXIST);
        assert_ok(put_names(1, ROOT, 10, "/a", 100));
        assert_int_equal(put_names(1, ALICE, 20, "/a", 100), -EEXIST);
        assert_int_equal(stored(1).source.owner, ROOT);
}

TEST(a_copy_does_not_land_beside_names_that_came_meanwhile)
{
        assert_ok(put_names(1, MALLORY, 10, "/a", 100));
        struct whole_copy copy = { id_of(1), SYMBOL_FILE_ELF, stored(1).source, .max_bytes = 100,
                                   .succeeded = true };
        assert_ok(store_begin_copy(store, &copy));
        assert_ok(draft_fill(&copy.draft, content_fd, 100, NULL));
        assert_ok(put_names(1, ROOT, 10, "/a", 100));
        assert_int_equal(store_end_copy(store, &copy), -ESTALE);
        assert_false(stored(1).has[SYMBOL_FILE_ELF]);
}

TEST(what_a_power_cut_left_is_replaced_or_cleared)
{
        stop();
        tree_write(&tree, PATH_OF(1, SYMBOL_FILE_ELF), "");
        tree_write(&tree, PATH_OF(1, SYMBOL_FILE_DEBUG), "torn");
        tree_write(&tree, SYMBOL_STORE_NAME "/.draft-1", "unfinished");
        start();

        assert_ok(put_names(1, ALICE, 10, "/a", 100));
        assert_true(stored(1).has_names);
        assert_int_equal(stored(1).whole_bytes, 0);
        assert_int_equal(faccessat(tree.fd, SYMBOL_STORE_NAME "/.draft-1", F_OK, 0), -1);
}

TEST(whole_files_make_way_for_names_and_never_the_reverse)
{
        assert_ok(put_names(0, ROOT, 10, "/large", 100));
        assert_ok(put_whole(0, SYMBOL_FILE_ELF, LIMIT_BYTES / 3));
        assert_ok(put_whole(0, SYMBOL_FILE_DEBUG, LIMIT_BYTES / 3));
        assert_true(stored(0).has[SYMBOL_FILE_DEBUG] && stored(0).has_names);

        for (uint32_t number = 1; number <= 3; number++)
                assert_ok(put_names(number, ROOT, 10, PATH_FORMAT("/%u", number), LIMIT_BYTES / 4));
        assert_int_equal(stored(0).whole_bytes, 0);
        assert_true(stored(0).has_names && !stored(0).has[SYMBOL_FILE_NAMES]);

        assert_int_equal(put_whole(1, SYMBOL_FILE_ELF, LIMIT_BYTES / 3), -EDQUOT);
        for (uint32_t number = 0; number <= 3; number++)
                assert_true(stored(number).has_names);
}

/* The first is larger than any of the flood, and the last comes after it. */
static void flood(uint32_t owner, const char *folder)
{
        int r = 0;

        assert_ok(put_names(0, ALICE, 10, "/opt/shop/bin/shop", LIMIT_BYTES / 8));
        for (uint32_t number = 2; number < 100; number++)
                r = put_names(number, owner, 10, PATH_FORMAT("%s/%u", folder, number), LIMIT_BYTES / 40);
        assert_int_equal(r, -EDQUOT);
        assert_ok(put_names(1, ALICE, 10, "/opt/shop/bin/cart", LIMIT_BYTES / 8));

        assert_true(stored(0).has_names && stored(1).has_names);
        assert_in_range(used_bytes(100), LIMIT_BYTES * 3 / 4, LIMIT_BYTES);
}

TEST(no_user_pushes_out_the_names_of_another)
{
        flood(MALLORY, "/opt/shop/bin");
}

TEST(no_build_pushes_out_the_names_of_its_users_other_programs)
{
        flood(ALICE, "/home/alice/build");
}

TEST(a_user_gains_no_room_by_subordinate_uids)
{
        assert_ok(put_names(0, ALICE, 10, "/opt/shop/bin/shop", LIMIT_BYTES / 8));
        for (uint32_t number = 2; number < 100; number++)
                (void)put_names(number, 200000 + number, 10, "/a", LIMIT_BYTES / 40);
        assert_true(stored(0).has_names);
}

TEST(a_users_names_go_when_the_kernel_turns_out_to_have_their_id)
{
        struct stored_symbols kept;
        struct build_id id = id_of(1);

        assert_ok(put_names(1, MALLORY, 10, "/a", 100));
        assert_ok(store_want_symbols(store, &id, HOLD_FOR_GOOD, &kept));
        assert_int_equal(stored(1).names_bytes, 0);
        assert_int_equal(put_names(1, MALLORY, 10, "/a", 100), -EEXIST);
}

TEST(names_that_were_evicted_leave_their_id_to_no_other_user)
{
        uint32_t number = 2;

        flood(MALLORY, "/tmp");
        while (stored(number).has_names)
                number++;
        /* Of those that fitted at first. Entries of one age go in any order. */
        assert_in_range(number, 2, 40);
        assert_int_equal(put_names(number, ALICE, 10, "/a", 100), -ENOTUNIQ);
}

TEST(entries_with_nothing_stored_can_be_forgotten)
{
        struct symbol_entries table;
        struct symbol_entry *entries[3];

        assert_ok(symbol_entries_init(&table));
        for (uint32_t number = 0; number < ELEMENTSOF(entries); number++) {
                struct build_id id = id_of(number);

                entries[number] = symbol_entries_enter(&table, &id, 1);
                assert_ok(symbol_entries_refer(&table, symbol_entries_referrer(&table, "a"), entries[number], 1));
                assert_ok(symbol_entries_refer(&table, symbol_entries_referrer(&table, "b"), entries[number], 1));
        }
        symbol_entries_set_stored(&table, entries[0], (struct stored_symbols){ .names_bytes = BLOCK_BYTES });
        entries[1]->wanted_ns = 2;
        symbol_entries_forget_empty(&table, 2);
        assert_int_equal(table.entries.count, 2);
        struct build_id forgotten = id_of(2);
        assert_true(symbol_entries_may_be_unclaimed(&table, &forgotten));
        assert_int_equal(entries[0]->n_references + entries[1]->n_references, 4);
        symbol_entries_done(&table);
}

TEST(new_names_do_not_wait_for_the_slow_reading_of_all_files_after_a_start)
{
        stop();
        for (uint64_t i = 1; i <= 640; i++)
                tree_write(&tree,
                           PATH_FORMAT("cpu/%s", STORE_NAME(((struct store_file){ i * NS_PER_S, STORE_CLOSED }))),
                           "torn");
        start();
        for (uint32_t number = 1; number <= 2; number++)
                assert_ok(put_names(number, MALLORY, 10, PATH_FORMAT("/tmp/%u", number), LIMIT_BYTES * 2 / 5));
        assert_ok(put_names(100, ALICE, 10, "/opt/shop/bin/till", LIMIT_BYTES / 4));
}

TEST(a_jit_that_grows_without_end_is_the_one_to_be_refused)
{
        struct symbol_write write = { id_of(1),   SYMBOL_FILE_JIT,  symbol_source_make(ROOT, 0, "/usr/bin/java"),
                                      content_fd, LIMIT_BYTES / 16, .jit_offset = 1 };
        int r = 0;

        assert_ok(put_names(0, ROOT, 10, "/usr/bin/perl", LIMIT_BYTES / 8));
        assert_int_equal(store_write_symbols(store, &write), -ESTALE);
        for (write.jit_offset = 0; write.jit_offset < LIMIT_BYTES && (r = store_write_symbols(store, &write)) >= 0;)
                write.jit_offset += write.n_bytes;
        assert_int_equal(r, -EDQUOT);
        assert_int_equal(stored(1).jit_bytes, write.jit_offset);
        assert_true(stored(0).has_names);
}

TEST(a_whole_binary_without_names_stays_when_it_gets_them)
{
        struct build_ids ids = { 0 };

        stop();
        tree_write(&tree, PATH_OF(1, SYMBOL_FILE_ELF), "binary");
        tree_write(&tree, PATH_OF(1, SYMBOL_FILE_DEBUG), "debug file");
        start();

        assert_ok(store_list_unnamed(store, &ids));
        assert_int_equal(ids.count, 1);
        array_done(&ids);
        assert_int_equal(stored(1).whole_bytes, 0);
        assert_ok(put_names(1, ROOT, 10, "", 100));
        assert_true(stored(1).has_names && stored(1).has[SYMBOL_FILE_ELF] && stored(1).has[SYMBOL_FILE_DEBUG]);
        assert_true(stored(1).whole_bytes > 0);
}

static void *put_many(void *argument)
{
        for (uint32_t number = 0; number < 30; number++)
                if (put_names(number, ROOT, 2 + (uint32_t)(uintptr_t)argument, "/a", 100) >= 0)
                        (void)put_whole(number, SYMBOL_FILE_ELF, 100);
        return NULL;
}

TEST(of_writers_that_race_the_best_source_stays)
{
        pthread_t threads[3];

        for (size_t i = 0; i < ELEMENTSOF(threads); i++)
                assert_ok(thread_start(&threads[i], "writer", put_many, u64map_pointer(i)));
        for (size_t i = 0; i < ELEMENTSOF(threads); i++)
                pthread_join(threads[i], NULL);
        for (uint32_t number = 0; number < 30; number++)
                assert_int_equal(stored(number).source.quality, 1 + ELEMENTSOF(threads));
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_setup_teardown(a_better_source_replaces_a_poorer_one_and_its_whole_binary, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(only_root_replaces_the_names_of_another_user, set_up, tear_down),
                cmocka_unit_test_setup_teardown(a_copy_does_not_land_beside_names_that_came_meanwhile, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(what_a_power_cut_left_is_replaced_or_cleared, set_up, tear_down),
                cmocka_unit_test_setup_teardown(whole_files_make_way_for_names_and_never_the_reverse, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(a_user_gains_no_room_by_subordinate_uids, set_up, tear_down),
                cmocka_unit_test_setup_teardown(a_users_names_go_when_the_kernel_turns_out_to_have_their_id, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(names_that_were_evicted_leave_their_id_to_no_other_user, set_up,
                                                tear_down),
                cmocka_unit_test(entries_with_nothing_stored_can_be_forgotten),
                cmocka_unit_test_setup_teardown(no_user_pushes_out_the_names_of_another, set_up, tear_down),
                cmocka_unit_test_setup_teardown(no_build_pushes_out_the_names_of_its_users_other_programs, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(
                        new_names_do_not_wait_for_the_slow_reading_of_all_files_after_a_start, set_up, tear_down),
                cmocka_unit_test_setup_teardown(a_jit_that_grows_without_end_is_the_one_to_be_refused, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(a_whole_binary_without_names_stays_when_it_gets_them, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(of_writers_that_race_the_best_source_stays, set_up, tear_down),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
