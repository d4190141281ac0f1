/* Random recordings, made by the daemon's task table, sink and writer. */
#pragma once

#include "fixture.h"

#include <perfrec/sink.h>
#include <perfrec/tasks.h>
#include <perfrec/timeline.h>
#include <perfrec/writer.h>

#define RIG_WALL_NS (UINT64_C(1798218252) * NS_PER_S)
#define RIG_FIRST_PID 100U
#define RIG_PIDS 6U
#define RIG_TIDS 3U /* of each process, from its pid on */
#define RIG_PID(number) (RIG_FIRST_PID + (number)*RIG_TIDS)
#define RIG_NAMES 4U
#define RIG_CGROUPS 4U

extern const char *const rig_names[RIG_NAMES], *const rig_cgroups[RIG_CGROUPS];

struct rig {
        uint64_t random;
        struct description *description;
        struct task_table *tasks;
        struct sink *sink;
        struct writer *writer;
        bool all_side_band;
        uint64_t period_ns; /* 0 for random ones */
        struct clock_pair clock;
        uint64_t now_ns;
        int fd; /* of the file that is being written */

        struct inputs inputs;
        uint64_t n_samples, cpu_ns, n_lost; /* the truth */
};

uint64_t rig_roll(struct rig *rig, uint64_t n_sides);
/* The seed chooses the events, the layout and the side band. */
void rig_boot(struct rig *rig, uint64_t seed, uint64_t wall_ns);
void rig_begin(struct rig *rig);
/* Event 0 tells CPU time, and event 1 does not. */
void rig_sample(struct rig *rig, uint32_t event, uint32_t pid, uint32_t tid, uint64_t cgroup_id);
/* Samples, losses, and tasks that come, go and change their names. */
void rig_run(struct rig *rig, uint64_t duration_ns);
/* Adds the file to the inputs. */
void rig_end(struct rig *rig, bool closes);
void rig_done(struct rig *rig);
