/* The part of a setup that is about reading blocked threads: for stalls, or for sleeps that began earlier. */
#pragma once

#include "recording/setup.h"

/* Once its events are open. Sets the scope, unless there is nothing to read. */
int setup_add_sleepers(struct setup *setup, const struct setup_context *context, struct error *error);
/* Its notes become stale when limits begin or cease to cost stalls. */
void setup_watch_stalls(struct setup *setup, uint64_t now_ns);
