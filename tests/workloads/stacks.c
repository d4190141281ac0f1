/* Calls getppid() at the end of many different stacks, as deep as those of a server. */
#include "workload.h"

#define N_STACKS 4096U
#define DEPTH_MIN 10U
#define DEPTH_MAX 50U
#define BURST 256U

typedef void step_function(uint64_t path, unsigned depth);

#define FOUR(each, name) each(name##a) each(name##b) each(name##c) each(name##d)
#define SIXTEEN(each, name) FOUR(each, name##a) FOUR(each, name##b) FOUR(each, name##c) FOUR(each, name##d)
#define STEPS(each) SIXTEEN(each, parse_) SIXTEEN(each, route_) SIXTEEN(each, query_) SIXTEEN(each, render_)

#define DECLARE(name) static step_function name;
#define LIST(name) name,
#define DEFINE(name)                                                                                               \
        static void name(uint64_t path, unsigned depth)                                                            \
        {                                                                                                          \
                if (depth > 1)                                                                                     \
                        steps[(path >> 32) % ELEMENTSOF(steps)](scramble(path), depth - 1);                        \
                else                                                                                               \
                        getppid();                                                                                 \
        }

static uint64_t scramble(uint64_t number)
{
        return (number + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

STEPS(DECLARE)
static step_function *const steps[] = { STEPS(LIST) };
STEPS(DEFINE)

int main(int argc, char **argv)
{
        if (argc != 3)
                errx(2, "usage: stacks COUNT PER-SECOND");

        uint64_t count = number_or_exit(argv[1]), per_second = MAX(number_or_exit(argv[2]), 1);
        uint64_t start_ns = clock_now_ns();

        for (uint64_t i = 0; i < count; i++) {
                uint64_t stack = (scramble(i) >> 32) % N_STACKS;

                if (i % BURST == 0)
                        sleep_until(start_ns + i * NS_PER_S / per_second);
                steps[0](scramble(stack), DEPTH_MIN + (unsigned)stack % (DEPTH_MAX - DEPTH_MIN + 1));
        }
        return 0;
}
