#include "stream/stall.h"
#include <perfrec/off-cpu.h>

/* A thread that is on a CPU for more than this part of the time is working, wherever it blocks in between. */
#define BUSY_PERCENT 3U
/* What it takes to wake, check and block again: once in a while, and each time in a loop. */
#define RECHECK_NS NS_PER_MS
#define LOOP_RECHECK_NS (150 * NS_PER_US)
/* One wake-up may be preempted, or come with a signal. */
#define RUNS_OF_WAKEUP 4U
/* Wake-ups that are a second apart may seem closer. */
#define WAKEUP_SPACING_NS (STALL_MIN_NS / 4 * 3)
#define REREAD_FACTOR 10U
/* A thread that polls has missed its turn after this long. */
#define POLL_SILENCE_NS (2 * STALL_MIN_NS)

void stall_confirm(struct stall *stall, uint64_t time_ns)
{
        if (stall->last.place.hash == 0 || time_ns <= stall->last.end_ns)
                return;
        stall->blocked_ns += time_ns - stall->last.end_ns;
        stall->last.end_ns = time_ns;
        if (stall->state == STALL_POLLING && stall->blocked_ns > POLL_SILENCE_NS)
                stall->state = STALL_WORKED;
}

static bool begin_anew(struct stall *stall, enum stall_state state, const struct thread_look *look)
{
        *stall = (struct stall){ .state = state,
                                 .may_be_older = true,
                                 .last = *look,
                                 .earliest_ns = stall->last.end_ns,
                                 .since_ns = look->end_ns };
        return true;
}

/* Another thread under the same tid may have less, which wraps around and counts as work. */
static struct thread_times spent_since(const struct thread_look *last, const struct thread_look *look)
{
        return (struct thread_times){ look->times.run_ns - last->times.run_ns,
                                      look->times.wait_ns - last->times.wait_ns,
                                      look->times.n_runs - last->times.n_runs };
}

bool stall_has_run(const struct stall *stall, const struct thread_look *look)
{
        struct thread_times spent = spent_since(&stall->last, look);

        return spent.run_ns > 0 || spent.n_runs > 0;
}

bool stall_has_plainly_worked(const struct stall *stall, const struct thread_look *look)
{
        uint64_t elapsed_ns = saturating_sub(look->begin_ns, stall->last.end_ns);
        struct thread_times spent = spent_since(&stall->last, look);

        return spent.run_ns > elapsed_ns / 100 * BUSY_PERCENT || spent.wait_ns > elapsed_ns / 2 ||
               (stall->state < STALL_ON && spent.run_ns > RECHECK_NS + spent.n_runs * LOOP_RECHECK_NS);
}

/* It has run a little, and is back where it was. A lock may be waited for with a short timeout. Elsewhere, frequent
 * wake-ups are those of a timer or of an event loop. */
static bool judge_wakeups(struct stall *stall, const struct thread_look *look)
{
        struct thread_times spent = spent_since(&stall->last, look);
        bool is_recheck = spent.run_ns <= RECHECK_NS + (look->place.is_futex ? spent.n_runs * LOOP_RECHECK_NS : 0);
        bool is_rare = spent.n_runs <= RUNS_OF_WAKEUP + (look->begin_ns - stall->last.end_ns) / STALL_MIN_NS &&
                       look->begin_ns >= stall->woken_ns + WAKEUP_SPACING_NS;

        if (is_recheck && (stall->state == STALL_POLLING || (!is_rare && !look->place.is_futex)))
                return begin_anew(stall, stall->state == STALL_IDLE ? STALL_IDLE : STALL_POLLING, look);
        /* A periodic job stays one stall, or each round would cost a stack and several samples. */
        if (!is_recheck && (!is_rare || stall->state < STALL_ON))
                return begin_anew(stall, STALL_WORKED, look);

        if (is_recheck)
                stall->blocked_ns += look->begin_ns - stall->last.end_ns - spent.run_ns - spent.wait_ns;
        stall->last = *look;
        stall->woken_ns = look->begin_ns;
        stall->has_woken = true;
        stall->may_be_older = false;
        return false;
}

bool stall_look(struct stall *stall, const struct thread_look *look)
{
        struct thread_look *last = &stall->last;
        bool has_run = stall_has_run(stall, look);

        /* No thread can block without running, so it was there at the last look. */
        if (last->place.hash == 0 && !has_run)
                last->place = look->place;
        if (last->place.hash == 0 || stall_has_plainly_worked(stall, look))
                return begin_anew(stall, STALL_WORKED, look);
        /* It is rechecking, or it is starved. A later look tells. */
        if (look->place.hash == 0)
                return false;
        if (look->place.hash != last->place.hash)
                return begin_anew(stall, STALL_WORKED, look);
        if (has_run)
                return judge_wakeups(stall, look);
        stall_confirm(stall, look->begin_ns);
        return false;
}

void stall_backdate(struct stall *stall, uint64_t time_ns)
{
        uint64_t gain_ns = saturating_sub(stall->since_ns, MAX(time_ns, stall->earliest_ns));

        if (!TAKE_STRUCT(stall->may_be_older))
                return;
        stall->since_ns -= gain_ns;
        stall->blocked_ns += gain_ns;
}

bool stall_is_old(const struct stall *stall)
{
        return stall->last.end_ns - stall->since_ns > NS_PER_MINUTE;
}

bool stall_needs_new_stack(const struct stall *stall, uint64_t read_ns, uint64_t now_ns)
{
        if (stall->blocked_ns >= REREAD_FACTOR * MAX(saturating_sub(read_ns, stall->since_ns), STALL_MIN_NS))
                return true;
        return stall->has_woken &&
               saturating_sub(now_ns, read_ns) >= MIN(MAX(STALL_MIN_NS, stall->blocked_ns / 4), STALL_PART_MAX_NS);
}
