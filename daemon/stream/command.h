/* What other threads put into the stream. A command takes effect at an instant, between two records. */
#pragma once

#include "drain/tap.h"
#include "stream/plan.h"
#include <perfrec/snapshot.h>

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
        COMMAND_CLOCK, /* the wall clock has jumped, so every recording begins a new file */
};

/* It owns its plan, its snapshot and a reference to its tap. */
struct command {
        enum command_kind kind;
        uint64_t time_ns;
        uint32_t recording;
        struct recorder *recorder;
        struct plan *plan;
        struct snapshot *snapshot;
        struct tap *tap;
        uint64_t n_lost;
        struct clock_pair clock;
        bool forced; /* a cut, however far behind the disk is */
};

static inline void command_done(struct command *command)
{
        plan_free(TAKE_PTR(command->plan));
        snapshot_free(TAKE_PTR(command->snapshot));
        tap_unref(TAKE_PTR(command->tap));
}
