/* How a call graph mode shows in an attr. */
#pragma once

#include "events/event.h"

/* The kernel wants a multiple of 8 that fits a record's 16-bit size. */
#define STACK_BYTES_MAX 65528U

static inline bool call_graph_copies_stack(const struct call_graph *call_graph)
{
        return call_graph->mode == CALL_GRAPH_UNWIND || call_graph->mode == CALL_GRAPH_DWARF;
}

int call_graph_apply(const struct call_graph *call_graph, struct perf_event_attr *attr, struct error *error);
