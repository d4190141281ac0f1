/* Threads of one process whose names differ only in their numbers. */
#pragma once

#include <perfrec/interner.h>
#include <perfrec/profile.h>

/* All zeroes is empty. */
struct thread_pools {
        bool is_comparison;
        struct interner threads, pools;
        ARRAY(uint32_t) sizes; /* how many names each pool has */
};

static inline bool thread_has_own_name(const struct profile_task *task)
{
        return !streq(task->thread, task->process) && !streq(task->thread, PROFILE_UNKNOWN);
}

int thread_pools_add(struct thread_pools *pools, const struct profile *profile);
/* The thread's name or, if its pool is drawn as one, a name such as "worker-*". NULL without memory. */
const char *thread_pools_name(struct thread_pools *pools, const struct profile_task *task,
                              char text[static COMM_BYTES]);
void thread_pools_done(struct thread_pools *pools);
