/* Makes the sample that the kernel would have taken as a blocked thread left its CPU. The thread is not disturbed.
 */
#pragma once

#include <perfrec/view.h>

struct runtimes;

/* For the merge thread, until it returns true: has the process's binaries identified and its runtime followed, as a
 * first sample would. */
bool sleeper_prepare(struct runtimes *runtimes, struct id_client ids, const struct view *view, uint64_t now_ns);

/* For a job, since the thread's memory can stall. The attr is an event's as it is opened, and says what is wanted:
 * registers, a copy of the stack and raw frames if it is unwound, and otherwise a chain of frame pointers. Without
 * reads_memory, the user's part of the chain is one address. The record needs room for RECORD_MAX_BYTES, and is as
 * a drain would leave it. Its id, time, CPU, period and cgroup id are 0.
 *
 * -ESRCH if the thread is gone or has no user memory, and -EAGAIN if it is not blocked, or has run meanwhile. */
int sleeper_read(struct runtimes *runtimes, uint32_t pid, uint32_t tid, const struct perf_event_attr *attr,
                 bool reads_memory, struct perf_event_header *record);
