/* Takes a sample of a runtime from its native frames to its whole chain. perfrecd-frames adds the language's
 * frames. Where it unwinds generated code itself, the stack goes back and forth between it and the daemon's
 * unwinder. */
#pragma once

#include "runtimes/runtimes.h"
#include "stream/unwinder.h"

/* For a sample that has just been unwound, and whose record is still as it came. The chain is to have so many
 * frames at most. NULL if it keeps its native frames. */
struct language_frames *language_frames_begin(struct runtime_process *process, const struct sample *sample,
                                              const struct unwind_sample *unwound, bool is_complete,
                                              size_t max_frames);
/* Goes on with what has come. False while there is more to wait for. */
bool language_frames_advance(const struct unwinder *unwinder, struct item *item, uint64_t now_ns);
/* Delivers the item with what it has so far, and frees that. */
void language_frames_deliver(struct recorder *recorder, struct item *item);
