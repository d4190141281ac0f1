/* The merge thread, and the queue through which other threads put commands into its stream. */
#pragma once

#include "binaries/jit.h"
#include "proc/scanner.h"
#include "rings/event-set.h"
#include "stream/pipeline.h"

struct stream;

/* The eventfd is written when a recorder is handed back, a drain is overdue, a CPU is throttled or a scan has
 * ended. */
int stream_new(struct merge_queue *queue, int notify_fd, struct stream **ret);
/* What the stream needs of a scanner. */
struct scanner_client stream_scanner_client(struct stream *stream);
/* What a monitor needs of the stream. */
struct sampled_pids *stream_sampled_pids(struct stream *stream);
void stream_deliver_vitals(void *context, struct vital_news *news);
/* Optional, and before the start. */
void stream_set_binaries(struct stream *stream, struct id_client ids, struct jit *jit, struct unwinder unwinder);
/* Samples have no cgroup ids, so the cgroups of processes are read from /proc. Before the scanner starts. */
void stream_ask_for_cgroups(struct stream *stream);
/* The merge calls this before it moves on to an instant that has passed. A gap that is posted by the time that it
 * returns holds from where the merge is. */
void stream_set_lookout(struct stream *stream, void (*look)(void *context), void *context);
/* To be called once the side-band events are on. */
int stream_start(struct stream *stream, struct scanner *scanner);
/* Recordings that are still running end where the stream is. */
void stream_stop(struct stream *stream);
/* The scanner must have stopped. */
void stream_free(struct stream *stream);

/* Takes what the command owns, and stamps it with the present time, which the merge has not reached. Unless it only
 * informs, the merge then hurries there. */
int stream_post(struct stream *stream, struct command command);
/* The same, and gives the stamp. */
int stream_post_timed(struct stream *stream, struct command command, uint64_t *ret_ns);
/* Tells the stream what the rings have lost. See event_set_read_losses(). */
void stream_post_losses(struct stream *stream, const struct event_set *set, bool all);

/* How far the merge has come. */
uint64_t stream_time_ns(const struct stream *stream);
/* See pipeline_next_cut_ns(). */
uint64_t stream_next_cut_ns(const struct stream *stream);
/* The records merged so far that were not samples. */
uint64_t stream_n_other_records(const struct stream *stream);
/* The first scan has ended, so that nothing that happens from now on can be missed. */
bool stream_is_primed(const struct stream *stream);
