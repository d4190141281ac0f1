/* The job of one capture of memory. It follows the pages while the capture runs, since a process that is killed has
 * none left to read at the end, and then rewrites the files. These calls are for the manager's thread. */
#pragma once

#include "memory/fault-log.h"
#include "work/pool.h"
#include <perfrec/clock.h>

/* The events stay on for so long after the end, which shows what was in use only for a moment. */
#define MEMORY_SETTLE_NS (500 * NS_PER_MS)

struct memory_tracker;

/* The eventfd is written when memory_tracker_finish() has a new answer. NULL without memory. */
struct memory_tracker *memory_tracker_start(struct pool *pool, int root_fd, int notify_fd, const char *folder_path);
/* At any time, once the merge thread is done with the log. */
void memory_tracker_release(struct memory_tracker *tracker);

struct fault_log *memory_tracker_log(const struct memory_tracker *tracker);
/* The capture has to end, since no more can be followed. */
bool memory_tracker_is_full(const struct memory_tracker *tracker);
/* Later faults are no growth. */
void memory_tracker_end(struct memory_tracker *tracker, uint64_t end_ns);
/* Once the files are closed. Returns 0 while they are being rewritten, and then 1 or a negative errno. */
int memory_tracker_finish(struct memory_tracker *tracker);
