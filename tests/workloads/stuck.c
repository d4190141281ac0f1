/* Holds a mutex until its input ends, and has threads that wait in different ways. Says "ready" once they run.
 *
 *   stuck N    N threads wait for the mutex, one does so with a short timeout, and one only naps */
#include "workload.h"
#include <pthread.h>

#define STACK_BYTES ((size_t)256 * 1024)

struct shared {
        pthread_mutex_t lock;
        pthread_barrier_t started;
};

static void *wait_for_mutex(void *context)
{
        struct shared *shared = context;

        pthread_barrier_wait(&shared->started);
        pthread_mutex_lock(&shared->lock);
        return NULL;
}

static void *retry_mutex(void *context)
{
        struct shared *shared = context;
        struct timespec deadline;

        pthread_barrier_wait(&shared->started);
        do
                deadline = timespec_from_ns(clock_read_ns(CLOCK_REALTIME) + 20 * NS_PER_MS);
        while (pthread_mutex_timedlock(&shared->lock, &deadline) != 0);
        return NULL;
}

static void *take_naps(void *context)
{
        pthread_barrier_wait(&((struct shared *)context)->started);
        while (usleep(50000) == 0)
                continue;
        return NULL;
}

int main(int argc, char **argv)
{
        static struct shared shared = { .lock = PTHREAD_MUTEX_INITIALIZER };
        pthread_attr_t attr;
        pthread_t thread;

        if (argc != 2)
                errx(2, "usage: stuck THREADS");

        unsigned n_threads = (unsigned)number_or_exit(argv[1]) + 2;
        pthread_mutex_lock(&shared.lock);
        pthread_barrier_init(&shared.started, NULL, n_threads + 1);
        pthread_attr_init(&attr);
        pthread_attr_setstacksize(&attr, STACK_BYTES);
        for (unsigned i = 0; i < n_threads; i++)
                if (pthread_create(&thread, &attr,
                                   i == 0   ? take_naps
                                   : i == 1 ? retry_mutex
                                            : wait_for_mutex,
                                   &shared) != 0)
                        errx(1, "cannot start a thread");
        pthread_barrier_wait(&shared.started);
        say_ready();
        wait_for_end_of_input();
        return 0;
}
