/* Whether one thread is stalled, and for how long, judged by looks that are far apart. It reads no clock and no
 * file. Only time that lies between two looks at the blocked thread counts, so it is never overstated. */
#pragma once

#include "proc/thread-state.h"
#include "stream/sleeps.h"
#include <perfrec/clock.h>

struct thread_look {
        uint64_t begin_ns, end_ns;
        struct thread_times times;
        struct thread_place place;
};

enum stall_state {
        STALL_IDLE,    /* it has not worked, so its waiting is no news */
        STALL_POLLING, /* it has, and now wakes often in one place, where it may yet hang */
        STALL_WORKED,  /* it has, and may have blocked since */
        STALL_ON,      /* its owner sets this, once the stall is long enough */
        STALL_DROPPED, /* its owner sets this, where there is no room for it */
};

/* All zeroes, but for the last look, is an idle thread. */
struct stall {
        enum stall_state state;
        bool is_told;      /* its owner sets this, once the merge knows of it */
        bool has_woken;    /* since its stack was read */
        bool may_be_older; /* than since_ns, as it has not run after that */
        struct thread_look last;
        uint64_t earliest_ns; /* it has worked after this */
        uint64_t since_ns, blocked_ns;
        uint64_t woken_ns; /* the last look that found it had woken, or 0 */
};

/* These two need only the look's times. After plain work, its place is of no use, and may be left 0. */
bool stall_has_run(const struct stall *stall, const struct thread_look *look);
bool stall_has_plainly_worked(const struct stall *stall, const struct thread_look *look);
/* True if it has worked or polled. Either ends a stall. */
bool stall_look(struct stall *stall, const struct thread_look *look);
/* The same as a look that finds it unchanged. */
void stall_confirm(struct stall *stall, uint64_t time_ns);
/* It has not run since this time. */
void stall_backdate(struct stall *stall, uint64_t time_ns);
/* It has lasted for over a minute. */
bool stall_is_old(const struct stall *stall);
/* A thread that has woken may be back under another caller. The older the stall, the less likely that is.
 * Any stack is read again at ten times its age, in case its language's frames could not be had. */
bool stall_needs_new_stack(const struct stall *stall, uint64_t read_ns, uint64_t now_ns);
