#pragma once

#include "events/event.h"

/* perf_event_open() for a whole CPU: a descriptor or a negative errno. Either of the last two may be -1. */
int attr_open(const struct perf_event_attr *wanted, uint32_t cpu, int cgroup_fd, int leader_fd);
