#include "flame/thread-pools.h"

/* A larger pool would cut its work into slivers. */
#define THREADS_APART_MAX 8U

struct thread_key {
        char process[COMM_BYTES], thread[COMM_BYTES];
};

static struct thread_key key_of(const struct profile_task *task, bool hides_numbers)
{
        struct thread_key key = { 0 };
        const char *from = task->thread;

        memcpy(key.process, task->process, strnlen(task->process, sizeof(key.process)));
        for (size_t i = 0; *from && i < sizeof(key.thread) - 1; i++) {
                size_t n_digits = hides_numbers ? strspn(from, "0123456789") : 0;

                key.thread[i] = *(n_digits > 0 ? "*" : from);
                from += n_digits ?: 1;
        }
        return key;
}

/* Returns its index. */
static int find_pool(struct thread_pools *pools, const struct thread_key *key)
{
        uint32_t pool;

        int r = interner_add(&pools->pools, key, sizeof(*key), &pool);
        if (r > 0)
                r = array_append(&pools->sizes, 0);
        return r < 0 ? r : (int)pool;
}

int thread_pools_add(struct thread_pools *pools, const struct profile *profile)
{
        ARRAY_FOREACH(task, &profile->tasks) {
                struct thread_key thread_key = key_of(task, false), pool_key = key_of(task, true);
                uint32_t thread;

                if (!thread_has_own_name(task))
                        continue;
                int is_new = interner_add(&pools->threads, &thread_key, sizeof(thread_key), &thread);
                int pool = find_pool(pools, &pool_key);
                if (is_new < 0 || pool < 0)
                        return -ENOMEM;
                pools->sizes.items[pool] += (uint32_t)is_new;
        }
        return 0;
}

const char *thread_pools_name(struct thread_pools *pools, const struct profile_task *task,
                              char text[static COMM_BYTES])
{
        struct thread_key key = key_of(task, true);

        int pool = find_pool(pools, &key);
        if (pool < 0)
                return NULL;
        /* Which thread of a pool took the work is chance, and must not show as a change. */
        if (pools->sizes.items[pool] <= (pools->is_comparison ? 1 : THREADS_APART_MAX))
                return task->thread;
        return memcpy(text, key.thread, sizeof(key.thread));
}

void thread_pools_done(struct thread_pools *pools)
{
        interner_done(&pools->threads);
        interner_done(&pools->pools);
        array_done(&pools->sizes);
}
