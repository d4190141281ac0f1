/* Where the drain threads meet the merge thread. It has no lock, so a starved thread blocks no other. */
#pragma once

#include "rings/ring.h"
#include <perfrec/clock.h>

/* All threads wake together at multiples of this. */
#define TICK_NS (500 * NS_PER_MS)
/* How long the kernel may take from stamping a record to publishing it. */
#define SLACK_NS (5 * NS_PER_MS)

static inline uint64_t tick_after(uint64_t time_ns)
{
        return (time_ns / TICK_NS + 1) * TICK_NS;
}

struct merge_queue;

int merge_queue_new(uint32_t n_cpus, struct merge_queue **ret);
void merge_queue_free(struct merge_queue *queue);

/* For a drain thread. */

/* Makes the merge wait for this CPU from now on. Returns the eventfd that wakes its drain, which the merge queue
 * owns. */
int merge_queue_join(struct merge_queue *queue, uint32_t cpu);
void merge_queue_push(struct merge_queue *queue, struct batch *batch);
/* Everything up to this time has been pushed. Returns when the drain must next publish. */
uint64_t merge_queue_publish(struct merge_queue *queue, uint32_t cpu, uint64_t watermark_ns);

/* For the merge thread. */

struct watermarks {
        uint64_t lowest_ns, highest_ns;
};

struct watermarks merge_queue_watermarks(const struct merge_queue *queue);
/* The batches in the order of their pushing. Read the watermarks first. Says if so much has come that the merge
 * should not wait for the tick. */
struct batch *merge_queue_take(struct merge_queue *queue, bool *ret_backlog);
/* Sleeps until every watermark has reached the time, or until merge_queue_wake(), a backlog or the deadline. */
void merge_queue_wait(struct merge_queue *queue, uint64_t due_ns, uint64_t deadline_ns);
/* The same, whatever the watermarks are. */
void merge_queue_sleep(struct merge_queue *queue, uint64_t deadline_ns);

/* For any thread. */

void merge_queue_wake(struct merge_queue *queue);
/* When the daemon was last found to have been stopped, or 0. SIGCONT must be blocked. It is taken here and not by
 * the event loop, so that a stop before the caller's reading of the clock cannot go unseen. */
uint64_t merge_queue_continued_ns(struct merge_queue *queue);
/* Whether this CPU's drain should long have published what the merge waits for. */
bool merge_queue_is_overdue(const struct merge_queue *queue, uint32_t cpu, uint64_t now_ns);
#define OVERDUE_NS (100 * NS_PER_MS)
