#include "sim.h"

static bool is_in_window(const struct choice *choice, const struct truth *truth)
{
        return truth->recording == choice->recording && truth->told.time_ns >= MAX(choice->since_ns, 1) &&
               truth->told.time_ns < (choice->until_ns ?: TIME_NEVER);
}

static bool is_selected(const struct choice *choice, const struct truth *truth)
{
        return has_bit(choice->kinds, truth->kind) && has_bit(choice->cpus, truth->cpu) &&
               (choice->pid == 0 || choice->pid == truth->pid || choice->pid == truth->tid) &&
               (choice->cgroup == 0 || (choice->cgroup == truth->cgroup && truth->told.has_cgroup));
}

/* Nothing that the recording knew gets lost on the way. */
static void judge_copy(const struct truth *truth, const struct telling *copy)
{
        const struct telling *original = &truth->told;

        REQUIRE(truth, copy->time_ns - original->time_ns < NS_PER_US);
        REQUIRE(truth, copy->n_frames == original->n_frames);
        REQUIRE(truth, copy->named >= original->named);
        REQUIRE(truth, copy->has_cgroup >= original->has_cgroup);
        for (uint32_t i = 0; i < copy->n_frames; i++)
                REQUIRE(truth,
                        copy->mapped[i] >= original->mapped[i] && copy->identified[i] >= original->identified[i]);
}

static void judge_choice(struct sim *sim, const struct dump *dump, const struct truth *truth, bool dumped)
{
        const struct choice *choice = truth->recording == dump->past.recording ? &dump->past : &dump->capture;
        bool on_disk = truth->committed_ns < dump->made_ns;
        bool in_window = is_in_window(choice, truth);

        REQUIRE(truth, dumped == (on_disk && in_window && is_selected(choice, truth)));
        if (choice == &dump->past && truth->told.time_ns > 0 && truth->time_ns < dump->flushed_ns)
                REQUIRE(truth, on_disk || was_stalled(truth));
        sim->tally->of[MET_DESELECTED] += on_disk && in_window && !dumped;
}

void judge_dump(struct sim *sim, const struct dump *dump)
{
        _cleanup_free_ struct telling *copies = calloc(sim->truths.count + 1, sizeof(*copies));
        struct account_row accounts =
                dump->fd >= 0 ? judge_cut_file(sim, dump->fd, copies) : (struct account_row){ 0 };
        uint64_t n_past = 0, n_captured = 0, last_ns = 0;

        ARRAY_FOREACH(truth, &sim->truths) {
                const struct telling *copy = &copies[truth - sim->truths.items];

                judge_choice(sim, dump, truth, copy->time_ns > 0);
                if (copy->time_ns == 0)
                        continue;
                judge_copy(truth, copy);
                /* Where a capture meets its past, no hit is in both. */
                REQUIRE(truth, truth->time_ns != last_ns || was_stalled(truth));
                last_ns = truth->time_ns;
                ++*(truth->recording == dump->past.recording ? &n_past : &n_captured);
        }

        assert_int_equal(dump->n_samples, n_past + n_captured);
        assert_int_equal(dump->n_lost, account_row_lost(&accounts));

        struct account_row of_past = accounts_total(&sim->courses[dump->past.recording].accounts);
        struct account_row of_capture = accounts_total(&sim->courses[dump->capture.recording].accounts);
        assert_in_range(dump->n_lost, account_row_lost(&of_capture),
                        account_row_lost(&of_capture) + account_row_lost(&of_past));

        sim->tally->of[dump->capture.recording ? MET_CAPTURE : MET_DUMP] += dump->n_samples > 0;
        sim->tally->of[MET_JOINED_CAPTURE] += n_past > 0 && n_captured > 0;
        sim->tally->of[MET_DUMPED] += dump->n_samples;
}
