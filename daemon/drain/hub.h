/* Where the drain threads meet the merge thread. It has no lock, so a starved thread blocks no other. */
#pragma once

#include "drain/batch.h"
#include <perfrec/clock.h>

/* All threads wake together at multiples of this. */
#define TICK_NS (500 * NS_PER_MS)
/* How long the kernel may take from stamping a record to publishing it. */
#define SLACK_NS (5 * NS_PER_MS)

static inline uint64_t tick_after(uint64_t time_ns)
{
        return (time_ns / TICK_NS + 1) * TICK_NS;
}

struct hub;

int hub_new(uint32_t n_cpus, struct hub **ret);
void hub_free(struct hub *hub);

/* For a drain thread. */

/* Makes the merge wait for this CPU from now on. Returns the eventfd that wakes its drain, which the hub owns. */
int hub_join(struct hub *hub, uint32_t cpu);
void hub_push(struct hub *hub, struct batch *batch);
/* Everything up to this time has been pushed. Returns when the drain must next publish. */
uint64_t hub_publish(struct hub *hub, uint32_t cpu, uint64_t watermark_ns);

/* For the merge thread. */

struct watermarks {
        uint64_t lowest_ns, highest_ns;
};

struct watermarks hub_watermarks(const struct hub *hub);
/* The batches in the order of their pushing. Read the watermarks first. Says if so much has come that the merge
 * should not wait for the tick. */
struct batch *hub_take(struct hub *hub, bool *ret_backlog);
/* Sleeps until every watermark has reached the time, or until hub_wake(), a backlog or the deadline. */
void hub_wait(struct hub *hub, uint64_t due_ns, uint64_t deadline_ns);

/* For any thread. */

void hub_wake(struct hub *hub);
/* Whether this CPU's drain should long have published what the merge waits for. */
bool hub_is_overdue(const struct hub *hub, uint32_t cpu, uint64_t now_ns);
#define OVERDUE_NS (100 * NS_PER_MS)
