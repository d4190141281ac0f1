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
