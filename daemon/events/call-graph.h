/* How a call graph mode shows in an attr. */
#pragma once

#include "events/event.h"

/* The kernel wants a multiple of 8 that fits a record's 16-bit size. */
#define STACK_BYTES_MAX 65528U

static inline bool call_graph_copies_stack(const struct call_graph *call_graph)
{
        return call_graph->mode == CALL_GRAPH_AUTO || call_graph->mode == CALL_GRAPH_UNWIND ||
               call_graph->mode == CALL_GRAPH_DWARF;
}

int call_graph_apply(const struct call_graph *call_graph, struct event *event, struct error *error);

static inline void attr_drop_stack_copy(struct perf_event_attr *attr)
{
        attr->sample_type &= ~(uint64_t)(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
        attr->sample_regs_user = attr->sample_stack_user = 0;
}

/* How often the event samples on a busy CPU. 0 if that is up to the workload. */
uint64_t event_rate_hz(const struct event *event);
/* Has the event follow frame pointers. False if it does so already, or if the user has asked for the copy. */
bool event_drop_stack_copy(struct event *event);
/* The same, with a note that gives the reason. Fails only without memory. */
int event_stop_unwinding(struct event *event, const char *reason, struct strings *notes);
