#include "trigger/policy.h"

uint64_t firing_cooled_ns(struct firing last, uint64_t cooldown_ns)
{
        return last.has_fired ? saturating_add(last.end_ns, cooldown_ns) : 0;
}

enum verdict firing_judge(struct firing last, uint64_t cooldown_ns, size_t n_incidents, uint64_t now_ns)
{
        if (last.has_fired && now_ns < last.end_ns)
                return VERDICT_MERGED;
        if (now_ns < firing_cooled_ns(last, cooldown_ns))
                return VERDICT_COOLING;
        return n_incidents < INCIDENTS_MAX ? VERDICT_FIRED : VERDICT_CROWDED;
}

bool schedule_step(struct schedule *schedule, uint64_t every_ns, uint64_t jitter_ns, uint64_t random,
                   uint64_t now_wall_ns)
{
        /* A slot further off than that means that the clock was set back. */
        bool begun = schedule->slot_wall_ns > 0 && schedule->slot_wall_ns <= now_wall_ns + every_ns;

        if (begun && now_wall_ns < schedule->due_wall_ns)
                return false;
        schedule->slot_wall_ns = (now_wall_ns / every_ns + 1) * every_ns;
        schedule->due_wall_ns = schedule->slot_wall_ns + (jitter_ns > 0 ? random % jitter_ns : 0);
        return begun;
}

static void meter_drop_oldest(struct meter *meter)
{
        memmove(meter->readings, meter->readings + 1, --meter->count * sizeof(*meter->readings));
}

/* The counter is taken to have grown evenly between two readings. */
static double total_us_at(const struct meter *meter, uint64_t time_ns)
{
        const struct reading *from = &meter->readings[0], *to = &meter->readings[1];

        if (time_ns <= from->time_ns)
                return (double)from->total_us;
        return (double)from->total_us + (double)(to->total_us - from->total_us) *
                                                (double)(time_ns - from->time_ns) /
                                                (double)(to->time_ns - from->time_ns);
}

uint64_t meter_add(struct meter *meter, struct reading reading, uint64_t window_ns, uint64_t threshold_ppm)
{
        uint64_t start_ns = saturating_sub(reading.time_ns, window_ns);

        if (meter->count > 0 && reading.total_us < meter->readings[meter->count - 1].total_us)
                meter->count = 0;
        if (meter->count == ELEMENTSOF(meter->readings))
                meter_drop_oldest(meter);
        meter->readings[meter->count++] = reading;
        while (meter->count > 2 && meter->readings[1].time_ns <= start_ns)
                meter_drop_oldest(meter);

        double grown_ns = ((double)reading.total_us - total_us_at(meter, start_ns)) * (double)NS_PER_US;
        uint64_t share_ppm = (uint64_t)(grown_ns * 1e6 / (double)window_ns);
        if (share_ppm >= threshold_ppm)
                *meter = (struct meter){ .readings = { reading }, .count = 1 };
        return share_ppm;
}

unsigned spike_rank(struct time_span spike, bool is_watched, uint64_t incident_since_ns, uint64_t fired_ns)
{
        /* A threshold is checked only so often, and a spike is placed only so well. */
        bool is_under_way = spike.since_ns <= fired_ns && spike.until_ns + NS_PER_S >= fired_ns;
        bool is_new = spike.since_ns >= incident_since_ns;

        return spike.until_ns <= incident_since_ns ? 0 : 1U + 4U * is_watched + 2U * is_new + is_under_way;
}
