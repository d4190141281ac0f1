/* When a trigger fires. Nothing here reads a clock or a file. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/macro.h>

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

/* A schedule has one slot per period, and fires up to its jitter after each, so that delays do not add up. */
struct schedule {
        uint64_t slot_ns, due_ns;
};

/* The first slot after now. A new schedule has now as its slot. */
struct schedule schedule_advance(struct schedule schedule, uint64_t every_ns, uint64_t jitter_ns, uint64_t random,
                                 uint64_t now_ns);

/* A window slides in so many steps. */
#define METER_STEPS 8U

struct reading {
        uint64_t time_ns, total_us;
};

/* The recent readings of a counter of time. All zeroes is an empty one. */
struct meter {
        struct reading readings[METER_STEPS + 2]; /* oldest first */
        size_t count;
};

bool meter_is_due(const struct meter *meter, uint64_t window_ns, uint64_t now_ns);
/* Returns the counter's growth as a share of the window. If that reaches the threshold the meter starts afresh, so
 * that the same growth does not count twice. */
uint64_t meter_add(struct meter *meter, struct reading reading, uint64_t window_ns, uint64_t threshold_ppm);
