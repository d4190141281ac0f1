/* A thread of the daemon is a fiber, which runs until it waits. None waits with a mutex held, so those stay real.
 */
#include "sim.h"
#include "work/thread.h"
#include <ucontext.h>

#define FIBERS_MAX 12U
#define FIBER_STACK_BYTES (512 * KIB)

struct fiber {
        void *(*function)(void *); /* NULL once it has ended */
        void *argument;
        bool may_starve;
        uint64_t due_ns;
        const void *awaited; /* a condition or a fiber */
        ucontext_t context;
};

static struct {
        struct fiber all[FIBERS_MAX], *current;
        size_t count;
        ucontext_t scheduler;
        _Alignas(64) uint8_t stacks[FIBERS_MAX][FIBER_STACK_BYTES];
} fibers;

#define FIBER_FOREACH(fiber)                                                                                       \
        for (struct fiber *fiber = fibers.all; fiber < fibers.all + fibers.count; fiber++)                         \
                if ((fiber)->function)

static void wake_those_awaiting(const void *awaited)
{
        FIBER_FOREACH(fiber)
        if (fiber->awaited == awaited)
                fiber_wake(fiber);
}

static void enter(void)
{
        struct fiber *fiber = fibers.current;

        fiber->function(fiber->argument);
        fiber->function = NULL;
        wake_those_awaiting(fiber);
}

struct fiber *fiber_start(void *(*function)(void *), void *argument, bool may_starve)
{
        assert_true(fibers.count < FIBERS_MAX);
        struct fiber *fiber = &fibers.all[fibers.count];

        *fiber = (struct fiber){ .function = function, .argument = argument, .may_starve = may_starve };
        getcontext(&fiber->context);
        fiber->context.uc_stack = (stack_t){ .ss_sp = fibers.stacks[fibers.count++], .ss_size = FIBER_STACK_BYTES };
        fiber->context.uc_link = &fibers.scheduler;
        makecontext(&fiber->context, enter, 0);
        /* Or AddressSanitizer would forget all that it knows of the stack, at every turn. */
        fiber->context.uc_stack = (stack_t){ 0 };
        return fiber;
}

struct fiber *fiber_self(void)
{
        return fibers.current;
}

static void give_way(uint64_t until_ns)
{
        fibers.current->due_ns = until_ns;
        swapcontext(&fibers.current->context, &fibers.scheduler);
}

void fiber_sleep(uint64_t until_ns)
{
        while (the_sim->now_ns < until_ns)
                give_way(until_ns);
}

void fiber_wait(uint64_t deadline_ns)
{
        give_way(deadline_ns);
        if (fibers.current->may_starve && the_sim->troubles.slow_threads && one_in(the_sim, 8))
                fiber_sleep(within_ms(the_sim, 500));
}

void fiber_wake(struct fiber *fiber)
{
        fiber->due_ns = 0;
}

bool fibers_run(uint64_t *ret_next_ns)
{
        bool any_left = false;

        FIBER_FOREACH(fiber)
        if (fiber->due_ns <= the_sim->now_ns) {
                fibers.current = fiber;
                swapcontext(&fibers.scheduler, &fiber->context);
        }
        fibers.current = NULL;

        *ret_next_ns = TIME_NEVER;
        FIBER_FOREACH(fiber)
        {
                *ret_next_ns = MIN(*ret_next_ns, fiber->due_ns);
                any_left = true;
        }
        if (!any_left)
                fibers.count = 0;
        return any_left;
}

static void await(const void *awaited, uint64_t deadline_ns)
{
        fibers.current->awaited = awaited;
        fiber_wait(deadline_ns);
        fibers.current->awaited = NULL;
}

STAND_IN(thread_start);
int __wrap_thread_start(pthread_t *ret, UNUSED const char *name, void *(*function)(void *), void *argument)
{
        *ret = (pthread_t)(fiber_start(function, argument, true) - fibers.all);
        return 0;
}

STAND_IN(thread_join_until);
int __wrap_thread_join_until(pthread_t thread, uint64_t deadline_ns)
{
        const struct fiber *fiber = &fibers.all[thread];

        while (fiber->function && the_sim->now_ns < deadline_ns)
                await(fiber, deadline_ns);
        return fiber->function ? -ETIMEDOUT : 0;
}

STAND_IN(pthread_join);
int __wrap_pthread_join(pthread_t thread, UNUSED void **ret)
{
        return -__wrap_thread_join_until(thread, TIME_NEVER);
}

STAND_IN(condition_wait_until);
int __wrap_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ns)
{
        pthread_mutex_unlock(mutex);
        await(condition, deadline_ns);
        pthread_mutex_lock(mutex);
        return the_sim->now_ns >= deadline_ns ? -ETIMEDOUT : 0;
}

STAND_IN(pthread_cond_broadcast);
int __wrap_pthread_cond_broadcast(pthread_cond_t *condition)
{
        wake_those_awaiting(condition);
        return 0;
}

STAND_IN(pthread_cond_signal);
int __wrap_pthread_cond_signal(pthread_cond_t *condition)
{
        return __wrap_pthread_cond_broadcast(condition);
}

STAND_IN(nanosleep);
int __wrap_nanosleep(const struct timespec *duration, UNUSED struct timespec *ret_left)
{
        fiber_sleep(the_sim->now_ns + timespec_to_ns(*duration));
        return 0;
}

/* The two clocks agree when the wall clock is read first, as clock_pair_now() does. */
STAND_IN(clock_gettime);
int __wrap_clock_gettime(clockid_t clock, struct timespec *ret)
{
        *ret = timespec_from_ns(clock == CLOCK_REALTIME ? BOOT_WALL_NS + the_sim->now_ns + NS_PER_US
                                                        : take_instant(the_sim));
        return 0;
}
