#include "work/thread.h"

#include <signal.h>

#define STACK_BYTES ((size_t)1024 * 1024)

int thread_start(pthread_t *ret, const char *name, void *(*function)(void *), void *argument)
{
        pthread_attr_t attributes;
        sigset_t all;
        char short_name[16];

        sigfillset(&all);
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, STACK_BYTES);
        int r = pthread_attr_setsigmask_np(&attributes, &all);
        if (r == 0)
                r = pthread_create(ret, &attributes, function, argument);
        pthread_attr_destroy(&attributes);
        if (r != 0)
                return -r;

        snprintf(short_name, sizeof(short_name), "%s", name);
        pthread_setname_np(*ret, short_name);
        return 0;
}

int thread_join_until(pthread_t thread, uint64_t deadline_ns)
{
        /* ThreadSanitizer knows this call, which takes the wall clock, but not pthread_clockjoin_np(). */
        struct timespec deadline = timespec_from_ns(clock_pair_to_wall(clock_pair_now(), deadline_ns));

        int r = pthread_timedjoin_np(thread, NULL, &deadline);
        if (r != 0)
                pthread_detach(thread);
        return -r;
}

uint64_t thread_cpu_ns(pthread_t thread)
{
        struct timespec used = { 0 };
        clockid_t clock;

        if (pthread_getcpuclockid(thread, &clock) == 0)
                (void)clock_gettime(clock, &used);
        return timespec_to_ns(used);
}

int condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ns)
{
        if (deadline_ns == TIME_NEVER)
                return -pthread_cond_wait(condition, mutex);

        struct timespec deadline = timespec_from_ns(clock_to_local_ns(deadline_ns));
        return -pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &deadline);
}
