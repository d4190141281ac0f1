/* A program with a hot call that clang inlines only if a profile tells it to. It takes the number of rounds. */
#include <stdint.h>
#include <stdlib.h>

static volatile uint64_t sink;

/* Too large to be inlined at two places, unless one of them is known to be hot. */
#define MIX(x) ((x) = (x)*3 + ((x) >> 29), sink = (x))
#define MIX_8(x) (MIX(x), MIX(x), MIX(x), MIX(x), MIX(x), MIX(x), MIX(x), MIX(x))
uint64_t scramble(uint64_t x);
uint64_t scramble(uint64_t x)
{
        MIX_8(x);
        MIX_8(x);
        MIX_8(x);
        MIX_8(x);
        return x;
}

__attribute__((noinline)) static uint64_t work(long n_rounds)
{
        uint64_t x = 1;

        for (long i = 0; i < n_rounds; i++) {
                MIX_8(x);
                MIX_8(x);
                x = scramble(x); /* hot call */
        }
        return x;
}

int main(int argc, char **argv)
{
        return argc != 2 || scramble(work(strtol(argv[1], NULL, 10))) == 0;
}
