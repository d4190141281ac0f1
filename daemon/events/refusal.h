/* Why the kernel would not open an event, in terms of what the operator can change. */
#pragma once

#include "events/event.h"

/* The limits that perf_event_open() checks. */
struct open_limits {
        int64_t paranoid, max_sample_rate_hz, max_stack_frames;
        uint64_t max_descriptors;
        bool has_perfmon, has_sys_admin;
};

/* A sysctl that cannot be read is taken to have the kernel's default. */
struct open_limits open_limits_read(int root_fd);

/* Explains the negative errno of a failed perf_event_open(), and returns it. */
int refusal_explain(const struct event *event, int code, const struct open_limits *limits, struct error *error);
