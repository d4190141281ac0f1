/* All that happens to records once they are in time order. It has no thread and reads no clock. */
#pragma once

#include "jit/follower.h"
#include "stream/command.h"
#include <perfrec/tasks.h>

/* Captures count too. */
#define PIPELINE_RECORDINGS_MAX 128U

struct pipeline;
struct unwinder;

struct pipeline_client {
        struct task_table_client snapshots;
        /* These two get the context of the snapshots. */
        void (*request_rescan)(void *context);
        void (*notify)(void *context); /* a recorder is handed back, or a throttled CPU has work */
};

/* NULL without memory. */
struct pipeline *pipeline_new(const struct pipeline_client *client, uint64_t trusted_from_ns);
void pipeline_free(struct pipeline *pipeline);

/* What dates the files from here on. It is the stream's and not the present one, since the stream lags. */
void pipeline_set_clock(struct pipeline *pipeline, struct clock_pair clock);
/* See task_table_ask_for_cgroups(). */
void pipeline_ask_for_cgroups(struct pipeline *pipeline);
/* Without one, anonymous code gets no keys. */
void pipeline_set_jit(struct pipeline *pipeline, struct jit_follower *jit);
/* Without one, no stack is unwound. */
void pipeline_set_unwinder(struct pipeline *pipeline, struct unwinder *unwinder);
/* The real time, by which waits end. To be set before each run of the merge. */
void pipeline_set_now(struct pipeline *pipeline, uint64_t now_ns);
/* A merge_visitor, whose context is the pipeline. */
void pipeline_record(void *context, struct tap *tap, struct perf_event_header *record);
/* Takes what it needs out of the command. */
void pipeline_command(struct pipeline *pipeline, struct command *command);
/* The stream has reached this time. With flush, and after a wait, the recorders have what they hold written. */
void pipeline_advance(struct pipeline *pipeline, uint64_t time_ns, bool flush);
/* Whether pipeline_advance() should be called again soon. */
bool pipeline_is_waiting(const struct pipeline *pipeline);
