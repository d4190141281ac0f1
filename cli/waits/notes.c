/* What the answer rests on, and what it cannot show. */
#include "query/notes.h"
#include "waits/waits.h"

#include <inttypes.h>

#define CGROUP_NOTES_MAX 3U
/* Of the window. Less waiting than this explains no slowness. */
#define LITTLE_DIVISOR 20U

static uint64_t time_of_cause(const struct waits *waits, enum cause cause)
{
        ARRAY_FOREACH(row, &waits->rows)
                if (row->level == ROW_CAUSE && row->cause == cause)
                        return row->ns[SIDE_PROFILE];
        return 0;
}

static int add_basis(struct strings *notes, const struct waits *waits)
{
        const struct profiling *profiling = &waits->report.profiling;
        enum profile_sleeps sleeps = profiling->profile.sleeps;
        int r = 0;

        if (sleeps & SLEEPS_NONE)
                r = strings_addf(notes,
                                 "%s neither stalls nor sleeps, as those of perf and of earlier releases; perfrec "
                                 "capture --off-cpu records every sleep",
                                 sleeps == SLEEPS_NONE ? "The files have" : "Some files have");
        if (r >= 0 && profiling->has_baseline && profiling->baseline.sleeps != sleeps)
                r = strings_add(notes, "The two sides were not recorded alike, so a wait may be missing from one");
        if (r >= 0 && profiling->query.selection.events.count > 0)
                r = strings_add(notes, "--event leaves out the waits of all other events");
        if (r < 0 || !waits->vitals[SIDE_PROFILE].is_lacking)
                return r;
        return strings_add(notes, sleeps & SLEEPS_ALL
                                          ? "Without vital signs, throttling counts as other tasks on the CPU"
                                          : "Without vital signs, waits for a CPU are missing");
}

/* Short waits are everywhere, and one of them always has the largest share. */
static int add_smallness(struct strings *notes, const struct waits *waits)
{
        uint64_t ns = waits->waited_ns[SIDE_PROFILE],
                 recorded_ns = waits->report.profiling.profile.coverage.recorded_ns;

        if (ns == 0 || ns >= MIN(recorded_ns / LITTLE_DIVISOR, NS_PER_S))
                return 0;
        return strings_addf(notes, "These waits are only %.1f%% of one thread's time, which explains little",
                            100 * (double)ns / (double)recorded_ns);
}

static int compare_throttled(const void *left, const void *right)
{
        const struct cgroup_vitals *a = left, *b = right;

        return (a->throttled_ns < b->throttled_ns) - (a->throttled_ns > b->throttled_ns);
}

static int add_quotas(struct strings *notes, struct wait_vitals *vitals)
{
        int r = 0;

        array_sort(&vitals->cgroups, compare_throttled);
        for (size_t i = 0; r >= 0 && i < MIN(vitals->cgroups.count, CGROUP_NOTES_MAX); i++) {
                const struct cgroup_vitals *cgroup = &vitals->cgroups.items[i];

                if (cgroup->throttled_ns > 0)
                        r = strings_addf(notes,
                                         "%s was throttled in %" PRIu64 " of %" PRIu64
                                         " periods, for %.3fs over all CPUs",
                                         cgroup->cgroup, cgroup->throttled_periods, cgroup->periods,
                                         ns_to_seconds(cgroup->throttled_ns));
        }
        return r;
}

/* It begins with no cgroup, and the time that one must exceed. */
struct worst {
        const char *cgroup;
        uint64_t ns;
};

static void worst_add(struct worst *worst, const char *cgroup, uint64_t ns)
{
        if (ns > worst->ns)
                *worst = (struct worst){ cgroup, ns };
}

static int add_pressure(struct strings *notes, struct worst worst, const char *kind)
{
        return worst.cgroup
                       ? strings_addf(notes,
                                      "%s had %.3fs of %s pressure, which stalls do not explain; perfrec capture "
                                      "--off-cpu shows where",
                                      worst.cgroup, ns_to_seconds(worst.ns), kind)
                       : 0;
}

/* Most waits for the disk and for memory are too short to be stalls. A wait for a CPU may hide in a sleep. */
static int add_pressures(struct strings *notes, const struct waits *waits)
{
        uint64_t found_ns =
                saturating_add(time_of_cause(waits, CAUSE_DISK), time_of_cause(waits, CAUSE_PAGE_FAULT));
        struct worst woken = { .ns = waits->report.profiling.profile.coverage.recorded_ns / LITTLE_DIVISOR };
        struct worst io = { .ns = MAX(NS_PER_S, saturating_add(found_ns, found_ns)) }, memory = io;

        ARRAY_FOREACH(cgroup, &waits->vitals[SIDE_PROFILE].cgroups) {
                worst_add(&woken, cgroup->cgroup, cgroup->woken_ns);
                if (cgroup->has_sleeps)
                        continue;
                worst_add(&io, cgroup->cgroup, cgroup->io_pressure_ns);
                worst_add(&memory, cgroup->cgroup, cgroup->memory_pressure_ns);
        }

        int r = add_pressure(notes, io, "I/O") ?: add_pressure(notes, memory, "memory");
        if (r < 0 || !woken.cgroup)
                return r;
        return strings_addf(notes,
                            "By its CPU pressure, %s waited %.3fs more for a CPU, after wakeups; that time "
                            "counts under what the threads had slept for",
                            woken.cgroup, ns_to_seconds(woken.ns));
}

static int add_missing_stacks(struct strings *notes, const struct waits *waits)
{
        uint64_t ns = 0;

        ARRAY_FOREACH(row, &waits->rows)
                if (row->is_set_apart && row->reason == REASON_NO_STACK)
                        ns = saturating_add(ns, row->ns[SIDE_PROFILE]);
        return ns > waits->report.profiling.profile.coverage.recorded_ns / 2
                       ? strings_addf(notes,
                                      "%.3fs are set apart only because their stacks end in the C library or are "
                                      "missing; capture with --call-graph unwind",
                                      ns_to_seconds(ns))
                       : 0;
}

static int add_guesses(struct strings *notes, const struct waits *waits)
{
        const struct site *longest = NULL;

        ARRAY_FOREACH(site, &waits->sites.all)
                if (site->is_guess &&
                    span_fills_window(site->when[SIDE_PROFILE], &waits->report.profiling.profile) &&
                    (!longest || site->ns[SIDE_PROFILE] > longest->ns[SIDE_PROFILE]))
                        longest = site;
        return longest && longest->ns[SIDE_PROFILE] > waits->waited_ns[SIDE_PROFILE] / LITTLE_DIVISOR
                       ? strings_addf(notes,
                                      "Some waits, such as that of %s, last through the window and may be usual; "
                                      "--diff with a good time would tell",
                                      longest->process)
                       : 0;
}

static int add_goroutines(struct strings *notes, const struct sites *sites)
{
        ARRAY_FOREACH(site, &sites->all)
                if (site->call && startswith(site->call, "runtime.") && site->ns[SIDE_PROFILE] > 0)
                        return strings_addf(notes,
                                            "%s is a Go program, whose goroutines wait for the network, channels "
                                            "and mutexes with no thread; those waits are missing",
                                            site->process);
        return 0;
}

/* Names are missed only for the waits that count or, if there are none, for the doubtful ones. */
static int add_names(struct strings *notes, struct waits *waits)
{
        const struct profiling *profiling = &waits->report.profiling;
        struct profile nameless = profiling->profile; /* borrows all but its entries */
        enum reason last_reason = waits->waited_ns[SIDE_PROFILE] > 0 ? REASON_NONE : REASON_NO_SIGN_OF_WORK;
        struct site_place place;
        int r = 0;

        if (selection_filters_functions(&profiling->query.selection))
                return 0; /* then the notes have all names already */
        memset(&nameless.entries, 0, sizeof(nameless.entries));
        ARRAY_FOREACH(entry, &profiling->profile.entries) {
                if (r < 0 || entry->state != STATE_BLOCKED ||
                    (r = sites_find(&waits->sites, SIDE_PROFILE, entry, &place)) < 0)
                        continue;

                const struct site *site = &waits->sites.all.items[place.site];
                if (site->lacks_names && site->reason <= last_reason)
                        r = array_append(&nameless.entries, *entry);
        }
        r = r ?: notes_add_names(notes, &nameless);
        array_done(&nameless.entries);
        return r;
}

int waits_add_notes(struct waits *waits)
{
        _cleanup_(strings_done) struct strings notes = { 0 };
        struct strings *common = &waits->report.profiling.notes;

        int r = add_smallness(&notes, waits) ?: add_quotas(&notes, &waits->vitals[SIDE_PROFILE]);
        r = r ?: add_pressures(&notes, waits) ?: add_missing_stacks(&notes, waits);
        r = r ?: add_guesses(&notes, waits) ?: add_basis(&notes, waits) ?: add_goroutines(&notes, &waits->sites);
        r = r ?: strings_extend(&notes, common) ?: add_names(&notes, waits);
        if (r < 0)
                return r;
        strings_done(common);
        *common = TAKE_STRUCT(notes);
        return 0;
}
