#include "recording/capture-limits.h"
#include <inttypes.h>
#include <perfrec/clock.h>
#include <perfrec/generic-events.h>
#include <perfrec/quantity.h>

/* Rings are locked in memory, on every CPU. */
#define RING_MAX_BYTES (16 * MIB)

int capture_quota_check(const struct capture_quota *quota, const struct capture_limits *limits, uint64_t now_ns,
                        struct error *error)
{
        if (quota->n_held >= limits->n_at_once)
                return error_set(error, -EBUSY, "Too many captures at once: the daemon's max-captures is %" PRIu64,
                                 limits->n_at_once);
        if (quota->repaid_ns + NS_PER_MINUTE / limits->n_per_minute > now_ns + NS_PER_MINUTE)
                return error_set(error, -EBUSY,
                                 "Too many captures lately: the daemon's captures-per-minute is %" PRIu64,
                                 limits->n_per_minute);
        return 0;
}

uint64_t capture_quota_take(struct capture_quota *quota, const struct capture_limits *limits, uint64_t now_ns)
{
        quota->n_held++;
        quota->repaid_ns = MAX(quota->repaid_ns, now_ns) + NS_PER_MINUTE / limits->n_per_minute;
        return ++quota->n_started;
}

/* 0 if it depends on what the machine does. */
static uint64_t rate_hz(const struct perf_event_attr *attr)
{
        if (attr->freq)
                return attr->sample_freq;
        return attr_is_clock(attr) && attr->sample_period > 0 ? NS_PER_S / attr->sample_period : 0;
}

int capture_limits_check(const struct capture_limits *limits, const struct recording_config *config,
                         const struct event_list *events, uint64_t duration_ns, uid_t uid, struct error *error)
{
        if (duration_ns > limits->duration_ns)
                return error_set(error, -EINVAL, "%s is too long: the daemon's capture-duration is %s",
                                 FORMAT_DURATION(duration_ns), FORMAT_DURATION(limits->duration_ns));
        if (config->ring_bytes > RING_MAX_BYTES && uid != 0)
                return error_set(error, -EPERM, "Only root may ask for rings above %s",
                                 FORMAT_SIZE(RING_MAX_BYTES));

        if (config->request.memory && cpuset_count(&config->cpus) > 0)
                return error_set(error, -EINVAL,
                                 "A capture of memory takes no cpu, since it must see every fault of a process");

        ARRAY_FOREACH(event, events) {
                if (rate_hz(&event->attr) > limits->freq_hz)
                        return error_set(error, -EINVAL,
                                         "%s at %" PRIu64 " Hz is too fast: the daemon's capture-freq is %" PRIu64,
                                         event->name, rate_hz(&event->attr), limits->freq_hz);
                if ((event->attr.sample_type & PERF_SAMPLE_STACK_USER) && !attr_is_unwound(&event->attr) &&
                    uid != 0 && !limits->stacks_for_all)
                        return error_set(error, -EPERM,
                                         "Copies of stacks can hold secrets, so only root may capture them, unless "
                                         "the daemon has capture-stacks = all");
        }
        return 0;
}
