/* All that happens to records once they are in time order. It has no thread and reads no clock. */
#pragma once

#include "binaries/jit.h"
#include "stream/merge.h"
#include "stream/plan.h"
#include "stream/unwinder.h"
#include "vitals/news.h"
#include "vitals/sampled-pids.h"
#include <perfrec/tasks.h>

/* Captures count too. */
#define PIPELINE_RECORDINGS_MAX 128U

struct pipeline;

enum command_kind {
        COMMAND_PLAN, /* starts or changes a recording */
        COMMAND_CUT,
        COMMAND_FLUSH,
        COMMAND_PAUSE,  /* the events are about to go off, so the end of a sleep would be missed */
        COMMAND_RESUME, /* they are on, on every CPU */
        COMMAND_END,
        COMMAND_LOST, /* a ring's loss so far, as read from its events */
        COMMAND_GAP,  /* side-band records went unseen, from wherever the stream is until the command's time */
        COMMAND_SNAPSHOT,
        COMMAND_VITALS,
        COMMAND_CLOCK, /* the wall clock has jumped, so every recording begins a new file */
};

/* What other threads put into the stream. It takes effect at an instant, between two records. It owns its plan, its
 * snapshot, its news and a reference to its ring. */
struct command {
        enum command_kind kind;
        uint64_t time_ns;
        uint32_t recording;
        struct recorder *recorder;
        struct plan *plan;
        struct snapshot *snapshot;
        struct vital_news *news;
        struct ring *ring;
        uint64_t n_lost;
        struct clock_pair clock;
        bool forced; /* a cut, however far behind the disk is */
};

static inline void command_done(struct command *command)
{
        plan_free(TAKE_PTR(command->plan));
        snapshot_free(TAKE_PTR(command->snapshot));
        vital_news_free(TAKE_PTR(command->news));
        ring_unref(TAKE_PTR(command->ring));
}

struct pipeline_client {
        struct task_table_client snapshots;
        /* These two get the context of the snapshots. */
        void (*request_rescan)(void *context);
        void (*notify)(void *context); /* a recorder is handed back, or a throttled CPU has work */
        struct id_client ids;
        struct jit *jit; /* without it, anonymous code gets no keys */
        struct unwinder unwinder;
        struct sampled_pids *sampled; /* may be NULL */
        bool asks_for_cgroups;        /* see task_table_ask_for_cgroups() */
};

/* NULL without memory. */
struct pipeline *pipeline_new(const struct pipeline_client *client, uint64_t trusted_from_ns);
void pipeline_free(struct pipeline *pipeline);

/* What dates the files from here on. It is the stream's and not the present one, since the stream lags. */
void pipeline_set_clock(struct pipeline *pipeline, struct clock_pair clock);
/* The real time, by which waits end, and that of the last SIGCONT or 0. To be set before each run of the merge. */
void pipeline_set_now(struct pipeline *pipeline, uint64_t now_ns, uint64_t continued_ns);
/* A merge_visitor, whose context is the pipeline. */
void pipeline_records(void *context, const struct pick *picks, size_t n_picks);
/* How many of those were not samples. */
uint64_t pipeline_n_other_records(const struct pipeline *pipeline);
/* Takes what it needs out of the command. */
void pipeline_command(struct pipeline *pipeline, struct command *command);
/* The stream has reached this time. With flush, and after a wait, the recorders have what they hold written. */
void pipeline_advance(struct pipeline *pipeline, uint64_t time_ns, bool flush);
/* When the next file is meant to end, or TIME_NEVER. */
uint64_t pipeline_next_cut_ns(const struct pipeline *pipeline);
/* When pipeline_advance() must be called again, unless a snapshot, an id or a table comes sooner. TIME_NEVER if
 * nothing waits. */
uint64_t pipeline_deadline_ns(struct pipeline *pipeline);
/* Blocked threads are about to be read, or the stream must catch up with that. It should go on in small steps. */
bool pipeline_awaits_sleepers(struct pipeline *pipeline);
