/* Usage: shop PARSE_MS RENDER_MS [DEPTH]
 * Uses so much CPU time in each of two functions, the second below so many more frames. */
#include <stdlib.h>
#include <time.h>

static long cpu_ms(void)
{
        struct timespec time;

        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
        return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

#define WORK(name)                                                                                                 \
        static void name(long ms)                                                                                  \
        {                                                                                                          \
                for (long end_ms = cpu_ms() + ms; cpu_ms() < end_ms;)                                              \
                        for (volatile int i = 0; i < 500000; i++)                                                  \
                                ;                                                                                  \
        }
WORK(parse)
WORK(render)

static void go_deep(long depth, long ms) // NOLINT(misc-no-recursion)
{
        if (depth > 0)
                go_deep(depth - 1, ms);
        else
                render(ms);
}

int main(int argc, char **argv)
{
        if (argc < 3)
                return EXIT_FAILURE;
        parse(strtol(argv[1], NULL, 10));
        go_deep(argc > 3 ? strtol(argv[3], NULL, 10) : 0, strtol(argv[2], NULL, 10));
        return EXIT_SUCCESS;
}
