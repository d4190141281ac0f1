/* How large a recording's rings are, and for which events they can afford copies of stacks. In a ring, each sample
 * takes the whole size of the copy, however shallow the stack is. */
#pragma once

#include "events/event.h"

size_t default_ring_bytes(const struct event_list *events);
/* 0 if no event unwinds. */
size_t ring_bytes_for_stacks(const struct event_list *events);
/* How much has to gather in a ring to wake its drain. */
uint32_t ring_wakeup_bytes(const struct event_list *events, size_t ring_bytes);

/* Under call-graph = auto, these have the events follow frame pointers whose copies would cost samples. They add a
 * note for each reason, and fail only without memory. */
int limit_unwinding_by_rate(struct event_list *events, bool has_overrun, struct strings *notes);
int limit_unwinding_by_ring(struct event_list *events, size_t ring_bytes, struct strings *notes);
