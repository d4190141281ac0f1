/* Reads the clock flat out, under a stack that is deeper than any copy, and prints when it was interrupted: the
 * start and the end of each gap, in nanoseconds. Usage: gaps SECONDS */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define GAP_MIN_NS 700U
#define GAPS_MAX 1000000U
#define N_FRAMES 20
#define FILLER_BYTES 65536U

struct gap {
        uint64_t start_ns, end_ns;
};

static uint64_t now_ns(void)
{
        struct timespec now;

        clock_gettime(CLOCK_MONOTONIC, &now);
        return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/* NOLINTNEXTLINE(misc-no-recursion): depth is the point */
static size_t watch(int depth, uint64_t end_ns, struct gap *gaps)
{
        size_t count = 0;

        if (depth > 0)
                return watch(depth - 1, end_ns, gaps);
        for (uint64_t last_ns = now_ns(), next_ns; last_ns < end_ns && count < GAPS_MAX; last_ns = next_ns) {
                next_ns = now_ns();
                if (next_ns - last_ns >= GAP_MIN_NS)
                        gaps[count++] = (struct gap){ last_ns, next_ns };
        }
        return count;
}

int main(int argc, char **argv)
{
        /* The kernel stops copying at a page that was never touched. */
        volatile char filler[FILLER_BYTES];
        for (size_t i = 0; i < sizeof(filler); i++)
                filler[i] = 1;

        struct gap *gaps = argc == 2 ? calloc(GAPS_MAX, sizeof(*gaps)) : NULL;
        if (!gaps)
                return EXIT_FAILURE;

        size_t count = watch(N_FRAMES, now_ns() + strtoull(argv[1], NULL, 10) * 1000000000U, gaps);
        for (size_t i = 0; i < count; i++)
                printf("%" PRIu64 " %" PRIu64 "\n", gaps[i].start_ns, gaps[i].end_ns);
        free(gaps);
        return EXIT_SUCCESS;
}
