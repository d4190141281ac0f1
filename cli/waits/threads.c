/* Whether a wait is in the middle of work, by what else its thread and that thread's siblings do. */
#include "waits/sites.h"

/* Comparing a wait with the rest of its thread is costly, so only the longest get that. */
#define COMPARED_WAITS_MAX 8U
/* What is so much shorter than a wait, such as a part of the program's start, says nothing of that wait. */
#define MINOR_DIVISOR 20U

/* All that one thread was blocked at one stack. */
struct thread_wait {
        struct site_place place;
        uint32_t task, stack;
        uint64_t ns, first_bucket_ns;
        bool is_in_work;
};

struct survey {
        struct sites *sites;
        const struct profile *profile;
        ARRAY(struct thread_wait) waits; /* by task, and the longest first */
        struct u64map loop_ns;           /* by a pool, and a path to a function that waits itself */
};

static void survey_done(struct survey *survey)
{
        array_done(&survey->waits);
        u64map_done(&survey->loop_ns);
}

static struct site *site_of(const struct survey *survey, const struct thread_wait *wait)
{
        return &survey->sites->all.items[wait->place.site];
}

/* Level 0 is the outermost. */
static uint32_t function_at(const struct profile *profile, uint32_t stack, uint32_t level)
{
        return stack_function(profile, stack, profile->stacks.items[stack].depth - 1 - level);
}

static uint32_t count_shared(const struct profile *profile, const struct thread_wait *wait, uint32_t stack)
{
        uint32_t limit = MIN(wait->place.depth + 1,
                             MIN(profile->stacks.items[wait->stack].depth, profile->stacks.items[stack].depth));
        uint32_t level = 0;

        while (level < limit && function_at(profile, wait->stack, level) == function_at(profile, stack, level))
                level++;
        return level;
}

/* The threads of a process whose names differ only in a number at their end. */
static uint64_t hash_pool(const struct profile_task *task)
{
        size_t length = strlen(task->thread);

        while (length > 0 && strchr("0123456789", task->thread[length - 1]))
                length--;
        return hash_bytes(task->origin << 32 | task->pid, task->thread, length);
}

static uint64_t hash_level(const struct survey *survey, uint64_t hash, const struct thread_wait *wait,
                           uint32_t level)
{
        uint32_t function = function_at(survey->profile, wait->stack, level);

        return hash_bytes(hash, &function, sizeof(function));
}

static int note_loop(struct survey *survey, const struct thread_wait *wait)
{
        uint64_t hash = hash_pool(&survey->profile->tasks.items[wait->task]);

        if (site_of(survey, wait)->holdup == HOLDUP_YES || wait->ns == 0)
                return 0;
        for (uint32_t level = 0; level < wait->place.depth; level++)
                hash = hash_level(survey, hash, wait, level);
        return u64map_put(&survey->loop_ns, hash, saturating_add(u64map_get(&survey->loop_ns, hash), wait->ns));
}

/* The first sign: a thread of its pool waits in one of its callers, which is then where work is waited for. This
 * needs no thread to have run. */
static bool is_below_a_loop(const struct survey *survey, const struct thread_wait *wait)
{
        uint64_t hash = hash_pool(&survey->profile->tasks.items[wait->task]);

        for (uint32_t level = 0; level + 1 < wait->place.depth; level++) {
                hash = hash_level(survey, hash, wait, level);
                if (u64map_get(&survey->loop_ns, hash) > wait->ns / MINOR_DIVISOR)
                        return true;
        }
        return false;
}

struct thread {
        const struct profile_entry *entries, *end;
        uint64_t last_bucket_ns;
};

/* The second sign: its thread's main loop has other branches, and the one with the wait uses most of the CPU. The
 * loop is the function that the thread never leaves. Start and exit would hide that, so the time up to the first
 * such wait and the thread's last bucket do not count. A stack that lacks its start tells nothing. */
static bool is_in_busy_branch(const struct survey *survey, const struct thread *thread,
                              const struct thread_wait *wait)
{
        uint32_t loop_depth = wait->place.depth;
        uint64_t branch_ns = 0, rest_ns = 0;

        for (const struct profile_entry *entry = thread->entries; entry < thread->end; entry++)
                if (entry->wall_ns > wait->first_bucket_ns && entry->wall_ns < thread->last_bucket_ns)
                        loop_depth =
                                MIN(loop_depth, count_shared(survey->profile, wait, entry->stack) ?: loop_depth);

        for (const struct profile_entry *entry = thread->entries; entry < thread->end; entry++) {
                uint32_t n_shared = count_shared(survey->profile, wait, entry->stack);

                /* What the call itself takes is no work. */
                if (entry->state == STATE_RUNNING && n_shared >= loop_depth && n_shared <= wait->place.depth)
                        *(n_shared > loop_depth ? &branch_ns : &rest_ns) += entry->period;
        }
        return branch_ns > rest_ns;
}

/* A parent does nothing once it waits for a long-lived child, and a timer's loop does next to nothing. */
static bool interrupts_work(const struct thread *thread, const struct thread_wait *wait, enum cause cause)
{
        uint64_t running_ns = 0;
        bool goes_on = false;

        for (const struct profile_entry *entry = thread->entries; entry < thread->end; entry++)
                if (entry->wall_ns > wait->first_bucket_ns && entry->stack != wait->stack) {
                        goes_on = true;
                        running_ns += entry->state == STATE_RUNNING ? entry->period : 0;
                }
        return cause == CAUSE_CHILD ? goes_on : cause == CAUSE_TIMER && running_ns > wait->ns / MINOR_DIVISOR;
}

/* All unknown code of a binary is one function, so such stacks cannot be compared. */
static bool has_distinct_frames(const struct survey *survey, const struct thread_wait *wait)
{
        return *survey->sites->functions.items[site_of(survey, wait)->first_function] != '[';
}

/* A Python process's first sleeps lack its frames. Such a wait may be the very one at which the thread idles. */
static bool lacks_language_frames(const struct survey *survey, const struct site *site)
{
        return streq(survey->sites->functions.items[site->first_function], runtime_names[RUNTIME_PYTHON].symbol);
}

static void examine_thread(const struct survey *survey, const struct thread *thread, struct thread_wait *waits,
                           size_t n_waits)
{
        uint64_t in_work_ns = 0;
        size_t n_compared = 0;
        bool idles = false;

        for (size_t i = 0; i < n_waits; i++)
                idles |= site_of(survey, &waits[i])->holdup == HOLDUP_NO;

        for (struct thread_wait *wait = waits; wait < waits + n_waits; wait++) {
                struct site *site = site_of(survey, wait);

                if (!site_is_in_doubt(site) || lacks_language_frames(survey, site))
                        continue;

                /* The third sign: the thread is known to wait for work elsewhere. A shell does so too, and then
                 * waits for a child for as long as that lives. */
                bool is_compared = n_compared++ < COMPARED_WAITS_MAX;
                wait->is_in_work = (idles && site->cause != CAUSE_CHILD) ||
                                   (has_distinct_frames(survey, wait) &&
                                    (is_below_a_loop(survey, wait) ||
                                     (is_compared && is_in_busy_branch(survey, thread, wait))));
                if (is_compared && interrupts_work(thread, wait, site->cause))
                        site->interrupting_ns += wait->ns;
                in_work_ns += wait->is_in_work ? wait->ns : 0;
        }

        /* A thread that has some waits in its work has the others between its work. */
        for (const struct thread_wait *wait = waits; wait < waits + n_waits; wait++)
                if (wait->is_in_work)
                        site_of(survey, wait)->in_work_ns += wait->ns;
                else if (in_work_ns > wait->ns / MINOR_DIVISOR)
                        site_of(survey, wait)->in_loop_ns += wait->ns;
}

static int compare_waits(const void *left, const void *right)
{
        const struct thread_wait *a = left, *b = right;

        return (a->task > b->task) - (a->task < b->task) ?: (a->ns < b->ns) - (a->ns > b->ns) ?: (a->stack > b->stack) - (a->stack < b->stack);
}

static int list_waits(struct survey *survey, enum side side)
{
        struct thread_wait *wait = NULL;

        ARRAY_FOREACH(entry, &survey->profile->entries) {
                if (entry->state != STATE_BLOCKED)
                        continue;
                if (!wait || wait->task != entry->task || wait->stack != entry->stack) {
                        if (!(wait = array_push(&survey->waits)))
                                return -ENOMEM;
                        *wait = (struct thread_wait){ .task = entry->task,
                                                      .stack = entry->stack,
                                                      .first_bucket_ns = entry->wall_ns };
                        if (sites_find(survey->sites, side, entry, &wait->place) < 0)
                                return -ENOMEM;
                        site_of(survey, wait)->n_threads += side == SIDE_PROFILE;
                }

                struct site *site = site_of(survey, wait);
                wait->ns = saturating_add(wait->ns, entry->period);
                site->ns[side] = saturating_add(site->ns[side], entry->period);
                site->n_samples[side] += entry->samples;
                span_add_entry(&site->when[side], survey->profile, entry);
        }
        array_sort(&survey->waits, compare_waits);
        return 0;
}

/* Stalls are found only in threads that have run, so only such a thread shows that a wait was not there. */
static uint64_t hash_watched(const struct profile *baseline, const struct profile_task *task)
{
        return baseline->sleeps == SLEEPS_ALL ? hash_text(0, task->process) : hash_thread(task);
}

static int mark_watched(struct sites *sites)
{
        const struct profile *baseline = sites->sides[SIDE_BASELINE].profile,
                             *profile = sites->sides[SIDE_PROFILE].profile;
        _cleanup_(u64map_done) struct u64map watched = { 0 };
        struct site_place place;

        ARRAY_FOREACH(task, &baseline->tasks)
                if (u64map_put(&watched, hash_watched(baseline, task), true) < 0)
                        return -ENOMEM;
        ARRAY_FOREACH(entry, &profile->entries) {
                if (entry->state != STATE_BLOCKED ||
                    !u64map_get(&watched, hash_watched(baseline, &profile->tasks.items[entry->task])))
                        continue;
                if (sites_find(sites, SIDE_PROFILE, entry, &place) < 0)
                        return -ENOMEM;
                sites->all.items[place.site].was_watched = true;
        }
        return 0;
}

int threads_examine(struct sites *sites, enum side side)
{
        _cleanup_(survey_done) struct survey survey = { .sites = sites, .profile = sites->sides[side].profile };
        const struct profile *profile = survey.profile;

        int r = list_waits(&survey, side);
        ARRAY_FOREACH(wait, &survey.waits)
                r = r ?: note_loop(&survey, wait);
        if (r < 0)
                return r;

        for (size_t entry = 0, wait = 0; wait < survey.waits.count;) {
                uint32_t task = profile->entries.items[entry].task;
                struct thread thread = { .entries = &profile->entries.items[entry] };
                size_t first_wait = wait;

                for (; entry < profile->entries.count && profile->entries.items[entry].task == task; entry++)
                        thread.last_bucket_ns = MAX(thread.last_bucket_ns, profile->entries.items[entry].wall_ns);
                while (wait < survey.waits.count && survey.waits.items[wait].task == task)
                        wait++;
                thread.end = profile->entries.items + entry;
                examine_thread(&survey, &thread, survey.waits.items + first_wait, wait - first_wait);
        }
        return side == SIDE_BASELINE ? mark_watched(sites) : 0;
}
