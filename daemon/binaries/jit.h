/* Follows the processes whose samples hit anonymous code, and stores what their JITs say of it. */
#pragma once

#include <perfrec/jit.h>

struct binaries;
struct jit;

/* NULL without memory. */
struct jit *jit_new(struct binaries *binaries);
void jit_free(struct jit *jit);
/* Why the names of a process that it follows are not being stored, or 0. It needs the table's lock. */
int jit_error(const struct jit *jit);

/* For the manager: the next look at each image is to leave nothing for later, since someone waits from this time.
 */
void jit_hurry(struct jit *jit, uint64_t time_ns);

/* The rest is for the merge thread, and never waits for a file. */

struct jit_client jit_sink_client(struct jit *jit);
/* Learns from a side-band record when an image ends, or maps its jitdump. */
void jit_witness(struct jit *jit, const struct perf_event_header *record, uint64_t time_ns);
/* All records up to this time have been witnessed. */
void jit_advance(struct jit *jit, uint64_t time_ns);
