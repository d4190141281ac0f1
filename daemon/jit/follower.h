/* The thread that follows the processes whose samples hit anonymous code, and stores what their JITs say of it. */
#pragma once

#include <perfrec/jit.h>

struct jit_follower;
struct keeper;

int jit_follower_start(const char *store_path, struct keeper *keeper, struct jit_follower **ret);
/* Nothing is stored until it is enabled. */
void jit_follower_enable(struct jit_follower *follower, bool enabled);
/* Why the names of a process that it follows are not being stored, or 0. */
int jit_follower_error(const struct jit_follower *follower);
/* Takes a last look at every file, unless a file system holds the thread past the deadline. */
void jit_follower_stop(struct jit_follower *follower, uint64_t deadline_ns);

/* The rest is for the merge thread, and never waits for a file. */

struct jit_client jit_follower_client(struct jit_follower *follower);
/* Learns from a side-band record when an image ends, or maps its jitdump. */
void jit_follower_witness(struct jit_follower *follower, const struct perf_event_header *record, uint64_t time_ns);
/* All records up to this time have been witnessed. */
void jit_follower_advance(struct jit_follower *follower, uint64_t time_ns);
