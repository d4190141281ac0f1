/* Decides when vital signs are read. The manager reads the machine's itself, which saves waking a worker each
 * second. Cgroups and processes are a job. All calls are the manager's, and none waits. */
#pragma once

#include "vitals/news.h"
#include "vitals/sampled-pids.h"
#include "work/pool.h"

struct monitor;

struct monitor_setup {
        int root_fd, notify_fd;
        struct pool *pool;
        bool reads_cgroups; /* see struct host */
        struct sampled_pids *sampled;
        void (*deliver)(void *context, struct vital_news *news); /* on any thread; it takes the news */
        void *context;
};

int monitor_new(const struct monitor_setup *setup, struct monitor **ret);
/* The pool must have stopped. */
void monitor_free(struct monitor *monitor);

/* Whether any recording wants vital signs, and the paths of the cgroups that those are limited to. */
void monitor_select(struct monitor *monitor, bool is_wanted, const struct strings *cgroups);
/* To be called each tick. It says so if a file ends before the next, which should have all of its time. */
void monitor_watch(struct monitor *monitor, uint64_t now_ns, bool file_ends);
/* Has a reading taken, unless there is one of this past instant or later, and says whether that has been delivered
 * or is overdue. Until then, to be called again when the eventfd is written, and at each tick. */
bool monitor_catch_up(struct monitor *monitor, uint64_t until_ns);
