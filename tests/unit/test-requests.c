/* The resolver's policies, with no thread, clock or file. */
#include "fixture.h"
#include "resolve/requests.h"

static struct binary *add(struct requests *requests, uint32_t pid, uint64_t device, uint64_t inode, bool scanned)
{
        struct binary *binary = binary_new(BINARY_FILE, "/lib", 0);

        binary->device = device;
        binary->inode = inode;
        requests_add(requests, binary, &(struct sighting){ .pid = pid, .scanned = scanned });
        return binary;
}

/* Returns the binary, which lives as long as its request. */
static struct binary *add_owned(struct requests *requests, uint32_t pid, uint64_t device, uint64_t inode,
                                bool scanned)
{
        struct binary *binary = add(requests, pid, device, inode, scanned);

        assert_int_equal(binary->references--, 2);
        return binary;
}

TEST(urgent_goes_first_and_the_next_waits_until_it_is_slow)
{
        _cleanup_(requests_done) struct requests requests;
        requests_init(&requests);

        assert_int_equal(requests_next_start_ns(&requests), TIME_NEVER);
        struct binary *scanned = add_owned(&requests, 1, 1, 1, true),
                      *urgent = add_owned(&requests, 2, 1, 2, false);
        assert_ptr_equal(requests_start(&requests, 5)->binary, urgent);
        assert_null(requests_start(&requests, 4 + REQUEST_SLOW_NS));
        assert_ptr_equal(requests_start(&requests, 5 + REQUEST_SLOW_NS)->binary, scanned);
}

TEST(a_stalled_device_holds_few_threads_and_resumes)
{
        _cleanup_(requests_done) struct requests requests;
        struct request *stalled[REQUESTS_RUNNING_PER_DEVICE_MAX];
        uint64_t now_ns = 0;
        requests_init(&requests);

        for (uint32_t i = 0; i < 100; i++)
                add_owned(&requests, i, 1, i, false);
        struct binary *healthy = add_owned(&requests, 1, 2, 1, false);

        for (size_t i = 0; i < ELEMENTSOF(stalled); i++)
                stalled[i] = requests_start(&requests, now_ns += REQUEST_SLOW_NS);
        struct request *request = requests_start(&requests, now_ns += REQUEST_SLOW_NS);
        assert_ptr_equal(request->binary, healthy);
        requests_finish(&requests, request, NULL);
        assert_int_equal(requests_next_start_ns(&requests), TIME_NEVER);

        for (size_t i = 0; i < ELEMENTSOF(stalled); i++)
                requests_finish(&requests, stalled[i], NULL);
        while ((request = requests_start(&requests, now_ns)))
                requests_finish(&requests, request, NULL);
        assert_int_equal(requests.by_binary.count, 0);
}

TEST(overflow_settles_as_unidentified)
{
        _cleanup_(requests_done) struct requests requests;
        requests_init(&requests);

        for (uint32_t i = 0; i < REQUESTS_URGENT_MAX; i++)
                add_owned(&requests, 1, 1, i, false);
        _cleanup_(binary_unrefp) struct binary *excess = add(&requests, 1, 1, 0, false),
                                               *scanned = add(&requests, 1, 1, 0, true);
        assert_int_equal(binary_state(excess), BINARY_UNIDENTIFIED);
        assert_int_equal(binary_state(scanned), BINARY_PENDING);
}

TEST(one_file_does_not_crowd_out_the_others)
{
        _cleanup_(requests_done) struct requests requests;
        requests_init(&requests);

        for (uint32_t i = 0; i < 2 * REQUESTS_URGENT_MAX; i++)
                binary_unref(add(&requests, 1, 1, 1, false));
        assert_int_equal(binary_state(add_owned(&requests, 1, 1, 2, false)), BINARY_PENDING);
}

TEST(a_binary_has_one_request_with_spare_sightings)
{
        _cleanup_(requests_done) struct requests requests;
        requests_init(&requests);

        struct binary *binary = add_owned(&requests, 1, 1, 1, true);
        for (uint32_t pid = 2; pid < 10; pid++)
                requests_add(&requests, binary, &(struct sighting){ .pid = pid, .scanned = true });

        struct request *request = requests_start(&requests, 0);
        assert_int_equal(request->n_sightings, REQUEST_SIGHTINGS_MAX);
        assert_int_equal(request->sightings[1].pid, 2);
        assert_int_equal(requests_next_start_ns(&requests), TIME_NEVER);
}

TEST(which_changes_make_a_file_suspect)
{
        static const struct {
                uint64_t mtime_s, ctime_s;
                bool deleted, still_mapped, clean;
        } cases[] = {
                { 50, 50, false, false, true },   /* old */
                { 99, 99, false, true, true },    /* written just before it was mapped */
                { 99, 99, false, false, false },  /* or just after, for all we know */
                { 101, 101, false, true, false }, /* overwritten */
                { 50, 101, false, true, false },  /* overwritten by cp -p */
                { 50, 101, true, true, true },    /* deleted */
                { 101, 102, true, true, false },  /* overwritten, then deleted */
                { 900, 900, false, true, true },  /* from before the clock was set back */
        };

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                struct file_history history = {
                        .mtime_ns = cases[i].mtime_s * NS_PER_S,
                        .ctime_ns = cases[i].ctime_s * NS_PER_S,
                        .mapped_ns = 100 * NS_PER_S,
                        .now_ns = 110 * NS_PER_S,
                        .tick_ns = 2 * NS_PER_S,
                        .deleted = cases[i].deleted,
                        .still_mapped = cases[i].still_mapped,
                };
                assert_int_equal(file_history_is_clean(&history), cases[i].clean);
        }
}

TEST(the_cache_is_bounded_and_keeps_what_is_used)
{
        _cleanup_(id_cache_done) struct id_cache cache = { .lock = PTHREAD_MUTEX_INITIALIZER };
        struct file_facts facts;

        for (uint64_t inode = 0; inode < 5 * ID_CACHE_GENERATION_MAX; inode++) {
                id_cache_put(&cache, &(struct file_version){ 1, inode, 2, 3 },
                             &(struct file_facts){ .mapped_inode = inode });
                assert_true(id_cache_get(&cache, &(struct file_version){ 1, 0, 2, 3 }, &facts));
                assert_int_equal(facts.mapped_inode, 0);
                assert_true(cache.young.count + cache.old.count <= 2 * ID_CACHE_GENERATION_MAX);
        }
        assert_false(id_cache_get(&cache, &(struct file_version){ 1, 1, 2, 3 }, &facts));
        assert_false(id_cache_get(&cache, &(struct file_version){ 9, 0, 2, 3 }, &facts));
        assert_false(id_cache_get(&cache, &(struct file_version){ 1, 0, 9, 3 }, &facts));
        assert_false(id_cache_get(&cache, &(struct file_version){ 1, 0, 2, 9 }, &facts));
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(urgent_goes_first_and_the_next_waits_until_it_is_slow),
                cmocka_unit_test(a_stalled_device_holds_few_threads_and_resumes),
                cmocka_unit_test(overflow_settles_as_unidentified),
                cmocka_unit_test(one_file_does_not_crowd_out_the_others),
                cmocka_unit_test(a_binary_has_one_request_with_spare_sightings),
                cmocka_unit_test(which_changes_make_a_file_suspect),
                cmocka_unit_test(the_cache_is_bounded_and_keeps_what_is_used),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
