#include "stream/stall-looks.h"

/* For so long after it has run, a process is looked at in each round, and a thread is among the first to be read.
 */
#define ACTIVE_ROUNDS ROUNDS(10 * NS_PER_S)
#define RECENT_ROUNDS ROUNDS(NS_PER_MINUTE)
/* Work that is found later than this may have been followed by a stall that nobody saw. */
#define LATE_ROUNDS ROUNDS(3 * NS_PER_S)
#define LOOK_SPACING_MAX_ROUNDS ROUNDS(4 * NS_PER_S)

/* The kernel adds up the threads for each reading of a clock, so that of a huge process skips rounds. */
#define THREADS_PER_CLOCK_ROUND 2000U
/* Only a look tells a thread that is blocked from one that has been woken and gets no CPU. So many young stalls,
 * and one other, get a look in each round, though their clocks stand still. */
#define YOUNG_CHECKS_PER_ROUND 8U
/* What other threads spend on reading, unwinding and writing one stack. */
#define STACK_COST_NS (200 * NS_PER_US)
#define CHARGE_THREADS 16U

void looks_charge(struct stall_watch *watch, enum purpose purpose)
{
        uint64_t now_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

        watch->credit_ns[purpose] -= (int64_t)(now_ns - watch->charged_ns);
        watch->charged_ns = now_ns;
        watch->n_uncharged = 0;
}

/* An old stall must leave credit for the young ones, and those for stalls that may begin. */
static bool can_afford(const struct stall_watch *watch, const struct stall *stall)
{
        if (stall->state != STALL_ON)
                return watch->credit_ns[FOR_STALLS] > 0;
        return watch->credit_ns[FOR_STALLS] > STALLS_CREDIT_MAX_NS / (stall_is_old(stall) ? 2 : 8);
}

static void tell(struct stall_watch *watch, uint32_t pid, uint32_t tid, const struct stall *stall, bool is_over,
                 bool needs_new_stack)
{
        if (!stall->is_told)
                return;
        watch->n_stalls -= is_over;
        (void)array_append(&watch->exchange.findings,
                           (struct stall_finding){ pid, tid, stall->last.place.hash, is_over, needs_new_stack,
                                                   stall->since_ns, stall->blocked_ns, stall->last.end_ns,
                                                   stall->last.times.n_runs });
}

void looks_end_stall(struct stall_watch *watch, uint32_t pid, struct watched_thread *thread, enum stall_state state)
{
        tell(watch, pid, thread->tid, &thread->stall, true, false);
        thread->stall.state = state;
        thread->stall.is_told = false;
}

void looks_remove_process(struct stall_watch *watch, struct watched_process *process)
{
        ARRAY_FOREACH(thread, &process->threads)
                looks_end_stall(watch, process->pid, thread, STALL_IDLE);
        watched_remove_process(&watch->watched, process);
}

static bool is_waiting(const struct watched_thread *thread)
{
        return thread->stall.state != STALL_IDLE && thread->stall.state != STALL_DROPPED;
}

/* A thread that has worked, and has not run between two looks since. Returns whether it may be read. */
static bool admit_candidate(struct stall_watch *watch, struct watched_process *process,
                            struct watched_thread *thread)
{
        struct stall *stall = &thread->stall;
        struct process_stat stat;

        if (watch->credit_ns[FOR_STALLS] <= 0) {
                watch->scope->missed_ns = stall->last.end_ns;
                return false;
        }
        if (!sleeper_scope_has_thread(watch->scope, process->pid, thread->tid, &stat)) {
                stall->state = STALL_IDLE;
        } else if (!sleeper_scope_has_cgroup(watch->scope, process->pid, NULL)) {
                stall->state = STALL_IDLE;
                process->selected_round = 0;
        } else if (watch->n_stalls >= STALLS_MAX) {
                stall->state = STALL_DROPPED;
                watch->scope->missed_ns = stall->last.end_ns;
        } else {
                if (stall->may_be_older)
                        stall_backdate(stall, sleeper_scope_last_run_ns(watch->scope, process->pid, thread->tid,
                                                                        stat.cpu));
                stall->is_told = true;
                watch->n_stalls++;
        }
        looks_charge(watch, FOR_STALLS);
        return stall->is_told;
}

/* What is known of the thread is up to date. */
static void follow_thread(struct stall_watch *watch, struct watched_process *process, struct watched_thread *thread)
{
        struct stall *stall = &thread->stall;
        /* Of one that has woken, only the next look can tell whether it gets to a second. */
        bool is_new = stall->state == STALL_WORKED && !stall->is_told &&
                      stall->blocked_ns > (stall->may_be_older ? 0 : STALL_MIN_NS) &&
                      admit_candidate(watch, process, thread);

        thread->round = watch->round;
        process->has_waiting_threads |= stall->state != STALL_IDLE;
        if (is_waiting(thread) && stall->blocked_ns < YOUNG_STALL_NS)
                process->active_until_round = MAX(process->active_until_round, watch->round + 2);
        if (!stall->is_told)
                return;
        if (stall->blocked_ns > STALL_MIN_NS)
                stall->state = STALL_ON;

        bool needs_stack = is_new || (stall->state == STALL_ON && can_afford(watch, stall) &&
                                      stall_needs_new_stack(stall, thread->stack_read_ns, stall->last.end_ns));
        if (needs_stack) {
                watch->credit_ns[FOR_STALLS] -= (int64_t)STACK_COST_NS;
                thread->stack_read_ns = stall->last.end_ns + saturating_sub(STALL_MIN_NS, stall->blocked_ns);
                stall->has_woken = false;
        }
        if (is_new || stall->state == STALL_ON)
                tell(watch, process->pid, thread->tid, stall, false, needs_stack);
}

/* A thread that is older than the watch may have blocked just before its first look. */
static bool has_run_since(const struct stall_watch *watch, const struct watched_process *process, uint32_t tid,
                          uint64_t time_ns)
{
        struct process_stat stat;

        return !watched_is_crowd(&watch->watched, process) &&
               sleeper_scope_has_thread(watch->scope, process->pid, tid, &stat) &&
               sleeper_scope_last_run_ns(watch->scope, process->pid, tid, stat.cpu) > time_ns;
}

static void judge_first_look(const struct stall_watch *watch, struct watched_process *process,
                             struct watched_thread *thread, const struct thread_look *look)
{
        struct stall *stall = &thread->stall;
        bool is_older = thread->least_work_ns == TIME_NEVER;
        bool has_worked = is_older ? has_run_since(watch, process, thread->tid, stall->last.end_ns)
                                   : look->times.run_ns >= thread->least_work_ns;

        /* A pool's thread may still be on its way to its first wait. */
        thread->is_new = !has_worked && !is_older && look->place.hash == 0;
        process->has_new_threads |= thread->is_new;
        stall->last.place.hash = 0;
        if (has_worked)
                stall_look(stall, look);
        else
                stall->last = *look;
}

static void judge_look(struct stall_watch *watch, struct watched_process *process, struct watched_thread *thread,
                       const struct thread_look *look)
{
        struct stall *stall = &thread->stall;

        if (!thread->is_runnable)
                stall_confirm(stall, process->quiet_ns);

        const struct stall before = *stall;
        if (!stall_look(stall, look))
                return;
        tell(watch, process->pid, thread->tid, &before, true, false);
        if (stall->state == STALL_WORKED &&
            watch->round > MAX(thread->round, process->explained_round) + LATE_ROUNDS)
                watch->scope->missed_ns = look->end_ns;
}

static bool is_due_for_check(const struct stall_watch *watch, const struct watched_thread *thread)
{
        size_t n_rounds =
                1 + watch->n_stalls / (thread->stall.blocked_ns < YOUNG_STALL_NS ? YOUNG_CHECKS_PER_ROUND : 1);

        return thread->stall.state == STALL_ON && (watch->round + thread->tid) % n_rounds == 0;
}

/* The place costs as much as the times, so it is read only where it can change the judgement. */
static int read_look(const struct stall_watch *watch, uint32_t pid, const struct watched_thread *thread,
                     struct thread_look *look)
{
        int r = thread_read_times(pid, thread->tid, &look->times);

        if (r < 0 || (!thread->is_new && stall_has_plainly_worked(&thread->stall, look)))
                return r;
        if (thread->is_new || thread->is_runnable || stall_has_run(&thread->stall, look) ||
            is_due_for_check(watch, thread))
                return thread_read_place(pid, thread->tid, &look->place);
        look->place = thread->stall.last.place;
        return 0;
}

static void look_at_thread(struct stall_watch *watch, struct watched_process *process,
                           struct watched_thread *thread, enum purpose purpose)
{
        struct thread_look look = { .begin_ns = clock_now_ns() };

        int r = read_look(watch, process->pid, thread, &look);
        look.end_ns = clock_now_ns();
        looks_charge(watch, purpose);
        thread->round = watch->round;
        if (look.times.run_ns > thread->run_ns) {
                process->unexplained_ns -= (int64_t)(look.times.run_ns - thread->run_ns);
                thread->run_ns = look.times.run_ns;
                thread->ran_round = thread->is_new ? 0 : watch->round;
        }
        if (r == -ESRCH || r == -ENOEXEC) {
                looks_end_stall(watch, process->pid, thread, STALL_IDLE);
                thread->is_gone = process->has_gone_threads = true;
        } else if (r >= 0) {
                if (thread->is_new)
                        judge_first_look(watch, process, thread, &look);
                else
                        judge_look(watch, process, thread, &look);
                thread->is_runnable = look.place.hash == 0;
                follow_thread(watch, process, thread);
        }
}

static bool is_in_sweep(const struct stall_watch *watch, const struct watched_thread *thread, enum sweep sweep)
{
        uint32_t n_rounds = thread->ran_round > 0 ? watch->round - thread->ran_round : UINT32_MAX;

        if (thread->round == watch->round)
                return false;
        if (sweep == SWEEP_WORKED)
                return is_waiting(thread) && thread->stall.state != STALL_ON;
        return sweep == (n_rounds <= 1 ? SWEEP_RUNNING : n_rounds < RECENT_ROUNDS ? SWEEP_RECENT : SWEEP_REST);
}

/* A process may take half of what there is, and goes on in a later round. Returns whether it got anything. */
static bool sweep_threads(struct stall_watch *watch, struct watched_process *process, enum sweep sweep,
                          enum purpose purpose)
{
        int64_t floor_ns = MAX(watch->credit_ns[purpose], 0) / 2;
        size_t *next = &process->next[sweep], count = process->threads.count;
        bool has_looked = false;

        for (size_t n = 0; n < count && (sweep == SWEEP_WORKED || process->unexplained_ns > 0); n++, ++*next) {
                /* What a whole sweep does not explain was spent by threads that have exited. */
                if (sweep == SWEEP_REST && *next >= count) {
                        process->unexplained_ns -= MIN(process->least_unexplained_ns, process->unexplained_ns);
                        process->least_unexplained_ns = process->unexplained_ns;
                }
                *next = *next < count ? *next : 0;

                struct watched_thread *thread = &process->threads.items[*next];
                if (!is_in_sweep(watch, thread, sweep))
                        continue;

                if (watch->credit_ns[purpose] <= floor_ns) {
                        if (sweep < SWEEP_REST)
                                process->least_unexplained_ns = 0;
                        break;
                }
                look_at_thread(watch, process, thread, purpose);
                has_looked = true;
        }
        return has_looked;
}

/* No thread has run since it was last looked at. */
static void confirm_threads(struct stall_watch *watch, struct watched_process *process, uint64_t time_ns)
{
        if (TAKE_STRUCT(process->has_waiting_threads))
                ARRAY_FOREACH(thread, &process->threads) {
                        process->has_waiting_threads |= thread->stall.state != STALL_IDLE;
                        if (!is_waiting(thread) || thread->round == watch->round)
                                continue;
                        if (can_afford(watch, &thread->stall) &&
                            (thread->is_runnable || is_due_for_check(watch, thread))) {
                                look_at_thread(watch, process, thread, FOR_STALLS);
                        } else if (!thread->is_runnable) {
                                stall_confirm(&thread->stall, time_ns);
                                follow_thread(watch, process, thread);
                        } else if (thread->stall.state == STALL_WORKED) {
                                watch->scope->missed_ns = time_ns;
                        }
                }
        process->quiet_ns = time_ns;
}

/* Where the clock proves nothing, each stall needs a look of its own. Its end may cost it a tenth. */
static void look_at_stalls(struct stall_watch *watch, struct watched_process *process)
{
        ARRAY_FOREACH(thread, &process->threads)
                if (thread->stall.state == STALL_ON && can_afford(watch, &thread->stall) &&
                    watch->round >= thread->round + MIN(MAX(ROUNDS(thread->stall.blocked_ns / 10), 1U),
                                                        LOOK_SPACING_MAX_ROUNDS))
                        look_at_thread(watch, process, thread, FOR_STALLS);
}

static bool is_selected(struct stall_watch *watch, struct watched_process *process, bool has_run)
{
        bool was_selected = process->is_selected;

        /* One that leaves the cgroup is found out when it stalls. */
        if (process->selected_round >= watch->scope_round && (was_selected || !has_run))
                return was_selected;

        process->is_selected = sleeper_scope_has_cgroup(watch->scope, process->pid, NULL);
        process->selected_round = watch->round;
        if (process->is_selected != was_selected)
                ARRAY_FOREACH(thread, &process->threads) {
                        looks_end_stall(watch, process->pid, thread, STALL_IDLE);
                        if (!thread->is_new)
                                thread->least_work_ns = TIME_NEVER;
                        thread->is_new = process->has_new_threads = true;
                }
        return process->is_selected;
}

/* The time is when its clock was read, or 0 if it was not. Returns whether it has had its turn. */
static bool look_at_threads(struct stall_watch *watch, struct watched_process *process, bool has_run,
                            uint64_t clocked_ns)
{
        /* When a busy process stops, it may be stalled. */
        enum purpose purpose = has_run ? FOR_WORKING : FOR_STALLS;
        bool has_looked = false;

        if (TAKE_STRUCT(process->has_new_threads))
                ARRAY_FOREACH(thread, &process->threads)
                        if (thread->is_new)
                                look_at_thread(watch, process, thread, FOR_NEWCOMERS);
        for (enum sweep sweep = SWEEP_RUNNING; sweep <= SWEEP_REST; sweep++)
                has_looked |= sweep_threads(watch, process, sweep, purpose);
        process->least_unexplained_ns = MAX(MIN(process->least_unexplained_ns, process->unexplained_ns), 0);

        if (clocked_ns > 0 && process->unexplained_ns == 0) {
                confirm_threads(watch, process, clocked_ns);
        } else if (process->has_waiting_threads) {
                look_at_stalls(watch, process);
                has_looked |= sweep_threads(watch, process, SWEEP_WORKED, purpose);
        }
        if (clocked_ns > 0 && process->unexplained_ns <= 0)
                process->explained_round = watch->round;
        return has_looked || process->unexplained_ns <= 0;
}

void looks_take_turn(struct stall_watch *watch, struct watched_process *process, enum purpose purpose)
{
        size_t n_threads = process->threads.count;
        bool reads_clock = purpose != FOR_WORKING || process->has_new_threads ||
                           watch->round % (1 + n_threads / THREADS_PER_CLOCK_ROUND) == 0;
        uint64_t time_ns = reads_clock ? clock_now_ns() : 0;
        uint64_t clock_ns = reads_clock ? clock_read_ns(process->clock) : process->clock_ns;
        bool has_run = !reads_clock || clock_ns != process->clock_ns, has_had_turn = true;
        struct timespec ignored;

        if (clock_ns == 0 && clock_gettime(process->clock, &ignored) < 0) {
                looks_remove_process(watch, process);
                return;
        }
        if (reads_clock) {
                /* Threads are read after the clock, and may have been ahead of it then. */
                process->unexplained_ns = MAX(process->unexplained_ns + (int64_t)(clock_ns - process->clock_ns), 0);
                if (has_run && process->round > 0)
                        process->active_until_round = watch->round + ACTIVE_ROUNDS;
                process->clock_ns = clock_ns;
        }
        if (process->round > 0 && purpose == FOR_WORKING && watch->credit_ns[purpose] <= 0)
                purpose = FOR_STALLS;
        bool is_wanted = is_selected(watch, process, has_run);
        /* Reading our own clock costs about as much as reading another. */
        if (has_run || (watch->n_uncharged += n_threads) >= CHARGE_THREADS)
                looks_charge(watch, process->round > 0 ? purpose : FOR_NEWCOMERS);

        process->round = watch->round;
        if (is_wanted)
                has_had_turn = look_at_threads(watch, process, has_run, time_ns);
        watched_remove_gone_threads(&watch->watched, process);
        if (process->threads.count == 0)
                looks_remove_process(watch, process);
        else if (has_had_turn || process->pace != PACE_ACTIVE)
                watched_requeue(&watch->watched, process, watch->round);
}
