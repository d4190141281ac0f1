/* Threads that have a name, a modest stack and no signals, and waits on the monotonic clock. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/macro.h>
#include <pthread.h>
#include <stdatomic.h>

int thread_start(pthread_t *ret, const char *name, void *(*function)(void *), void *argument);
/* -ETIMEDOUT leaves the thread detached, and the caller must then not free what it uses. */
int thread_join_until(pthread_t thread, uint64_t deadline_ns);

/* 0 once the thread has ended. It must not have been joined. */
uint64_t thread_cpu_ns(pthread_t thread);

/* -ETIMEDOUT at the deadline, which may be TIME_NEVER. */
int condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ns);

static inline void mutex_unlockp(pthread_mutex_t **mutex)
{
        pthread_mutex_unlock(*mutex);
}

/* Holds the mutex until the end of the enclosing block. */
#define LOCK_SCOPE(mutex)                                                                                          \
        _cleanup_(mutex_unlockp) _unused_ pthread_mutex_t *held_mutex_ = (pthread_mutex_lock(mutex), (mutex))

/* rate_limit_allows() for a limit that threads share. */
static inline bool shared_limit_allows(_Atomic(uint64_t) *next_ns, uint64_t interval_ns)
{
        uint64_t now_ns = clock_now_ns(), seen_ns = *next_ns;

        return now_ns >= seen_ns && atomic_compare_exchange_strong(next_ns, &seen_ns, now_ns + interval_ns);
}
