#include "waits/sites.h"

/* So near the start of its thread, a wait is that of a main loop. */
#define LOOP_FRAMES_MAX 2U
/* How far above a sync the function may be that holds a lock meanwhile. */
#define HOLDER_FRAMES_MAX 6U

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

bool sites_have_doubts(const struct sites *sites)
{
        ARRAY_FOREACH(site, &sites->all)
                if (site_is_in_doubt(site) && site->in_work_ns <= site->in_loop_ns)
                        return true;
        return false;
}

/* The scale turns the baseline's times into those of as long a window, and is 0 without a baseline. An incident may
 * be older than the window, so the baseline has its say only after the stack and the threads. */
static enum reason judge(const struct site *site, double baseline_scale)
{
        bool is_deep = site->n_own_frames > LOOP_FRAMES_MAX;
        bool is_usual = 2 * (double)site->ns[SIDE_BASELINE] * baseline_scale >= (double)site->ns[SIDE_PROFILE];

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
        if (baseline_scale > 0 && site->was_watched && is_deep)
                return REASON_NONE;
        if (site->interrupting_ns > saturating_add(site->ns[SIDE_PROFILE], site->ns[SIDE_BASELINE]) / 3)
                return REASON_NONE;
        return site->holdup == HOLDUP_LIKELY && site->n_own_frames > 1 ? REASON_NONE : REASON_NO_SIGN_OF_WORK;
}

static uint64_t hash_caller(const struct sites *sites, const struct site *site, uint32_t index)
{
        return hash_text(hash_text(0, site->process), sites->functions.items[site->first_function + index]);
}

static uint64_t total_ns(const struct site *site)
{
        return site->ns[SIDE_PROFILE] ?: site->ns[SIDE_BASELINE];
}

/* If the function that takes a lock also syncs a file, for long enough to explain the queue, then the disk is
 * what the queue waits for. A database's commits do so. */
static int find_holders(struct sites *sites)
{
        _cleanup_(u64map_done) struct u64map by_caller = { 0 }; /* the number plus one of its longest sync */
        _cleanup_(u64map_done) struct u64map disk_ns = { 0 };
        struct site *all = sites->all.items;

        ARRAY_FOREACH(site, &sites->all) {
                bool counts = site->cause == CAUSE_DISK && site->is_sync && total_ns(site) > 0;

                for (uint32_t i = 0; counts && i < MIN(site->n_functions, HOLDER_FRAMES_MAX); i++) {
                        uint64_t key = hash_caller(sites, site, i), longest = u64map_get(&by_caller, key);

                        if (longest == 0 || total_ns(site) > total_ns(&all[longest - 1]))
                                longest = (uint64_t)(site - all) + 1;
                        if (u64map_put(&by_caller, key, longest) < 0 ||
                            u64map_put(&disk_ns, key, saturating_add(u64map_get(&disk_ns, key), total_ns(site))) <
                                    0)
                                return -ENOMEM;
                }
        }
        ARRAY_FOREACH(site, &sites->all) {
                if (site->cause != CAUSE_LOCK || site->holdup != HOLDUP_YES || site->n_functions == 0)
                        continue;

                /* The holder also runs, and waits for a CPU. */
                uint64_t key = hash_caller(sites, site, 0), held_ns = u64map_get(&disk_ns, key);
                if (held_ns > 0 && held_ns >= total_ns(site) / MAX(site->n_threads, 1U) / 4)
                        site->holder = (uint32_t)(u64map_get(&by_caller, key) - 1);
        }
        return 0;
}

int sites_judge(struct sites *sites)
{
        const struct profile *profile = sites->sides[SIDE_PROFILE].profile,
                             *baseline = sites->sides[SIDE_BASELINE].profile;
        bool is_comparable = baseline && baseline->sleeps == profile->sleeps && baseline->coverage.recorded_ns > 0;
        double scale =
                is_comparable ? (double)profile->coverage.recorded_ns / (double)baseline->coverage.recorded_ns : 0;

        ARRAY_FOREACH(site, &sites->all)
                site->reason = judge(site, scale);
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
