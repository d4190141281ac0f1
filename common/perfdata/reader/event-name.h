#pragma once

#include <perfrec/attrs.h>

#define EVENT_NAME_BYTES 48U

/* A name for an event that its file does not name: perf's where the attr alone decides it. Returns the target. */
char *event_name_make_up(const struct perf_event_attr *attr, char name[static EVENT_NAME_BYTES]);
