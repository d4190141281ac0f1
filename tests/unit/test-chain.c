/* What perfrecd-frames gives its readers, tried on this process. */
#include "fixture.h"
#include "runtimes/reader/chain.h"
#include "runtimes/reader/target.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <perfrec/clock.h>
#include <perfrec/exports.h>

struct scene {
        struct function_table table;
        struct chain chain;
};

static void scene_start(struct scene *scene, uint32_t max_frames)
{
        scene->chain =
                (struct chain){ &scene->table, calloc(1, frames_chain_bytes(max_frames)), max_frames, false };
        assert_non_null(scene->chain.out);
}

static void scene_done(struct scene *scene)
{
        function_table_done(&scene->table);
        free(scene->chain.out);
}

TEST(a_function_and_a_line_are_written_once_and_as_text)
{
        _cleanup_(scene_done) struct scene scene = { 0 };
        static const char unknown[] = "[unknown]\0", text[] = "m:\\x1bf\0m.py";

        scene_start(&scene, 8);
        for (int i = 0; i < 2; i++)
                chain_add_function(&scene.chain, chain_function(&scene.chain, "m:\033f", "m.py", 3), 7);
        assert_int_equal(scene.chain.out->frames[1], language_frame_address(1, 7));
        assert_int_equal(scene.table.unwritten.size,
                         3 * sizeof(struct function_entry) + sizeof(unknown) + sizeof(text));
        assert_non_null(memmem(scene.table.unwritten.data, scene.table.unwritten.size, text, sizeof(text)));
        assert_int_equal(chain_function(&scene.chain, "m:\033f", "m.py", 4), 2);
}

TEST(no_number_line_or_address_leads_to_another_function)
{
        _cleanup_(scene_done) struct scene scene = { 0 };

        scene_start(&scene, 8);
        uint32_t function = chain_function(&scene.chain, "f", "", 0);
        chain_add_function(&scene.chain, function, FUNCTION_LINES_MAX);
        chain_add_function(&scene.chain, function + 1, 5);
        chain_add_native(&scene.chain, &(struct unwind_frame){ .pc = language_frame_address(function, 1) });
        assert_int_equal(scene.chain.out->n_frames, 2);
        assert_int_equal(scene.chain.out->frames[0], language_frame_address(function, 0));
        assert_int_equal(scene.chain.out->frames[1], language_frame_address(0, 0));
}

TEST(a_chain_marks_the_sampled_address_and_ends_when_it_is_full)
{
        _cleanup_(scene_done) struct scene scene = { 0 };

        scene_start(&scene, 3);
        chain_add_function(&scene.chain, FUNCTION_UNKNOWN, 0);
        chain_add_native(&scene.chain, &(struct unwind_frame){ .pc = 0x1000, .is_interrupted = true });
        assert_false(scene.chain.has_overflowed);
        chain_add_native(&scene.chain, &(struct unwind_frame){ .pc = 0x2000 });
        assert_true(scene.chain.has_overflowed);
        assert_memory_equal(scene.chain.out->frames + 1, ((uint64_t[]){ PERF_CONTEXT_USER, 0x1000 }), 16);
}

TEST(a_table_asks_for_a_successor_before_it_refuses_functions)
{
        _cleanup_(scene_done) struct scene scene = { 0 };
        uint32_t n_after_full = 0;

        scene_start(&scene, 1);
        for (uint32_t line = 0; chain_function(&scene.chain, "f", "", line) != FUNCTION_UNKNOWN; line++)
                n_after_full += function_table_is_full(&scene.table);
        assert_int_equal(scene.table.n_functions, FUNCTIONS_MAX);
        assert_true(n_after_full > FUNCTIONS_MAX / 2);
}

TEST(a_process_gets_only_so_many_reads_and_so_much_cache)
{
        _cleanup_(target_freep) struct target *target =
                target_new(open("/proc/self/mem", O_RDONLY), RUNTIME_PYTHON);
        uint64_t word = 42, n_reads = 0, n_entries = 0;

        assert_int_equal(target_read(target, 8, &word, sizeof(word)), -EFAULT);
        word = 42;
        while (n_reads < 1000000 && target_word(target, (uintptr_t)&word) == 42)
                n_reads++;
        assert_in_range(n_reads, 1000, 100000);
        assert_int_equal(target_read(target, (uintptr_t)&word, &word, sizeof(word)), -EDQUOT);

        while (n_entries < 1000 && target_cache_add(target, n_entries, 1 << 20))
                n_entries++;
        assert_in_range(n_entries, 1, 8);
}

static bool add_new_function(_unused_ void *state, struct target *target, const struct runtime_sample *sample,
                             struct chain *chain)
{
        if (target_word(target, (uintptr_t)&sample->time_ns) != 0)
                chain_add_function(chain, chain_function(chain, "f", "", (uint32_t)sample->time_ns), 1);
        return true;
}

TEST(a_process_earns_its_room_in_the_table)
{
        _cleanup_(target_freep) struct target *target =
                target_new(open("/proc/self/mem", O_RDONLY), RUNTIME_PYTHON);
        _cleanup_(scene_done) struct scene scene = { 0 };
        struct frames_sample sample = { .max_frames = 1 };
        uint32_t n_before = 0;

        scene_start(&scene, 1);
        target->reader = &(const struct runtime_reader){ .read = add_new_function };
        for (sample.time_ns = 1; sample.time_ns <= 60000; sample.time_ns++) {
                target_read_sample(target, &sample, &scene.table, scene.chain.out);
                if (sample.time_ns == 20000)
                        assert_int_equal(scene.table.n_functions, 20001);
                if (sample.time_ns == 50000)
                        n_before = scene.table.n_functions;
        }
        assert_in_range(scene.table.n_functions - n_before, 2000, 4000);
        assert_false(function_table_is_full(&scene.table));
}

/* What a reader finds freed must not be dated before samples that were taken while it waited for a CPU. */
TEST(the_time_includes_the_wait_before_a_batch)
{
        _cleanup_(target_freep) struct target *target = target_new(-1, RUNTIME_HOTSPOT);

        target_begin_batch(target, 5 * NS_PER_S, clock_read_ns(CLOCK_MONOTONIC) - NS_PER_S);
        assert_int_equal(target_batch_ns(target), 5 * NS_PER_S);
        assert_in_range(target_now_ns(target), 6 * NS_PER_S, NS_PER_HOUR);
}

static int read_own(void *context, uint64_t offset, void *ret, size_t n_bytes)
{
        memcpy(ret, (const uint8_t *)context + offset, n_bytes);
        return 0;
}

/* The C library has the GNU hash table, and this program only the older one. */
TEST(exports_are_where_the_dynamic_linker_finds_them)
{
        static const char *const names[] = { "gnu_get_libc_version", "gnu_get_libc_release", "chain_function",
                                             "main" };

        for (size_t i = 0; i < ELEMENTSOF(names); i++) {
                void *address = dlsym(RTLD_DEFAULT, names[i]);
                Elf64_Sym symbol;
                Dl_info where;

                assert_true(dladdr(address, &where));
                struct exports exports = { read_own, where.dli_fbase, .loaded_at = (uintptr_t)where.dli_fbase };
                assert_ok(exports_open(&exports));
                assert_int_equal(exports.gnu_hash != 0, i < 2);
                assert_true(exports_find(&exports, names[i], &symbol));
                assert_int_equal(symbol.st_value + exports.bias, (uintptr_t)address);
                assert_false(exports_find(&exports, i < 2 ? "chain_function" : "dladdr", &symbol));
        }
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_function_and_a_line_are_written_once_and_as_text),
                cmocka_unit_test(no_number_line_or_address_leads_to_another_function),
                cmocka_unit_test(a_chain_marks_the_sampled_address_and_ends_when_it_is_full),
                cmocka_unit_test(a_table_asks_for_a_successor_before_it_refuses_functions),
                cmocka_unit_test(a_process_gets_only_so_many_reads_and_so_much_cache),
                cmocka_unit_test(a_process_earns_its_room_in_the_table),
                cmocka_unit_test(the_time_includes_the_wait_before_a_batch),
                cmocka_unit_test(exports_are_where_the_dynamic_linker_finds_them),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
