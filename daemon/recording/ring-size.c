#include "recording/ring-size.h"
#include "events/call-graph.h"
#include <perfrec/generic-events.h>
#include <perfrec/quantity.h>

#define RING_BYTES (512 * KIB)
/* For events whose rate we do not set. At a frequency, all but the clocks sample in bursts while the kernel seeks
 * their period, which matters with copies of stacks. */
#define RING_FOR_BURSTS_BYTES (2 * MIB)
#define RING_FOR_STACKS_MAX_BYTES (8 * MIB)
#define BURST_RATE_HZ 2000U
/* A ring holds the copies of an eighth of a second, unless it would grow too large. */
#define RINGS_PER_S 8U
/* Below this share of what they need, stacks are not worth the losses. */
#define RING_LEAST_SHARE 2U
#define UNWOUND_RATE_MAX_HZ 5000U

static uint64_t stack_bytes_per_s(const struct event_list *events)
{
        uint64_t sum = 0;

        ARRAY_FOREACH(event, events)
                if (event->attr.sample_period > 0)
                        sum += event->attr.sample_stack_user *
                               MIN(event_rate_hz(event) ?: BURST_RATE_HZ, UINT32_MAX);
        return sum;
}

static bool any_unwinds(const struct event_list *events)
{
        ARRAY_FOREACH(event, events)
                if (attr_is_unwound(&event->attr))
                        return true;
        return false;
}

size_t ring_bytes_for_stacks(const struct event_list *events)
{
        size_t ring_bytes = RING_BYTES;

        while (ring_bytes < stack_bytes_per_s(events) / RINGS_PER_S && ring_bytes < RING_FOR_STACKS_MAX_BYTES)
                ring_bytes *= 2;
        return any_unwinds(events) ? ring_bytes : 0;
}

size_t default_ring_bytes(const struct event_list *events)
{
        size_t ring_bytes = RING_BYTES;

        ARRAY_FOREACH(event, events)
                if (event->attr.type == PERF_TYPE_TRACEPOINT ||
                    (event->attr.sample_stack_user > 0 &&
                     !(attr_is_unwound(&event->attr) && attr_is_clock(&event->attr))) ||
                    (!event->attr.freq && event->attr.sample_period > 0))
                        ring_bytes = RING_FOR_BURSTS_BYTES;
        return MAX(ring_bytes, ring_bytes_for_stacks(events));
}

/* The rest of the ring is for the time that the drain takes to get its CPU. At the default rate, waking is most of
 * what copies of stacks cost, and half a ring still lasts 90 ms. */
uint32_t ring_wakeup_bytes(const struct event_list *events, size_t ring_bytes)
{
        bool is_steady =
                ring_bytes == RING_BYTES && default_ring_bytes(events) == RING_BYTES && any_unwinds(events);

        return (uint32_t)(is_steady ? ring_bytes / 2 : ring_bytes / 4);
}

/* NULL if there is none. */
static const char *obstacle_in_rate(const struct event *event, bool has_overrun)
{
        uint64_t rate_hz = event_rate_hz(event);

        if (event->times_sleeps)
                return has_overrun ? "for sleeps, since copying their stacks cost samples or too much CPU" : NULL;
        if (rate_hz == 0)
                return "for events without a frequency, unless call-graph is unwind";
        return rate_hz > UNWOUND_RATE_MAX_HZ ? "above 5000 Hz, unless call-graph is unwind" : NULL;
}

int limit_unwinding_by_rate(struct event_list *events, bool has_overrun, struct strings *notes)
{
        const char *reason = NULL;

        ARRAY_FOREACH(event, events) {
                /* A member that only counts goes with its leader. */
                if (event->attr.sample_period > 0)
                        reason = obstacle_in_rate(event, has_overrun);
                if (reason && event_stop_unwinding(event, reason, notes) < 0)
                        return -ENOMEM;
        }
        return 0;
}

int limit_unwinding_by_ring(struct event_list *events, size_t ring_bytes, struct strings *notes)
{
        /* The event for sleeps is the last, and needs the most. A member that only counts goes with its leader. */
        for (size_t i = events->count, end = i; i-- > 0;) {
                if (events->items[i].attr.sample_period == 0)
                        continue;
                if (ring_bytes >= ring_bytes_for_stacks(events) / RING_LEAST_SHARE)
                        break;
                for (; end > i; end--)
                        if (event_stop_unwinding(&events->items[end - 1],
                                                 "where the rings are too small for copies of stacks", notes) < 0)
                                return -ENOMEM;
        }
        return 0;
}
