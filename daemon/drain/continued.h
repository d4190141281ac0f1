/* After SIGSTOP every drain is late, though none is starved. */
#pragma once

#include "drain/hub.h"
#include <signal.h>

/* Whether the drains have had too little time since SIGCONT, which must be blocked, to be judged. The signal is
 * taken here and not by the event loop, so that a stop before the reading of the clock cannot go unseen. */
static inline bool has_just_continued(uint64_t *continued_ns, uint64_t now_ns)
{
        sigset_t set;

        sigemptyset(&set);
        sigaddset(&set, SIGCONT);
        if (sigtimedwait(&set, NULL, &(struct timespec){ 0 }) > 0)
                *continued_ns = clock_now_ns();
        return now_ns < *continued_ns + OVERDUE_NS;
}
