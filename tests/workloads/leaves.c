/* Spends its time in a function that calls nothing. It is built with frame pointers and without unwind tables.
 * Usage: leaves MILLISECONDS */
#include "workload.h"
#include <time.h>

#define NOINLINE __attribute__((noinline))

static NOINLINE uint64_t leaf(uint64_t value)
{
        for (int i = 0; i < 100000; i++)
                value = value * value + 1;
        return value;
}

static NOINLINE uint64_t branch(uint64_t value)
{
        return leaf(value) + 1;
}

int main(int argc, char **argv)
{
        volatile uint64_t value = 0;

        if (argc != 2)
                errx(2, "usage: leaves MILLISECONDS");
        while ((uint64_t)clock() < number_or_exit(argv[1]) * (CLOCKS_PER_SEC / 1000))
                value = branch(value);
        return 0;
}
