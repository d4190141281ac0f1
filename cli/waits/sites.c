#include "waits/sites.h"

#include <perfrec/symbol-name.h>

/* So near the start of its thread, a wait is that of a main loop. */
#define LOOP_FRAMES_MAX 2U
#define NEW_GROWTH_MIN 20
/* How far above a sync the function may be that holds a lock meanwhile. */
#define HOLDER_FRAMES_MAX 6U
/* A holder also runs, and waits for its client or a CPU. Its syncs explain a queue if they take this part of its
 * time. */
#define HOLDER_SYNC_DIVISOR 4U
/* In a queue, a thread waits for about one sync of each other thread. Some wait for so many times as long. */
#define QUEUE_UNFAIRNESS 10
/* In a short bucket, a long sleep has at most the end of one of its parts, and its own. */
#define PIECE_SAMPLES_MAX 2U

static int load_stack(struct sites *sites, struct site_side *side, uint32_t stack)
{
        const struct profile *profile = side->profile;

        sites->stack.count = 0;
        for (uint32_t depth = 0; depth < profile->stacks.items[stack].depth; depth++) {
                uint32_t index = stack_function(profile, stack, depth);
                const struct profile_function *function = &profile->functions.items[index];
                const struct profile_binary *binary = &profile->binaries.items[function->binary];
                bool is_user = binary->kind == BINARY_FILE || binary->kind == BINARY_ANONYMOUS;

                if (!side->frames[index].name)
                        side->frames[index] = wait_frame_make(function->name, is_user ? binary->name : NULL);
                if (array_append(&sites->stack, side->frames[index]) < 0)
                        return -ENOMEM;
        }
        return 0;
}

/* Lists the frames that tell an operator most: the application's with names, else without, else the runtime's. */
static int list_functions(struct sites *sites, const struct wait *wait, size_t limit, struct site *site)
{
        const struct wait_frame *frames = sites->stack.items;
        enum frame_role lowest = ROLE_RUNTIME;

        for (size_t i = wait->n_inner; i < sites->stack.count; i++)
                if (frames[i].role >= ROLE_NAMELESS) {
                        site->n_own_frames++;
                        lowest = MAX(lowest, MIN(frames[i].role, ROLE_APPLICATION));
                }
        site->lacks_names = lowest == ROLE_NAMELESS || !wait->call || symbol_name_is_bounds(wait->call);
        for (size_t i = wait->n_to_call; i < sites->stack.count && site->n_functions < limit; i++) {
                if (frames[i].role < lowest)
                        continue;
                if (array_append(&sites->functions, frames[i].name) < 0)
                        return -ENOMEM;
                buffer_append_string(&sites->key, frames[i].name);
                site->n_functions++;
        }
        return 0;
}

static int add_site(struct sites *sites, const char *process, bool is_preempted, struct site_place *ret)
{
        const struct wait wait = is_preempted ? (struct wait){ .cause = CAUSE_OTHER_TASKS, .holdup = HOLDUP_YES }
                                              : wait_of_frames(sites->stack.items, sites->stack.count);
        struct site site = { .process = process,
                             .call = wait.call,
                             .cause = wait.cause,
                             .holdup = wait.holdup,
                             .is_sync = wait.is_sync,
                             .is_row_lock = wait.is_row_lock,
                             .first_function = (uint32_t)sites->functions.count,
                             .holder = SITE_NONE };

        buffer_clear(&sites->key);
        buffer_append_u32(&sites->key, wait.cause);
        buffer_append_u32(&sites->key, wait.holdup);
        buffer_append_string(&sites->key, process);
        buffer_append_string(&sites->key, wait.call ?: "");
        ret->depth = (uint32_t)(sites->stack.count - wait.n_inner);

        int r = list_functions(sites, &wait, is_preempted ? 1 : SIZE_MAX, &site)
                        ?: buffer_status(&sites->key)
                        ?: interner_add(&sites->keys, sites->key.data, sites->key.size, &ret->site);
        if (r > 0)
                return array_append(&sites->all, site);
        sites->functions.count = site.first_function;
        return r;
}

int sites_find(struct sites *sites, enum side which, const struct profile_entry *entry, struct site_place *ret)
{
        struct site_side *side = &sites->sides[which];
        const char *process = side->profile->tasks.items[entry->task].process;
        const uint64_t key[] = { (uintptr_t)process, (uint64_t)entry->state << 32 | entry->stack };
        uint32_t number;

        int r = interner_add(&side->keys, key, sizeof(key), &number);
        if (r == 0)
                *ret = side->places.items[number];
        if (r <= 0)
                return r;
        return load_stack(sites, side, entry->stack) ?: add_site(sites, process, entry->state == STATE_PREEMPTED, ret) ?: array_append(&side->places, *ret);
}

static int compare_entries(const void *left, const void *right)
{
        const struct profile_entry *a = left, *b = right;
        const uint64_t keys[][2] = {
                { a->task, b->task }, { a->state, b->state }, { a->stack, b->stack }, { a->wall_ns, b->wall_ns }
        };

        for (size_t i = 0; i < ELEMENTSOF(keys); i++)
                if (keys[i][0] != keys[i][1])
                        return keys[i][0] < keys[i][1] ? -1 : 1;
        return 0;
}

int sites_add(struct sites *sites, enum side side, struct profile *profile)
{
        sites->sides[side].profile = profile;
        sites->sides[side].frames = calloc(profile->functions.count + 1, sizeof(struct wait_frame));
        if (!sites->sides[side].frames)
                return -ENOMEM;

        array_sort(&profile->entries, compare_entries);
        return threads_examine(sites, side);
}

static bool needs_baseline(const struct site *site)
{
        return site_is_in_doubt(site) && site->in_work_ns <= site->in_loop_ns;
}

bool sites_have_doubts(const struct sites *sites)
{
        ARRAY_FOREACH(site, &sites->all)
                if (needs_baseline(site))
                        return true;
        return false;
}

/* Without a baseline, a long window shows by itself what is usual. */
static bool is_steady(const struct site *site, const struct profile *profile)
{
        return profile->coverage.recorded_ns >= USUAL_NS &&
               site->ns[SIDE_PROFILE] >= profile->coverage.recorded_ns / 2 &&
               span_fills_window(site->when[SIDE_PROFILE], profile);
}

/* The scale turns the baseline's times into those of as long a window, and is 0 without a baseline. An incident may
 * be older than the window, so the baseline has its say only after the stack and the threads. */
static enum reason judge(const struct site *site, const struct profile *profile, double baseline_scale)
{
        bool is_deep = site->n_own_frames > LOOP_FRAMES_MAX;
        double now_ns = (double)site->ns[SIDE_PROFILE],
               before_ns = (double)site->ns[SIDE_BASELINE] * baseline_scale;
        bool is_usual = baseline_scale > 0 ? before_ns >= now_ns / 2 : is_steady(site, profile);
        /* An idle thread has stalls only since it last worked, so a wait that merely grew may be as it always was.
         */
        bool is_new = baseline_scale > 0 && site->was_watched && before_ns <= now_ns / NEW_GROWTH_MIN;

        if (site->holdup == HOLDUP_YES)
                return REASON_NONE;
        if (site->holdup == HOLDUP_NO)
                return REASON_IDLE;
        if (site->n_own_frames == 0)
                return site->n_functions > 0 ? REASON_RUNTIME : REASON_NO_STACK;
        if (site->in_work_ns > site->in_loop_ns)
                return REASON_NONE;
        if (site->in_loop_ns > 0)
                return REASON_MAIN_LOOP;
        if (is_usual && site->ns[SIDE_PROFILE] > 0)
                return REASON_AS_BEFORE;
        if (is_new && is_deep)
                return REASON_NONE;
        if (site->interrupting_ns > saturating_add(site->ns[SIDE_PROFILE], site->ns[SIDE_BASELINE]) / 3)
                return REASON_NONE;
        return site->holdup == HOLDUP_LIKELY && site->n_own_frames > 1 ? REASON_NONE : REASON_NO_SIGN_OF_WORK;
}

static uint64_t total_ns(const struct site *site)
{
        return site->ns[SIDE_PROFILE] ?: site->ns[SIDE_BASELINE];
}

/* The syncs of the processes of one name: those below one function, or all. */
struct syncs {
        struct u64map ns, longest; /* the second has a site's number plus one */
};

static void syncs_done(struct syncs *syncs)
{
        u64map_done(&syncs->ns);
        u64map_done(&syncs->longest);
}

static uint64_t hash_process(const struct site *site)
{
        return hash_text(0, site->process);
}

static uint64_t hash_caller(const struct sites *sites, const struct site *site, uint32_t index)
{
        return hash_text(hash_process(site), sites->functions.items[site->first_function + index]);
}

static int syncs_add(struct syncs *syncs, uint64_t key, const struct site *all, const struct site *site)
{
        uint64_t longest = u64map_get(&syncs->longest, key);

        if (longest == 0 || total_ns(site) > total_ns(&all[longest - 1]))
                longest = (uint64_t)(site - all) + 1;
        return u64map_put(&syncs->longest, key, longest)
                       ?: u64map_put(&syncs->ns, key, saturating_add(u64map_get(&syncs->ns, key), total_ns(site)));
}

/* If the holders of a lock sync a file, for long enough to explain the queue, then the disk is what the queue waits
 * for. They are taken to be in the function that takes the lock or, for a row's lock, in any commit. */
static int find_holders(struct sites *sites)
{
        _cleanup_(syncs_done) struct syncs syncs = { 0 };
        int r = 0;

        ARRAY_FOREACH(site, &sites->all) {
                if (site->cause != CAUSE_DISK || !site->is_sync || total_ns(site) == 0)
                        continue;
                r = r ?: syncs_add(&syncs, hash_process(site), sites->all.items, site);
                for (uint32_t i = 0; i < MIN(site->n_functions, HOLDER_FRAMES_MAX); i++)
                        r = r ?: syncs_add(&syncs, hash_caller(sites, site, i), sites->all.items, site);
        }
        if (r < 0)
                return r;

        ARRAY_FOREACH(site, &sites->all) {
                if (site->cause != CAUSE_LOCK || site->holdup != HOLDUP_YES || site->n_functions == 0)
                        continue;

                uint64_t key = site->is_row_lock ? hash_process(site) : hash_caller(sites, site, 0);
                uint64_t sync_ns = u64map_get(&syncs.ns, key);
                if (sync_ns > 0 && sync_ns >= total_ns(site) / MAX(site->n_threads, 1U) / HOLDER_SYNC_DIVISOR)
                        site->holder = (uint32_t)(u64map_get(&syncs.longest, key) - 1);
        }
        return 0;
}

/* Whether an entry and the next may be pieces of one sleep. */
static bool may_go_on(const struct profile *profile, const struct profile_entry *entry)
{
        const struct profile_entry *next = entry + 1;

        return next < profile->entries.items + profile->entries.count && next->task == entry->task &&
               next->state == entry->state && next->stack == entry->stack &&
               next->wall_ns - entry->wall_ns <= profile->bucket_ns &&
               MAX(entry->samples, next->samples) <= PIECE_SAMPLES_MAX;
}

/* How long the entry's sleeps were. A sleep is spread over the buckets, so an entry may have only a piece. */
static double mean_sleep_ns(const struct profile *profile, const struct profile_entry *entry)
{
        while (entry > profile->entries.items && may_go_on(profile, entry - 1))
                entry--;

        uint64_t sum_ns = entry->period, n_samples = entry->samples;
        while (may_go_on(profile, entry++)) {
                sum_ns = saturating_add(sum_ns, entry->period);
                n_samples += entry->samples;
        }
        return (double)sum_ns / (double)MAX(n_samples, 1U);
}

/* One long wait beside many short syncs has another holder, such as a transaction that was left open. */
const struct site *sites_blame(const struct sites *sites, enum side side, const struct site *own,
                               const struct profile_entry *entry)
{
        if (own->holder == SITE_NONE)
                return own;

        const struct site *holder = &sites->all.items[own->holder];
        double sync_ns = (double)holder->ns[side] / (double)MAX(holder->n_samples[side], 1U),
               wait_ns = mean_sleep_ns(sites->sides[side].profile, entry);
        bool is_meanwhile =
                entry->wall_ns >= holder->when[side].since_ns && entry->wall_ns < holder->when[side].until_ns;

        return is_meanwhile && wait_ns <= sync_ns * MAX(own->n_threads, 1U) * QUEUE_UNFAIRNESS ? holder : own;
}

int sites_judge(struct sites *sites)
{
        const struct profile *profile = sites->sides[SIDE_PROFILE].profile,
                             *baseline = sites->sides[SIDE_BASELINE].profile;
        bool is_comparable = baseline && baseline->sleeps == profile->sleeps && baseline->coverage.recorded_ns > 0;
        double scale =
                is_comparable ? (double)profile->coverage.recorded_ns / (double)baseline->coverage.recorded_ns : 0;

        ARRAY_FOREACH(site, &sites->all) {
                site->reason = judge(site, profile, scale);
                site->is_guess = !is_comparable && site->reason == REASON_NONE && needs_baseline(site);
        }
        return find_holders(sites);
}

void sites_done(struct sites *sites)
{
        for (enum side side = 0; side < SIDE_COUNT; side++) {
                free(sites->sides[side].frames);
                interner_done(&sites->sides[side].keys);
                array_done(&sites->sides[side].places);
        }
        array_done(&sites->all);
        array_done(&sites->functions);
        array_done(&sites->stack);
        interner_done(&sites->keys);
        buffer_done(&sites->key);
}
