#pragma once

#include "recording/setup.h"
#include "vitals/filter.h"

/* For its cgroup and its processes. NULL without memory. */
struct vital_filter *setup_make_vital_filter(const struct setup *setup, const struct host *host);
