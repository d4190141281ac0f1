/* Plays one input. */
#pragma once

#include <perfrec/replay.h>

struct source;

/* Returns 0 if the input has been deleted, and else 1. */
int replay_source_open(const struct input *input, const struct selection *selection, size_t index,
                       const struct replay_handler *handler, struct source **ret, struct error *error);
void replay_source_free(struct source *source);
DEFINE_CLEANUP(struct source *, replay_source_free)
/* After the end: frees it, or leaves it to its input's bookmark. */
void replay_source_close(struct source *source);
DEFINE_CLEANUP(struct source *, replay_source_close)

struct replay_source *replay_source_shown(struct source *source);
/* The time of its next record. */
uint64_t replay_source_time_ns(const struct source *source);
/* Plays the records up to and including this time. Returns 1 if there are more, and 0 at the end. */
int replay_source_play(struct source *source, uint64_t limit_ns);
/* After the end: what was wrong with the file, or NULL. */
const char *replay_source_damage(const struct source *source);
