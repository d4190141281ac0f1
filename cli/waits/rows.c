/* Time by cause, by who waited, and by where. */
#include "waits/waits.h"

#include <math.h>
#include <perfrec/workload.h>

/* Stacks that begin with so many equal functions share a row. */
#define ROW_FUNCTIONS 4U
/* A client waits for as long as its server does, and a parent as its child. The one that says why goes first. */
#define RELAYED_WEIGHT 0.9

const struct wording cause_wordings[CAUSE_COUNT] = {
        [CAUSE_OTHER] = { "other", "other" },
        [CAUSE_LOCK] = { "lock", "lock" },
        [CAUSE_DISK] = { "disk", "disk" },
        [CAUSE_NETWORK] = { "network", "network" },
        [CAUSE_PAGE_FAULT] = { "page-fault", "page fault" },
        [CAUSE_CHILD] = { "child", "child" },
        [CAUSE_TIMER] = { "timer", "timer" },
        [CAUSE_CPU_QUOTA] = { "cpu-quota", "CPU quota" },
        [CAUSE_OTHER_TASKS] = { "other-tasks", "other tasks on the CPU" },
};

const struct wording reason_wordings[REASON_COUNT] = {
        [REASON_NO_STACK] = { "no-stack", "no stack" },
        [REASON_NO_SIGN_OF_WORK] = { "no-sign-of-work", "no sign of work" },
        [REASON_AS_BEFORE] = { "as-before", "as before" },
        [REASON_MAIN_LOOP] = { "main-loop", "in its main loop" },
        [REASON_IDLE] = { "idle", "idle" },
        [REASON_RUNTIME] = { "runtime", "the runtime's own" },
        [REASON_SLIGHT] = { "slight", "slight" },
};

struct wording sleeps_wording(enum profile_sleeps sleeps)
{
        if (sleeps & SLEEPS_ALL)
                return sleeps == SLEEPS_ALL ? (struct wording){ "sleeps", "from every sleep" }
                                            : (struct wording){ "both", "from every sleep in only some files" };
        return sleeps & SLEEPS_STALLS ? (struct wording){ "stalls", "from stalls only" }
                                      : (struct wording){ "nothing", "from no sleeps or stalls" };
}

struct builder {
        struct waits *waits;
        struct interner keys;
        struct buffer key;
        struct interner threads; /* of each row */
};

static void builder_done(struct builder *builder)
{
        interner_done(&builder->keys);
        buffer_done(&builder->key);
        interner_done(&builder->threads);
}

static void append_waiter(struct buffer *key, const struct wait_row *row)
{
        buffer_append_string(key, row->host);
        buffer_append_string(key, row->process ?: "");
        buffer_append_string(key, row->process ? workload_from_cgroup(row->cgroup).unit : row->cgroup);
}

static void append_place(struct buffer *key, const struct wait_row *row)
{
        buffer_append_u32(key, row->reason);
        buffer_append_string(key, row->call ?: "");
        for (uint32_t i = 0; i < MIN(row->n_functions, ROW_FUNCTIONS); i++)
                buffer_append_string(key, row->functions[i]);
}

/* Fills the model's path, and makes the rows that are new. */
static int find_rows(struct builder *builder, struct wait_row *model)
{
        struct buffer *key = &builder->key;

        for (enum row_level level = 0; level < (model->process || model->is_set_apart ? ROW_LEVELS : ROW_PLACE);
             level++) {
                buffer_clear(key);
                buffer_append_u32(key, level > 0 ? model->path[level - 1] : UINT32_MAX);
                if (level == ROW_SECTION || level == ROW_CAUSE)
                        buffer_append_u32(key, level == ROW_CAUSE ? model->cause : model->is_set_apart);
                else
                        (level == ROW_WAITER ? append_waiter : append_place)(key, model);

                model->level = level;
                int r = buffer_status(key)
                                ?: interner_add(&builder->keys, key->data, key->size, &model->path[level]);
                if (r < 0 || (r > 0 && array_append(&builder->waits->rows, *model) < 0))
                        return -ENOMEM;
        }
        return 0;
}

/* The entry is NULL for vital signs. Returns the number of the lowest row, or -ENOMEM. */
static int64_t add_time(struct builder *builder, enum side side, struct wait_row model,
                        const struct profile_entry *entry, uint64_t ns)
{
        const struct profile *profile = builder->waits->sites.sides[side].profile;

        if (find_rows(builder, &model) < 0)
                return -ENOMEM;

        for (enum row_level level = 0; level <= model.level; level++) {
                struct wait_row *row = &builder->waits->rows.items[model.path[level]];
                uint32_t n_shared = 0;

                if (entry && side == SIDE_PROFILE) {
                        const uint64_t thread[] = { model.path[level],
                                                    hash_thread(&profile->tasks.items[entry->task]) };
                        int r = interner_add(&builder->threads, thread, sizeof(thread), &(uint32_t){ 0 });

                        if (r < 0)
                                return r;
                        row->n_threads += (uint32_t)r;
                        span_add_entry(&row->when, profile, entry);
                }
                row->ns[side] = saturating_add(row->ns[side], ns);
                while (n_shared < MIN(row->n_functions, model.n_functions) &&
                       streq(row->functions[n_shared], model.functions[n_shared]))
                        n_shared++;
                row->n_functions = n_shared;
        }
        return model.path[model.level];
}

static int add_sleeps(struct builder *builder, enum side side, const struct profile_entry *entry)
{
        struct waits *waits = builder->waits;
        const struct profile_task *task = &waits->sites.sides[side].profile->tasks.items[entry->task];
        struct site_place place;

        if (sites_find(&waits->sites, side, entry, &place) < 0)
                return -ENOMEM;

        const struct site *own = &waits->sites.all.items[place.site];
        const struct site *site = sites_blame(&waits->sites, side, own, entry);
        struct wait_row model = { .is_set_apart = site->reason != REASON_NONE,
                                  .cause = site->cause,
                                  .host = task->host,
                                  .process = task->process,
                                  .cgroup = task->cgroup,
                                  .reason = site->reason,
                                  .call = site->call,
                                  .functions = site->n_functions > 0
                                                       ? &waits->sites.functions.items[site->first_function]
                                                       : NULL,
                                  .n_functions = site->n_functions };
        double part = entry->state == STATE_PREEMPTED ? waits->vitals[side].throttled_part[entry->task] : 0;
        uint64_t ns = entry->period, throttled_ns = part < 1 ? (uint64_t)((double)ns * part) : ns;

        int64_t number = ns > throttled_ns ? add_time(builder, side, model, entry, ns - throttled_ns) : 0;
        if (number >= 0 && site != own && side == SIDE_PROFILE && ns > 0) {
                struct wait_row *row = &waits->rows.items[number];

                if (!row->queue || own->ns[side] > row->queue->ns[side])
                        row->queue = own;
                row->queue_ns = saturating_add(row->queue_ns, ns);
        }
        model.cause = CAUSE_CPU_QUOTA;
        if (number >= 0 && throttled_ns > 0)
                number = add_time(builder, side, model, entry, throttled_ns);
        return number < 0 ? -ENOMEM : 0;
}

static int add_vitals(struct builder *builder, enum side side, const struct cgroup_vitals *vitals)
{
        uint64_t slight_ns = MIN(vitals->slight_ns, vitals->cpu_pressure_ns);
        const struct {
                enum cause cause;
                enum reason reason;
                uint64_t ns;
        } parts[] = {
                { CAUSE_CPU_QUOTA, REASON_NONE, vitals->throttled_ns },
                { CAUSE_OTHER_TASKS, REASON_NONE, vitals->cpu_pressure_ns - slight_ns },
                { CAUSE_OTHER_TASKS, REASON_SLIGHT, slight_ns },
        };

        for (size_t i = 0; i < ELEMENTSOF(parts); i++) {
                const struct wait_row model = { .is_set_apart = parts[i].reason != REASON_NONE,
                                                .cause = parts[i].cause,
                                                .host = vitals->host,
                                                .cgroup = vitals->cgroup,
                                                .reason = parts[i].reason };

                if (parts[i].ns > 0 && add_time(builder, side, model, NULL, parts[i].ns) < 0)
                        return -ENOMEM;
        }
        return 0;
}

static int add_side(struct builder *builder, enum side side)
{
        const struct profile *profile = builder->waits->sites.sides[side].profile;
        int r = 0;

        ARRAY_FOREACH(entry, &profile->entries)
                if (r >= 0 && entry->state != STATE_RUNNING)
                        r = add_sleeps(builder, side, entry);
        ARRAY_FOREACH(vitals, &builder->waits->vitals[side].cgroups)
                if (r >= 0 && !vitals->has_sleeps)
                        r = add_vitals(builder, side, vitals);
        return r;
}

/* Rows borrow from the sites' functions, so all sites must be there before the first. */
static int find_all_sites(struct sites *sites, enum side side)
{
        ARRAY_FOREACH(entry, &sites->sides[side].profile->entries)
                if (entry->state == STATE_PREEMPTED &&
                    sites_find(sites, side, entry, &(struct site_place){ 0 }) < 0)
                        return -ENOMEM;
        return 0;
}

static void make_comparison(struct waits *waits)
{
        const struct profiling *profiling = &waits->report.profiling;
        struct comparison *comparison = &waits->comparison;

        /* Sleeps are measured, and so have no sampling noise. */
        *comparison = profiling_compare(profiling, 0, 0);
        for (enum side side = 0; side < SIDE_COUNT; side++) {
                comparison->step[side] = 0;
                if (comparison->measure == MEASURE_PERCENT)
                        comparison->divisor[side] = (double)MAX(waits->waited_ns[side], 1U) / 100;
        }
}

static void clip_to_window(struct wait_row *row, const struct profile *profile)
{
        struct time_span window = coverage_extent(&profile->coverage);

        row->when.until_ns = MIN(row->when.until_ns, window.until_ns);
        row->when.since_ns = MIN(MAX(row->when.since_ns, window.since_ns), row->when.until_ns);
        row->is_passing = row->when.until_ns > 0 && !span_fills_window(row->when, profile);
}

/* As in a report: the heaviest or most changed first. */
static void set_scores(const struct waits *waits, struct wait_row *row)
{
        struct change change = waits_change(waits, row->ns);
        bool is_relayed = row->level == ROW_CAUSE && (row->cause == CAUSE_NETWORK || row->cause == CAUSE_CHILD);

        for (enum row_level level = 0; level < row->level; level++)
                row->scores[level] = waits->rows.items[row->path[level]].scores[level];
        row->scores[row->level] =
                fabs(change.value[SIDE_PROFILE] - change.value[SIDE_BASELINE]) * (is_relayed ? RELAYED_WEIGHT : 1);
}

/* What is set apart is one list, and what may be the trouble after all is at its top. */
static int rank_of(const struct wait_row *row)
{
        if (!row->is_set_apart)
                return 0;
        if (row->reason <= REASON_NO_SIGN_OF_WORK)
                return row->is_passing && row->ns[SIDE_PROFILE] >= NS_PER_S ? 1 : 2;
        return row->reason < REASON_IDLE ? 3 : 4;
}

static int compare_rows(const void *left, const void *right)
{
        const struct wait_row *a = left, *b = right;

        if (rank_of(a) != rank_of(b))
                return rank_of(a) - rank_of(b);
        for (enum row_level level = a->is_set_apart ? ROW_PLACE : ROW_CAUSE; level <= MIN(a->level, b->level);
             level++) {
                if (a->path[level] == b->path[level])
                        continue;
                if (a->scores[level] != b->scores[level])
                        return a->scores[level] > b->scores[level] ? -1 : 1;
                return a->path[level] < b->path[level] ? -1 : 1;
        }
        return (int)a->level - (int)b->level;
}

int waits_make_rows(struct waits *waits)
{
        _cleanup_(builder_done) struct builder builder = { .waits = waits };
        bool has_baseline = waits->report.profiling.has_baseline;
        size_t n_kept = 0;

        if (find_all_sites(&waits->sites, SIDE_PROFILE) < 0 ||
            (has_baseline && find_all_sites(&waits->sites, SIDE_BASELINE) < 0) ||
            add_side(&builder, SIDE_PROFILE) < 0 || (has_baseline && add_side(&builder, SIDE_BASELINE) < 0))
                return -ENOMEM;

        ARRAY_FOREACH(row, &waits->rows)
                if (row->level == ROW_SECTION)
                        memcpy(row->is_set_apart ? waits->set_apart_ns : waits->waited_ns, row->ns,
                               sizeof(row->ns));
        make_comparison(waits);
        ARRAY_FOREACH(row, &waits->rows) {
                set_scores(waits, row);
                clip_to_window(row, &waits->report.profiling.profile);
        }
        ARRAY_FOREACH(row, &waits->rows)
                if (row->is_set_apart ? row->level == ROW_PLACE : row->level != ROW_SECTION)
                        waits->rows.items[n_kept++] = *row;
        waits->rows.count = n_kept;
        array_sort(&waits->rows, compare_rows);
        return 0;
}
