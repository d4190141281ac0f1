/* Plays files back: each selected sample comes with what its task was at that instant. */
#pragma once

#include <perfrec/accounts.h>
#include <perfrec/inputs.h>
#include <perfrec/tasks.h>
#include <stdatomic.h>

/* Of files that cover the same instant. */
#define REPLAY_MAX_OVERLAP 256U

struct replay_part {
        const struct input *inputs;
        size_t n_inputs;
        const struct selection *selection;
};

/* For inputs that are replayed again and again, each time with a later window. It keeps the file in which a window
 * ended, so that the next replay goes on from there, also into what has been written since. All zeroes is empty. */
struct replay_bookmark {
        struct source *_Atomic source;
        atomic_bool missed; /* set when samples of an earlier window were written after it had been replayed */
};

void replay_bookmark_done(struct replay_bookmark *bookmark);

/* An input while it is read. */
struct replay_source {
        const struct input *input;
        const struct selection *selection;
        const struct reader_file *file;
        struct task_table *tasks; /* its own, which starts empty */
        size_t index;             /* among the inputs of all parts, as they were given */
        bool alone;               /* no other was being read when it began */
        /* The part of the window that it covers. It is final only once the input has ended. */
        struct time_span covered;
};

/* Any callback but `sample` may be NULL. A negative errno from one ends the replay, which leaves the error alone.
 * Records and views last for the call. Serials in views differ from one input to the next. */
struct replay_handler {
        void *context;
        /* A stall's samples are cut to the window. For those that end after it, the file is read on for a while. */
        bool cuts_stalls;
        bool cuts_sleeps; /* with that, the same for the blocked time in a file of ours that has every sleep */
        int (*begin)(void *context, const struct replay_source *source);
        /* record->sample has its cgroup id, however the file stores it. For the wall clock, see input->clock. */
        int (*sample)(void *context, const struct replay_source *source, struct reader_record *record,
                      const struct view *view);
        /* A sample that is not selected. Only those with counter values are shown. */
        void (*skipped)(void *context, const struct replay_source *source, struct reader_record *record);
        /* Once, ahead of the first record in the window: each selected thread that is alive then. */
        void (*alive)(void *context, const struct view *view, uint64_t time_ns);
        /* The kernel's other records in the window, but for losses, with a view of the task that they are about. */
        int (*other)(void *context, const struct replay_source *source, struct reader_record *record,
                     const struct view *view);
        /* Accounts in the window, but for written samples and throttling. Nobody knows whose a lost sample was. */
        void (*count)(void *context, uint32_t cpu, enum account account, uint64_t count, uint64_t time_ns);
        int (*end)(void *context, const struct replay_source *source);
};

/* Goes boot by boot, and in time order within each, also where inputs overlap. A damaged input gives what it can,
 * and adds a message to the problems. One that has been deleted is passed over. */
int replay_run(const struct replay_part *parts, size_t n_parts, const struct replay_handler *handler,
               struct strings *problems, struct error *error);
