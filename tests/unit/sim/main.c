/* test-sim [FIRST [LAST]] runs those seeds, names each that fails, and goes on with the next. A seed that is run
 * alone also names its troubles. */
#include "sim.h"
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

#define DEFAULT_SEEDS 80U
/* Of CPU time. */
#define SEED_LIMIT_S 30

/* Shared with the child that runs the seeds. */
struct progress {
        uint64_t seed;
        bool verbose;
        struct tally tally;
};

static void run_in_child(struct progress *progress, uint64_t last)
{
        /* Outside a test of its own, that is how cmocka comes to print why it fails. */
        setenv("CMOCKA_TEST_ABORT", "1", true);
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
        for (;; progress->seed++) {
                setitimer(ITIMER_PROF, &(struct itimerval){ .it_value.tv_sec = SEED_LIMIT_S }, NULL);
                run_seed(progress->seed, progress->verbose, &progress->tally);
                if (progress->seed == last)
                        exit(EXIT_SUCCESS);
        }
}

/* Returns how many failed. A failure ends the child, however it comes about, and the next one takes over. */
static uint64_t run_seeds(struct progress *progress, uint64_t last)
{
        for (uint64_t n_failed = 0;; progress->seed++) {
                int status = -1;

                fflush(stdout);
                pid_t child = fork();
                if (child == 0)
                        run_in_child(progress, last);
                if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0) {
                        printf("\n# seed %" PRIu64 " failed: %s\n", progress->seed,
                               WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
                        n_failed++;
                }
                if (progress->seed == last)
                        return n_failed;
        }
}

static bool report_coverage(const struct tally *tally)
{
        static const char *const texts[] = {
#define X(name, text) text,
                OCCURRENCES(X)
#undef X
        };
        bool complete = tally->of[MET_OWED] > tally->accounts.of[ACCOUNT_WRITTEN] / 2;

        for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
                printf("# %12" PRIu64 " %s\n", tally->accounts.of[account], account_name(account));
                complete &= tally->accounts.of[account] > 0 || account == ACCOUNT_THROTTLED;
        }
        for (enum occurrence occurrence = 0; occurrence < OCCURRENCE_COUNT; occurrence++) {
                printf("# %12" PRIu64 " %s\n", tally->of[occurrence], texts[occurrence]);
                complete &= tally->of[occurrence] > 0;
        }
        return complete;
}

int main(int argc, char **argv)
{
        uint64_t first = 1, last = DEFAULT_SEEDS;

        if (argc > 3 || (argc > 1 && (parse_u64(argv[1], 10, &first) < 0 ||
                                      parse_u64(argv[argc - 1], 10, &last) < 0 || last < first))) {
                fprintf(stderr, "usage: %s [FIRST-SEED [LAST-SEED]]\n", argv[0]);
                return EXIT_USAGE;
        }

        struct progress *progress =
                mmap(NULL, sizeof(*progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        assert_ptr_not_equal(progress, MAP_FAILED);
        progress->seed = first;
        progress->verbose = first == last;

        printf("1..2\n");
        uint64_t n_failed = run_seeds(progress, last);
        printf("%s 1 - %" PRIu64 " of the seeds from %" PRIu64 " to %" PRIu64 " failed\n",
               n_failed > 0 ? "not ok" : "ok", n_failed, first, last);

        bool enough = last - first >= DEFAULT_SEEDS - 1, covered = report_coverage(&progress->tally) || !enough;
        printf("%s 2 - every kind of trouble occurred%s\n", covered ? "ok" : "not ok",
               enough ? "" : " # SKIP too few seeds");
        return n_failed == 0 && covered ? EXIT_SUCCESS : EXIT_FAILURE;
}
