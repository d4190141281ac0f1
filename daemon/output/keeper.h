/* The thread that looks after the store, so that no writer waits for a sync or for retention. */
#pragma once

#include <perfrec/error.h>

struct keeper;

/* Creates the store's folder if need be, and locks it. -EBUSY if another daemon has it. */
int keeper_start(const char *store_path, struct keeper **ret, struct error *error);
/* Finishes its queue, but gives up at the deadline. Every output must have stopped. */
void keeper_stop(struct keeper *keeper, uint64_t deadline_ns);
