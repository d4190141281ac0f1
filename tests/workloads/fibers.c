/* Makes marks in a fiber of makecontext(). It is built without frame pointers. */
#include "workload.h"
#include <ucontext.h>

#define NOINLINE __attribute__((noinline))
#define N_MARKS 20

static NOINLINE void work(void)
{
        mark(0);
        __asm__ volatile("");
}

static NOINLINE void in_fiber(void)
{
        for (int i = 0; i < N_MARKS; i++)
                work();
}

int main(void)
{
        static char stack[64 * 1024];
        ucontext_t back, fiber;

        getcontext(&fiber);
        fiber.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
        fiber.uc_link = &back;
        makecontext(&fiber, in_fiber, 0);
        return swapcontext(&back, &fiber);
}
