/* The events whose names are the same on every machine: hardware, cache, software and rNNN. */
#pragma once

#include <linux/perf_event.h>
#include <perfrec/text.h>

/* What an event counts. */
struct event_code {
        uint32_t type;
        uint64_t config[3]; /* attr.config, config1 and config2 */
};

bool generic_event_find(const char *name, struct event_code *ret);
void generic_events_offer(struct suggestion *suggestion);

#define GENERIC_EVENT_NAME_BYTES 48U

/* A name for an event that its file does not name: perf's where the attr alone decides it. Returns the target. */
char *generic_event_name(const struct perf_event_attr *attr, char name[static GENERIC_EVENT_NAME_BYTES]);

/* Whether the code leaves it to the kernel to pick the CPU's own PMU. */
static inline bool type_is_generic_hardware(uint32_t type)
{
        return type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE;
}

static inline bool code_counts_cycles(const struct event_code *code)
{
        return code->type == PERF_TYPE_HARDWARE && code->config[0] == PERF_COUNT_HW_CPU_CYCLES;
}

static inline bool attr_is_clock(const struct perf_event_attr *attr)
{
        return attr->type == PERF_TYPE_SOFTWARE &&
               (attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK);
}
