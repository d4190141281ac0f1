#include "stream/stall-looks.h"

#define CENSUS_ROUNDS ROUNDS(10 * NS_PER_S)

/* So many births by one process in two rounds are a pool that starts, and no work unless they take so much CPU
 * time.
 */
#define POOL_BIRTHS_MIN 256U
#define POOL_WORK_NS (2 * NS_PER_MS)
/* CPU time for each round, and how much of it can be saved up. The first two grow with every four CPUs. */
static const struct {
        uint64_t per_round_ns, most_ns;
} budgets[PURPOSES] = {
        [FOR_WORKING] = { 1000 * NS_PER_US, 100 * NS_PER_MS },
        [FOR_STALLS] = { 750 * NS_PER_US, STALLS_CREDIT_MAX_NS },
        [FOR_IDLE] = { 225 * NS_PER_US, 225 * NS_PER_US },
        [FOR_CROWDS] = { 25 * NS_PER_US, 250 * NS_PER_US },
        [FOR_OUTSIDERS] = { 25 * NS_PER_US, NS_PER_MS },
};

static void grant_credit(struct stall_watch *watch)
{
        for (enum purpose purpose = 0; purpose < PURPOSES; purpose++) {
                uint64_t scale = purpose <= FOR_STALLS ? MAX(cpuset_count(&watch->scope->cpus) / 4, 1) : 1;
                int64_t most_ns = (int64_t)budgets[purpose].most_ns, *credit_ns = &watch->credit_ns[purpose];

                *credit_ns += watch->round == 1 ? most_ns : (int64_t)(budgets[purpose].per_round_ns * scale);
                *credit_ns = MIN(*credit_ns, most_ns);
        }
        watch->charged_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
}

static void take_news(struct stall_watch *watch, const struct thread_news *news, bool is_pool)
{
        struct watched_process *process = u64map_get_pointer(&watch->watched.by_pid, news->pid);

        if (process && news->kind == NEWS_BORN && news->pid == news->tid && process->round > 0)
                looks_remove_process(watch, process);
        process = watched_add_process(&watch->watched, news->pid, news->parent_pid);
        struct watched_thread *thread = process ? watched_add_thread(&watch->watched, process, news->tid) : NULL;
        if (!thread)
                return;

        if (news->kind == NEWS_BORN || (news->kind == NEWS_RUNS && thread->is_new)) {
                looks_end_stall(watch, process->pid, thread, STALL_IDLE);
                *thread = (struct watched_thread){ .tid = news->tid,
                                                   .is_new = true,
                                                   .least_work_ns = is_pool ? POOL_WORK_NS : 0,
                                                   .stall.last.end_ns = news->time_ns };
                process->has_new_threads = true;
        } else if (news->kind == NEWS_RUNS) {
                thread->ran_round = watch->round;
        } else if (thread->stall.last.end_ns == 0) {
                thread->stall.last.end_ns = news->time_ns;
        }
        if (!process->is_selected)
                process->selected_round = 0;
        process->active_until_round = MAX(process->active_until_round, watch->round + 1);
        watched_requeue(&watch->watched, process, watch->round);
}

static bool starts_pool(const struct stall_watch *watch, const struct u64map *n_births, uint32_t pid)
{
        return u64map_get(n_births, pid) + u64map_get(&watch->n_births, pid) >= POOL_BIRTHS_MIN;
}

/* The first of a pool may have been born in the round before. */
static void excuse_pools(struct stall_watch *watch, const struct u64map *n_births)
{
        struct watched_process *process;

        TAILQ_FOREACH(process, &watch->watched.lists[PACE_ACTIVE], link)
                if (starts_pool(watch, n_births, process->pid) || starts_pool(watch, n_births, process->parent_pid))
                        ARRAY_FOREACH(thread, &process->threads)
                                if (thread->stall.state == STALL_WORKED && thread->least_work_ns == 0 &&
                                    thread->run_ns < POOL_WORK_NS)
                                        looks_end_stall(watch, process->pid, thread, STALL_IDLE);
}

static void take_all_news(struct stall_watch *watch)
{
        struct u64map n_births = { 0 };
        uint32_t own_pid = (uint32_t)getpid();

        ARRAY_FOREACH(news, &watch->exchange.news)
                if (news->kind == NEWS_BORN)
                        (void)u64map_put(&n_births, news->parent_pid, u64map_get(&n_births, news->parent_pid) + 1);
        if (watch->n_births.count > 0 && n_births.count > 0)
                excuse_pools(watch, &n_births);
        /* Our own threads and helpers would cost looks in each round. */
        ARRAY_FOREACH(news, &watch->exchange.news)
                if (news->pid != own_pid && news->parent_pid != own_pid)
                        take_news(watch, news, starts_pool(watch, &n_births, news->parent_pid));

        array_done(&watch->exchange.news);
        u64map_done(&watch->n_births);
        watch->n_births = n_births;
        looks_charge(watch, FOR_NEWCOMERS);
}

static void look_at_list(struct stall_watch *watch, enum pace pace, enum purpose purpose)
{
        struct watched_process *process = TAILQ_FIRST(&watch->watched.lists[pace]), *next;

        for (; process && process->round != watch->round; process = next) {
                next = TAILQ_NEXT(process, link);
                if (watch->credit_ns[purpose] > 0 || process->round == 0 ||
                    (pace == PACE_ACTIVE && watch->credit_ns[FOR_STALLS] > STALLS_CREDIT_MAX_NS / 2))
                        looks_take_turn(watch, process, purpose);
                else if (pace != PACE_ACTIVE)
                        break;
        }
        looks_charge(watch, purpose);
}

struct old_stall {
        uint64_t worth;
        uint32_t pid;
        struct watched_thread *thread;
};

static int compare_worth(const void *left, const void *right)
{
        const struct old_stall *a = left, *b = right;

        return (a->worth < b->worth) - (a->worth > b->worth);
}

/* Nothing tells a deadlock from a pool that has gone idle. But a pool has many threads, and they have done less. */
static void limit_old_stalls(struct stall_watch *watch)
{
        ARRAY(struct old_stall) stalls = { 0 };

        U64MAP_FOREACH(slot, &watch->watched.by_pid) {
                struct watched_process *process = u64map_pointer(slot->value);
                size_t first = stalls.count;

                if (!process->has_waiting_threads)
                        continue;
                ARRAY_FOREACH(thread, &process->threads)
                        if (thread->stall.state == STALL_DROPPED)
                                watch->scope->missed_ns = clock_now_ns();
                        else if (thread->stall.state == STALL_ON && stall_is_old(&thread->stall))
                                (void)array_append(&stalls,
                                                   (struct old_stall){ thread->run_ns, process->pid, thread });
                for (size_t i = first; i < stalls.count; i++)
                        stalls.items[i].worth /= stalls.count - first;
        }

        array_sort(&stalls, compare_worth);
        for (size_t i = OLD_STALLS_MAX; i < stalls.count; i++)
                looks_end_stall(watch, stalls.items[i].pid, stalls.items[i].thread, STALL_DROPPED);
        array_done(&stalls);
}

/* That an old stall goes on can wait for the next tick. */
static bool has_urgent_findings(const struct stall_round *round)
{
        ARRAY_FOREACH(finding, &round->findings)
                if (finding->is_over || finding->needs_new_stack || finding->blocked_ns < YOUNG_STALL_NS)
                        return true;
        return false;
}

static void run(struct job *job)
{
        struct stall_watch *watch = JOB_OWNER(job, struct stall_watch, job);
        struct merge_queue *queue = watch->scope->queue;

        watch->round++;
        grant_credit(watch);
        take_all_news(watch);
        look_at_list(watch, PACE_ACTIVE, FOR_WORKING);
        look_at_list(watch, PACE_IDLE, FOR_IDLE);
        /* Crowds get half of what is left. */
        watch->credit_ns[FOR_CROWDS] += MAX(watch->credit_ns[FOR_IDLE], 0) / 2;
        look_at_list(watch, PACE_CROWD, FOR_CROWDS);
        look_at_list(watch, PACE_OUTSIDE, FOR_OUTSIDERS);
        if (watch->round % CENSUS_ROUNDS == 0)
                limit_old_stalls(watch);

        bool is_urgent = has_urgent_findings(&watch->exchange);
        watch->is_running = false;
        if (is_urgent)
                merge_queue_wake(queue);
        stall_watch_unref(watch);
}

struct stall_watch *stall_watch_new(void)
{
        struct stall_watch *watch = malloc(sizeof(*watch));
        if (!watch)
                return NULL;

        *watch = (struct stall_watch){
                .job = { .run = run, .key = (uintptr_t)watch, .priority = JOB_URGENT, .timeout_ns = NS_PER_S },
                .references = 1,
        };
        watched_init(&watch->watched);
        return watch;
}

void stall_watch_unref(struct stall_watch *watch)
{
        if (!watch || --watch->references > 0)
                return;
        watched_done(&watch->watched);
        u64map_done(&watch->n_births);
        array_done(&watch->exchange.news);
        array_done(&watch->exchange.findings);
        sleeper_scope_unref(watch->scope);
        free(watch);
}

struct stall_round *stall_watch_round(struct stall_watch *watch)
{
        return watch->is_running ? NULL : &watch->exchange;
}

void stall_watch_start(struct stall_watch *watch, struct sleeper_scope *scope)
{
        if (scope != watch->scope) {
                sleeper_scope_unref(watch->scope);
                watch->scope = sleeper_scope_ref(scope);
                watch->scope_round = watch->round + 1;
        }
        watch->references++;
        watch->is_running = true;
        pool_submit(scope->pool, &watch->job, 0, TIME_NEVER);
}
