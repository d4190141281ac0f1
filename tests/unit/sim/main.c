/* test-sim [FIRST [LAST]] runs those seeds. Each is named on stderr as it begins, so the last named has failed. */
#include "sim.h"
#include <inttypes.h>
#include <perfrec/quantity.h>

#define DEFAULT_SEEDS 120U

struct seeds {
        uint64_t first, last;
};

/* So many seeds must have met every kind of trouble, or the checks had nothing to check. */
static void assert_coverage(const struct tally *tally)
{
        for (enum account account = 0; account < ACCOUNT_COUNT; account++)
                assert_true(tally->accounts.of[account] > 0 || account == ACCOUNT_THROTTLED);
        assert_true(tally->n_failed_files > 0 && tally->n_crashes > 0 && tally->n_gaps > 0 && tally->n_unknown > 0);
        assert_true(tally->n_owed > tally->accounts.of[ACCOUNT_WRITTEN] / 2);
}

static void files_tell_the_truth(void **state)
{
        const struct seeds *seeds = *state;
        struct tally tally = { 0 };

        for (uint64_t seed = seeds->first; seed <= seeds->last; seed++) {
                fprintf(stderr, "seed %" PRIu64 "\n", seed);
                run_seed(seed, &tally);
        }
        fprintf(stderr,
                "%" PRIu64 " files, %" PRIu64 " crashes, %" PRIu64 " samples, of which %" PRIu64
                " had to be known\n",
                tally.n_files, tally.n_crashes, tally.accounts.of[ACCOUNT_WRITTEN], tally.n_owed);
        if (seeds->last - seeds->first + 1 >= DEFAULT_SEEDS)
                assert_coverage(&tally);
}

int main(int argc, char **argv)
{
        struct seeds seeds = { 1, DEFAULT_SEEDS };

        if (argc > 3 ||
            (argc > 1 && (parse_u64(argv[1], 10, &seeds.first) < 0 ||
                          parse_u64(argv[argc - 1], 10, &seeds.last) < 0 || seeds.last < seeds.first))) {
                fprintf(stderr, "usage: %s [FIRST-SEED [LAST-SEED]]\n", argv[0]);
                return EXIT_USAGE;
        }

        const struct CMUnitTest tests[] = { cmocka_unit_test_prestate(files_tell_the_truth, &seeds) };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
