#include "fixture.h"

#include <perfrec/clock.h>
#include <perfrec/cpuset.h>
#include <perfrec/error.h>
#include <perfrec/mounts.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <perfrec/u64map.h>

TEST(sizes_as_people_type_them)
{
        static const char *const gibibyte[] = { "1G", "1g", "1GiB", "1 GB", "1024M", "1.0 gib", "1073741824B" };
        static const char *const wrong[] = { "", "G", "1", "-1G", "1,5G", "1G1M", "1 gigs" };
        uint64_t n_bytes;

        for (size_t i = 0; i < ELEMENTSOF(gibibyte); i++) {
                assert_ok(parse_size(gibibyte[i], &n_bytes));
                assert_int_equal(n_bytes, GIB);
        }
        for (size_t i = 0; i < ELEMENTSOF(wrong); i++)
                assert_int_equal(parse_size(wrong[i], &n_bytes), -EINVAL);
        assert_int_equal(parse_size("99999999999T", &n_bytes), -ERANGE);
        assert_string_equal(FORMAT_SIZE(1536 * KIB), "1.5 MiB");
}

TEST(durations_as_people_type_them)
{
        static const char *const ninety_minutes[] = {
                "90min", "1h30min", "1h 30m", "1.5 hours", "5400s", "1H30MIN"
        };
        uint64_t ns;

        for (size_t i = 0; i < ELEMENTSOF(ninety_minutes); i++) {
                assert_ok(parse_duration(ninety_minutes[i], &ns));
                assert_int_equal(ns, 90 * NS_PER_MINUTE);
        }
        assert_ok(parse_duration("0.1s", &ns));
        assert_int_equal(ns, 100 * NS_PER_MS);
        assert_int_equal(parse_duration("10", &ns), -EINVAL);
        assert_int_equal(parse_duration("1h30", &ns), -EINVAL);
        assert_int_equal(parse_duration("999 years", &ns), -ERANGE);
}

TEST(cpu_lists)
{
        struct cpuset set;

        assert_ok(cpuset_parse("0-2, 64 8191\n", &set));
        assert_int_equal(cpuset_count(&set), 5);

        _cleanup_free_ char *list = cpuset_format(&set);
        assert_string_equal(list, "0-2,64,8191");
        assert_int_equal(cpuset_next(&set, 3), 64);
        assert_int_equal(cpuset_end(&set), 8192);
        assert_int_equal(cpuset_parse("3-1", &set), -EINVAL);
        assert_int_equal(cpuset_parse("1-", &set), -EINVAL);
        assert_int_equal(cpuset_parse("8192", &set), -ERANGE);
}

TEST(map_agrees_with_an_array)
{
        _cleanup_(u64map_done) struct u64map map = { 0 };
        uint64_t model[300] = { 0 };
        unsigned seed = 1;

        for (uint64_t step = 1; step < 50000; step++) {
                uint64_t key = (uint64_t)rand_r(&seed) % ELEMENTSOF(model);
                assert_int_equal(u64map_get(&map, key), model[key]);
                if (rand_r(&seed) % 2) {
                        assert_ok(u64map_put(&map, key, step));
                        model[key] = step;
                } else {
                        assert_int_equal(u64map_remove(&map, key), model[key]);
                        model[key] = 0;
                }
        }
}

TEST(untrusted_text_cannot_steer_a_terminal)
{
        assert_string_equal(TEXT_ESCAPED("a\033[2J\n\xff\xc2\x9b é"), "a\\x1b[2J\\x0a\\xff\\xc2\\x9b é");
}

TEST(nearest_word_is_suggested)
{
        struct suggestion suggestion = { .word = "Rotaet" };

        suggestion_offer(&suggestion, "count");
        suggestion_offer(&suggestion, "rotate");
        suggestion_offer(&suggestion, "root");
        assert_string_equal(suggestion.best, "rotate");

        static const struct {
                const char *word, *candidate;
                bool close;
        } pairs[] = {
                { "top", "dump", false },
                { "stop", "ship", false },
                { "record", "report", false },
                { "x", "y", false },
                { "pf", "fp", true },
                { "frq", "freq", true },
                { "flame", "flamegraph", true },
                { "frequency", "freq", true },
        };
        for (size_t i = 0; i < ELEMENTSOF(pairs); i++) {
                suggestion = (struct suggestion){ .word = pairs[i].word };
                suggestion_offer(&suggestion, pairs[i].candidate);
                assert_string_equal(suggestion.best, pairs[i].close ? pairs[i].candidate : "");
        }
}

TEST(version_1_perf_event_mount_wins)
{
        _cleanup_(tree_done) struct tree root = tree_new();
        char path[PATH_MAX];

        tree_write(&root, "proc/self/mounts",
                   "cgroup /cg/cpu cgroup rw,cpu 0 0\ncgroup2 /cg/uni\\040fied cgroup2 rw 0 0\n");
        assert_ok(mounts_find_perf_cgroups(root.fd, path));
        assert_string_equal(path, "cg/uni fied");
        assert_int_equal(mounts_find_tracefs(root.fd, path), -ENOENT);

        tree_write(&root, "proc/self/mounts",
                   "cgroup2 /cg/unified cgroup2 rw 0 0\ncgroup /cg/perf cgroup rw,perf_event 0 0\n");
        assert_ok(mounts_find_perf_cgroups(root.fd, path));
        assert_string_equal(path, "cg/perf");
}

TEST(a_lack_of_descriptors_names_the_limit_once)
{
        struct error error;

        error_set(&error, -EMFILE, "cannot open it: %m");
        error_prefix(&error, -EMFILE, "Cannot start");
        assert_string_equal(error.text, "Cannot start: cannot open it: Too many open files; raise the descriptor "
                                        "limit (ulimit -n, LimitNOFILE=)");
        error_set(&error, -ENFILE, "%m");
        assert_string_equal(error.text, "Too many open files in system");
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(sizes_as_people_type_them),
                cmocka_unit_test(durations_as_people_type_them),
                cmocka_unit_test(cpu_lists),
                cmocka_unit_test(map_agrees_with_an_array),
                cmocka_unit_test(untrusted_text_cannot_steer_a_terminal),
                cmocka_unit_test(nearest_word_is_suggested),
                cmocka_unit_test(version_1_perf_event_mount_wins),
                cmocka_unit_test(a_lack_of_descriptors_names_the_limit_once),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
