/* Keeps a secret on its stack, and makes marks below DEPTH frames of 1 KiB and a callback from the C library. It is
 * built without frame pointers. */
#include "workload.h"

#define NOINLINE __attribute__((noinline))

static int compare(__attribute__((unused)) const void *a, __attribute__((unused)) const void *b)
{
        mark(0);
        return 0;
}

static NOINLINE void descend(uint64_t depth, const char *secret) /* NOLINT(misc-no-recursion) */
{
        char kept[1024];
        int pair[2] = { 1, 2 };

        for (size_t i = 0; i < sizeof(kept); i++)
                kept[i] = secret[i % strlen(secret)];
        if (depth > 1)
                descend(depth - 1, secret);
        else
                qsort(pair, 2, sizeof(pair[0]), compare);
        __asm__ volatile("" : : "r"(kept) : "memory");
}

int main(int argc, char **argv)
{
        if (argc != 4)
                errx(2, "usage: secretive MARKS DEPTH SECRET");
        for (uint64_t n_left = number_or_exit(argv[1]); n_left > 0; n_left--)
                descend(number_or_exit(argv[2]), argv[3]);
        return 0;
}
