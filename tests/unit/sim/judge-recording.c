#include "sim.h"

/* Of the hits on one CPU. */
struct census {
        uint64_t n_written, n_due_unwritten, n_due, n_copies;
        uint64_t n_late_unwritten; /* copies, which may have outlived their plan */
};

static struct account_row row_of(const struct accounts *accounts, uint32_t cpu)
{
        return cpu < accounts->cpus.count ? accounts->cpus.items[cpu] : (struct account_row){ 0 };
}

static void census_add(struct census *census, const struct truth *truth)
{
        census->n_written += truth->told.time_ns > 0;
        census->n_due_unwritten += truth->due && truth->told.time_ns == 0;
        census->n_due += truth->due;
        census->n_copies += truth->n_copies;
        if (was_stalled(truth))
                census->n_late_unwritten += truth->n_copies - (truth->told.time_ns > 0);
}

/* The bounds are one and the same, but for samples taken in the middle of a change. Those may be counted as lost
 * although no plan would have had them. */
static void judge_row(const struct sim *sim, const struct account_row *row, const struct census *census,
                      uint64_t n_lost_in_rings)
{
        const struct troubles *troubles = &sim->troubles;

        assert_int_equal(row->of[ACCOUNT_WRITTEN], census->n_written);
        assert_in_range(account_row_lost(row), census->n_due_unwritten, census->n_copies - census->n_written);
        assert_in_range(row->of[ACCOUNT_LOST_IN_KERNEL],
                        saturating_sub(n_lost_in_rings, census->n_copies - census->n_due), n_lost_in_rings);
        assert_true(row->of[ACCOUNT_DROPPED_QUEUE] <= census->n_late_unwritten || troubles->small_queues);
        assert_true(row->of[ACCOUNT_DROPPED_DISK] == 0 || troubles->small_queues || troubles->bad_disk);
}

static void judge_accounts(struct sim *sim, const struct course *course)
{
        struct census on_cpu[N_CPUS] = { 0 }, on_all = { 0 };
        uint64_t n_lost_in_rings = 0;

        ARRAY_FOREACH(truth, &sim->truths)
                if (truth->recording == course->number) {
                        census_add(&on_cpu[truth->cpu], truth);
                        census_add(&on_all, truth);
                }
        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++) {
                struct account_row row = row_of(&course->accounts, cpu);

                /* What a recording loses as it ends on a failing disk, no file can tell. */
                if (!course->ended_on_bad_disk)
                        judge_row(sim, &row, &on_cpu[cpu], course->n_lost_in_rings[cpu]);
                n_lost_in_rings += course->n_lost_in_rings[cpu];
                for (enum account account = 0; account < ACCOUNT_COUNT; account++)
                        sim->tally->accounts.of[account] += row.of[account];
        }
        judge_row(sim, &course->totals.accounts, &on_all, n_lost_in_rings);
}

static bool waited_for_table(const struct sim *sim, const struct truth *truth)
{
        return sim->tables[truth->pages[0].file].compiled_ns > truth->time_ns + TICK_NS + 50 * NS_PER_MS;
}

/* The daemon admits to every stack that is not whole. */
static void judge_stacks(struct sim *sim, const struct course *course)
{
        const uint64_t *n_stacks = course->totals.n_stacks;
        uint64_t n_partial = 0, n_taken = 0, n_counted = 0;

        ARRAY_FOREACH(truth, &sim->truths) {
                if (truth->recording != course->number || !truth->unwound)
                        continue;
                n_taken++;
                if (truth->told.time_ns == 0)
                        continue;

                bool owed = stack_is_owed(sim, truth);
                REQUIRE(truth, truth->told.n_frames == N_ADDRESSES || !owed);
                n_partial += truth->told.n_frames < N_ADDRESSES;
                sim->tally->of[MET_OWED_STACK] += owed;
                sim->tally->of[MET_AWAITED_STACK] += owed && waited_for_table(sim, truth);
        }
        for (enum stack_outcome outcome = 0; outcome < STACK_OUTCOMES; outcome++)
                n_counted += n_stacks[outcome];
        assert_in_range(n_counted, n_partial + n_stacks[STACK_COMPLETE], n_taken);
        sim->tally->of[MET_LATE_STACK] += sim->troubles.slow_tables ? n_stacks[STACK_LATE] : 0;
}

void judge_recording(struct sim *sim, const struct course *course)
{
        judge_accounts(sim, course);
        judge_stacks(sim, course);
}
