/* Time spent off the CPU, as files have it: ordinary samples of two events, which are known by their names.
 *
 * A sample has the stack at which its thread left the CPU. Its period is nanoseconds, and it stands for the time
 * from (its time - its period) to its time. A long sleep is written as several samples, which do not overlap. */
#pragma once

/* The thread blocked. This includes its wait for a CPU once it was woken. perf record --off-cpu has this name too.
 */
#define OFF_CPU_EVENT_NAME "offcpu-time"
/* The thread could have run on, and had to give up its CPU. */
#define PREEMPTED_EVENT_NAME "preempted-time"
/* The thread had been working, and then stayed blocked for over a second. A file lists no such event and keeps its
 * samples in own records, so that other readers see a CPU profile alone. To a sink and from a reader, it is an
 * event like the others, and the last. A file that has the two above does not have it. */
#define STALL_EVENT_NAME "stall-time"
