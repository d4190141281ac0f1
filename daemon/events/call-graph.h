/* How a call graph mode shows in an attr. */
#pragma once

#include "event.h"

/* The kernel wants a multiple of 8 that fits a record's 16-bit size. */
#define STACK_BYTES_MAX 65528U

int call_graph_apply(const struct call_graph *call_graph, struct perf_event_attr *attr, struct error *error);
