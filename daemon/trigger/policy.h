/* When a trigger fires, and which spike it names. Nothing here reads a clock or a file. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/inputs.h>

/* Of all triggers together: those that collect their time after, and those that wait to be saved. */
#define INCIDENTS_MAX 16U

enum verdict {
        VERDICT_FIRED,
        VERDICT_MERGED,  /* the capture under way covers this instant */
        VERDICT_COOLING, /* refused */
        VERDICT_CROWDED, /* refused */
};

/* All zeroes for a trigger that has never fired. */
struct firing {
        bool has_fired;
        uint64_t fired_ns; /* the last time */
        uint64_t end_ns;   /* of that capture */
};

/* The cooldown counts from the end of the last capture. */
uint64_t firing_cooled_ns(struct firing last, uint64_t cooldown_ns);
enum verdict firing_judge(struct firing last, uint64_t cooldown_ns, size_t n_incidents, uint64_t now_ns);

/* A schedule has a slot at each multiple of its period on the wall clock, so that restarts cannot put it off. It is
 * due up to its jitter after each. All zeroes is one that has not begun. */
struct schedule {
        uint64_t slot_wall_ns, due_wall_ns;
};

/* True if it is due, and it then moves on. Slots that were missed count as one. */
bool schedule_step(struct schedule *schedule, uint64_t every_ns, uint64_t jitter_ns, uint64_t random,
                   uint64_t now_wall_ns);

/* A window slides in up to so many steps. */
#define METER_STEPS 8U

struct reading {
        uint64_t time_ns, total_us;
};

/* The recent readings of a counter of time. All zeroes is an empty one. */
struct meter {
        struct reading readings[METER_STEPS + 2]; /* oldest first */
        size_t count;
};

/* Returns the counter's growth as a share of the window. If that reaches the threshold the meter starts afresh, so
 * that the same growth does not count twice. */
uint64_t meter_add(struct meter *meter, struct reading reading, uint64_t window_ns, uint64_t threshold_ppm);

/* How likely a spike is to be what the trigger fired for; 0 if it was over before the incident. Being in the
 * trigger's cgroup counts most, then beginning during the incident, and then being under way at the firing. */
unsigned spike_rank(struct time_span spike, bool is_watched, uint64_t incident_since_ns, uint64_t fired_ns);
