/* Turns samples in time order into the records of self-contained files. It synthesizes a task, a mapping or a
 * cgroup just before the first sample that needs it, and keeps the file's accounts. It does no I/O. */
#pragma once

#include <perfrec/accounts.h>
#include <perfrec/description.h>
#include <perfrec/jit.h>
#include <perfrec/touch.h>

struct sink;
struct vital_entry;

/* A sink holds on to mappings from the views that it is shown, so it belongs to their thread. NULL without memory.
 */
struct sink *sink_new(void);
void sink_free(struct sink *sink);
DEFINE_CLEANUP(struct sink *, sink_free)

/* Without a client, anonymous code keeps the key that it came with, if any. */
void sink_set_jit(struct sink *sink, struct jit_client client);
void sink_set_touch_listener(struct sink *sink, struct touch_listener listener);

/* Starts a file: forgets what was synthesized. Each of the description's events has one id per CPU, in CPU order.
 * Where a sample has a cgroup id and its event's attr has no such field, OWN_THREAD_CGROUP records say it instead.
 */
int sink_begin(struct sink *sink, struct description *description, uint64_t start_ns);
/* Ends it. The caller first takes the last records, and releases the summary's build-ids. */
void sink_end(struct sink *sink, uint64_t end_ns, struct file_summary *ret);

/* The record starts with a struct sample_head, and has the layout of the event's attr, the cgroup id aside. The
 * copy gets the file's ids and sample->time_ns. On failure the sample is counted as dropped. Returns 1 if it counts
 * as written, which one of an unlisted event does not. */
int sink_sample(struct sink *sink, uint32_t event, const struct sample *sample, const struct view *view);
/* For a sample that is not written, also between files, so that its counter values are not charged to the next. */
void sink_skip_sample(struct sink *sink, uint32_t event, const struct sample *sample);
/* Says that counter values start again from 0 under the ids seen so far, as they do in the next input file. */
void sink_restart_counters(struct sink *sink);
/* Adds to the accounts, also between files. Lost and dropped samples appear as perf's own records too, at the next
 * flush and with this time, so it must not be ahead of the samples that follow that flush. */
void sink_count(struct sink *sink, uint32_t cpu, enum account account, uint64_t count, uint64_t time_ns);
/* A THROTTLE or UNTHROTTLE record, with a trailer. The former is counted. */
void sink_throttle(struct sink *sink, uint32_t event, const struct perf_event_header *record);

/* Copies a record that changes no task, such as a context switch, after naming the thread. It has a trailer. */
int sink_pass(struct sink *sink, uint32_t event, const struct perf_event_header *record, const struct view *view);

/* Entries become a record at the next flush, and need not be in time order. After a failure, which only a limit or
 * a lack of memory causes, the file takes no more of them. */
int sink_vital(struct sink *sink, const struct vital_entry *entry);

/* For --side-band all: synthesizes the thread and all that its process has mapped. A view of KERNEL_PID synthesizes
 * the kernel and its modules, unless a sample has. */
void sink_synthesize(struct sink *sink, const struct view *view, uint64_t time_ns);
/* For --side-band all: passes on a record that task_table_apply() has taken in, and that ends with a trailer. The
 * view is of the task that the record is about (for a FORK, the child), taken afterwards. */
void sink_side_band(struct sink *sink, const struct perf_event_header *record, const struct view *view);

/* The bytes of records that wait to be taken, and those of the whole file so far. */
size_t sink_pending_bytes(const struct sink *sink);
uint64_t sink_file_bytes(const struct sink *sink);
/* Appends the accounts of the records that wait, and lends the buffer, which the caller empties or swaps. */
struct buffer *sink_flush(struct sink *sink);
/* The sums over all files, up to the last flush. */
struct account_row sink_totals(const struct sink *sink);
