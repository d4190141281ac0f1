/* Waits in known places, and measures its own waits.
 *
 *   waits known       sleeps, waits for a lock and reads a pipe; prints the nanoseconds of each
 *   waits pingpong N  two threads wake each other N times; prints the nanoseconds that it took */
#include "workload.h"
#include <inttypes.h>
#include <pthread.h>

#define ROUNDS 4
#define WAIT_NS (60 * NS_PER_MS)

struct shared {
        pthread_mutex_t lock;
        int there[2], back[2];
        uint64_t n_rounds;
};

static void put(int fd)
{
        if (write(fd, "", 1) != 1)
                err(1, "write");
}

static void get(int fd)
{
        char byte;

        if (read(fd, &byte, 1) != 1)
                err(1, "read");
}

static uint64_t timed_sleep(void)
{
        uint64_t start_ns = clock_now_ns();

        sleep_until(start_ns + WAIT_NS);
        return clock_now_ns() - start_ns;
}

static uint64_t timed_lock(pthread_mutex_t *lock)
{
        uint64_t start_ns = clock_now_ns();

        pthread_mutex_lock(lock);
        return clock_now_ns() - start_ns;
}

static uint64_t timed_read(int fd)
{
        uint64_t start_ns = clock_now_ns();

        get(fd);
        return clock_now_ns() - start_ns;
}

static void *keep_waiting(void *context)
{
        struct shared *shared = context;

        for (int i = 0; i < ROUNDS; i++) {
                get(shared->there[0]);
                pthread_mutex_lock(&shared->lock);
                put(shared->back[1]);
                sleep_until(clock_now_ns() + 2 * WAIT_NS);
                pthread_mutex_unlock(&shared->lock);
                sleep_until(clock_now_ns() + WAIT_NS);
                put(shared->back[1]);
        }
        return NULL;
}

static void wait_in_known_places(struct shared *shared)
{
        uint64_t sleep_ns = 0, lock_ns = 0, read_ns = 0;

        for (int i = 0; i < ROUNDS; i++) {
                sleep_ns += timed_sleep();
                put(shared->there[1]);
                read_ns += timed_read(shared->back[0]);
                lock_ns += timed_lock(&shared->lock);
                pthread_mutex_unlock(&shared->lock);
                read_ns += timed_read(shared->back[0]);
        }
        dprintf(STDOUT_FILENO, "%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", sleep_ns, lock_ns, read_ns);
}

static void *answer(void *context)
{
        const struct shared *shared = context;

        for (uint64_t i = 0; i < shared->n_rounds; i++) {
                get(shared->there[0]);
                put(shared->back[1]);
        }
        return NULL;
}

static void ask(const struct shared *shared)
{
        uint64_t start_ns = clock_now_ns();

        for (uint64_t i = 0; i < shared->n_rounds; i++) {
                put(shared->there[1]);
                get(shared->back[0]);
        }
        dprintf(STDOUT_FILENO, "%" PRIu64 "\n", clock_now_ns() - start_ns);
}

int main(int argc, char **argv)
{
        struct shared shared = { .lock = PTHREAD_MUTEX_INITIALIZER };
        bool known = argc == 2 && streq(argv[1], "known");
        pthread_t partner;

        if (!known && (argc != 3 || !streq(argv[1], "pingpong")))
                errx(2, "usage: waits known | waits pingpong N");
        shared.n_rounds = known ? 0 : number_or_exit(argv[2]);
        if (pipe(shared.there) < 0 || pipe(shared.back) < 0 ||
            pthread_create(&partner, NULL, known ? keep_waiting : answer, &shared) != 0)
                errx(1, "cannot start a thread");

        if (known)
                wait_in_known_places(&shared);
        else
                ask(&shared);
        /* Without a join, whose wait would look like one for the lock. */
        return 0;
}
