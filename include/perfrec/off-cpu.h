/* Time spent off the CPU, as files have it: ordinary samples of two events, which are known by their names.
 *
 * A sample has the stack at which its thread left the CPU. Its period is nanoseconds, and it stands for the time
 * from (its time - its period) to its time. A long sleep is written as several samples, which do not overlap. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/record.h>

/* The thread blocked. This includes its wait for a CPU once it was woken. perf record --off-cpu has this name too.
 */
#define OFF_CPU_EVENT_NAME "offcpu-time"
/* The thread could have run on, and had to give up its CPU. */
#define PREEMPTED_EVENT_NAME "preempted-time"
/* The thread had been working, and then stayed blocked for over a second. A file lists no such event and keeps its
 * samples in own records, so that other readers see a CPU profile alone. To a sink and from a reader, it is an
 * event like the others, and the last. A file that has the two above does not have it. */
#define STALL_EVENT_NAME "stall-time"
/* The parts of a stall grow with its age up to this, and one ends with each file. */
#define STALL_PART_MAX_NS NS_PER_MINUTE

/* For a stall, or a sleep that began before its recording: for how many seconds, at least, the thread had been
 * blocked when the sample's period began. It is 0 for other sleeps, and stops at 18 hours. The file must be ours.
 */
static inline uint32_t sample_asleep_s(const struct sample *sample)
{
        return ((const struct sample_head *)sample->record)->reserved >> 16;
}

static inline void sample_set_asleep_s(struct sample_head *head, uint64_t asleep_s)
{
        head->reserved = (head->reserved & UINT16_MAX) | (uint32_t)MIN(asleep_s, UINT16_MAX) << 16;
}
