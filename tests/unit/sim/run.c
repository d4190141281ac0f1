#include "drain/hub.h"
#include "sim.h"
#include <perfrec/quantity.h>

#define START_NS (1000 * NS_PER_S)
#define BUSY_MS 3000U
/* Long enough for every wait to end. */
#define QUIET_NS (2 * NS_PER_S)

void run_post(struct sim *sim, struct command command)
{
        command.time_ns = ++sim->now_ns;
        assert_ok(array_append(&sim->commands, command));
}

static uint64_t kernel_id(uint32_t recording, uint32_t cpu)
{
        return 1000 + recording * N_CPUS + cpu;
}

static void open_ring(struct sim_ring *ring, size_t size_bytes, uint32_t cpu, uint32_t recording,
                      struct share *share)
{
        ring->tap = fake_ring_tap(&ring->fake, size_bytes, kernel_id(recording, cpu), cpu, recording, -1, share);
}

static struct share *make_share(struct sim *sim)
{
        return share_new(sim->troubles.small_shares ? 4 * KIB + roll(sim, 16 * KIB) : 64 * MIB);
}

static struct plan *make_plan(struct sim *sim, const struct recording *recording)
{
        const struct perf_event_attr attr = {
                .type = PERF_TYPE_SOFTWARE, .sample_period = 1, .sample_type = SAMPLE_TYPE, .sample_id_all = 1
        };
        _cleanup_(description_unrefp) struct description *description = description_new();
        struct file_event *event = file_events_add(&description->events, &attr, "cpu-clock");
        struct plan *plan = plan_new(description);

        description->n_cpus = N_CPUS;
        description->compression_level = one_in(sim, 3) ? 1 : COMPRESSION_NONE;
        assert_ok(array_append(&plan->events, (struct plan_event){ .attr = attr }));
        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++) {
                assert_ok(array_append(&event->ids, 1 + cpu));
                assert_ok(u64map_put(&plan->routes, kernel_id(recording->number, cpu), 1));
        }
        plan->rotate_ns = recording->rotate_ns;
        plan->rotate_bytes = one_in(sim, 2) ? 4 * KIB + roll(sim, 32 * KIB) : UINT64_MAX;
        plan->all_side_band = one_in(sim, 3);
        return plan;
}

static void start_recording(struct sim *sim, struct recording *recording)
{
        struct share *share = make_share(sim);

        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++)
                open_ring(&recording->rings[cpu], sim->troubles.small_rings ? 4 * KIB : 256 * KIB, cpu,
                          recording->number, share);
        share_unref(share);

        recording->output = disk_new(sim, recording);
        recording->recorder = recorder_new(recording->output, sim->troubles.slow_disk ? 16 * KIB : 64 * MIB);
        recording->state = RECORDING_RUNNING;
        run_post(sim, (struct command){ .kind = COMMAND_PLAN,
                                        .recording = recording->number,
                                        .recorder = recording->recorder,
                                        .plan = make_plan(sim, recording) });
}

static void post_losses(struct sim *sim, struct recording *recording)
{
        for (struct sim_ring *ring = recording->rings; ring < recording->rings + N_CPUS; ring++)
                run_post(sim, (struct command){ .kind = COMMAND_LOST,
                                                .tap = tap_ref(ring->tap),
                                                .n_lost = ring->fake.n_lost });
}

static void end_recording(struct sim *sim, struct recording *recording)
{
        world_end_stall(sim);
        post_losses(sim, recording);
        run_post(sim, (struct command){ .kind = COMMAND_END, .recording = recording->number });
        recording->state = RECORDING_ENDED;
}

static void manage(struct sim *sim, struct recording *recording)
{
        if (recording->state == RECORDING_DUE && sim->now_ns >= recording->start_ns)
                start_recording(sim, recording);
        if (recording->state != RECORDING_RUNNING)
                return;

        if (sim->now_ns >= recording->end_ns)
                end_recording(sim, recording);
        else if (one_in(sim, 500))
                post_losses(sim, recording);
        else if (one_in(sim, 2000))
                run_post(sim, (struct command){ .kind = COMMAND_CUT, .recording = recording->number });
}

struct draining {
        struct sim *sim;
        const struct cpu *cpu;
};

static void deliver(void *context, struct batch *batch)
{
        assert_ok(merge_add(&((struct draining *)context)->sim->merge, batch));
}

static void mapped(void *context, __attribute__((unused)) uint32_t pid, __attribute__((unused)) uint32_t tid,
                   const struct mapping *mapping)
{
        helpers_look_up(((struct draining *)context)->sim, mapping->binary);
}

/* A tap reads the clock only to date the end of a gap. */
static uint64_t date_gap(void *context)
{
        const struct draining *draining = context;
        struct sim *sim = draining->sim;

        assert_true(sim->troubles.storms || sim->troubles.small_shares);
        sim->tally->n_gaps++;
        world_note_gap(sim, draining->cpu->watermark_ns);
        return sim->now_ns;
}

static void drain(struct sim *sim, uint32_t number)
{
        struct cpu *cpu = &sim->cpus[number];
        const struct tap_client client = { deliver, mapped, date_gap, &(struct draining){ sim, cpu } };

        tap_drain(cpu->side_band.tap, &client);
        RECORDING_FOREACH(recording, sim)
                if (recording->state != RECORDING_DUE)
                        tap_drain(recording->rings[number].tap, &client);
        cpu->watermark_ns = sim->now_ns - SLACK_NS;
        cpu->next_drain_ns = within_ms(sim, sim->troubles.slow_drains ? 500 : 30);
}

static void merge(struct sim *sim)
{
        uint64_t until_ns = TIME_NEVER;

        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++)
                until_ns = MIN(until_ns, sim->cpus[cpu].watermark_ns);

        pipeline_set_now(sim->pipeline, sim->now_ns);
        for (; sim->n_commands_done < sim->commands.count; sim->n_commands_done++) {
                struct command *command = &sim->commands.items[sim->n_commands_done];
                if (command->time_ns > until_ns)
                        break;
                merge_run(&sim->merge, command->time_ns, pipeline_record, sim->pipeline);
                pipeline_command(sim->pipeline, command);
                command_done(command);
        }
        merge_run(&sim->merge, until_ns, pipeline_record, sim->pipeline);
        pipeline_advance(sim->pipeline, until_ns, tick_after(sim->merged_ns) <= until_ns || one_in(sim, 50));
        sim->merged_ns = until_ns;
}

static void step_daemon(struct sim *sim)
{
        sim->now_ns += NS_PER_US;
        helpers_step(sim);
        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++)
                if (sim->now_ns >= sim->cpus[cpu].next_drain_ns)
                        drain(sim, cpu);
        merge(sim);
        RECORDING_FOREACH(recording, sim) {
                manage(sim, recording);
                if (recording->output)
                        disk_step(recording->output);
        }
}

static void choose_troubles(struct sim *sim)
{
        struct troubles *troubles = &sim->troubles;
        bool *each[] = {
                &troubles->small_rings, &troubles->small_shares, &troubles->storms,    &troubles->stalls,
                &troubles->slow_drains, &troubles->slow_proc,    &troubles->slow_disk, &troubles->bad_disk
        };

        for (size_t i = 0; i < ELEMENTSOF(each); i++)
                *each[i] = one_in(sim, 3);
}

static void schedule_recording(struct sim *sim, struct recording *recording)
{
        /* What a recording loses as it ends on a failing disk, no file can tell. */
        bool may_end_early = !sim->troubles.bad_disk;

        recording->number = 1 + (uint32_t)(recording - sim->recordings);
        recording->start_ns = recording->number == 1 ? sim->now_ns : within_ms(sim, BUSY_MS / 2);
        recording->end_ns = may_end_early && one_in(sim, 3) ? within_ms(sim, BUSY_MS / 2) + BUSY_MS / 2 * NS_PER_MS
                                                            : TIME_NEVER;
        recording->rotate_ns = (50 + roll(sim, 1500)) * NS_PER_MS;
}

static void ignore(__attribute__((unused)) void *context)
{
}

static void start(struct sim *sim)
{
        choose_troubles(sim);
        world_start(sim);

        struct share *share = make_share(sim);
        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++)
                open_ring(&sim->cpus[cpu].side_band, sim->troubles.storms ? 8 * KIB : 256 * KIB, cpu, SIDE_BAND,
                          share);
        share_unref(share);

        RECORDING_FOREACH(recording, sim)
                schedule_recording(sim, recording);
        sim->pipeline = pipeline_new(
                &(struct pipeline_client){ { helpers_request, sim }, helpers_request_all, ignore }, sim->now_ns);
        helpers_request_all(sim);
}

static void stay_quiet(struct sim *sim)
{
        for (uint64_t end_ns = sim->now_ns + QUIET_NS; sim->now_ns < end_ns; sim->now_ns += 10 * NS_PER_MS)
                step_daemon(sim);
}

static void finish(struct sim *sim)
{
        pipeline_free(sim->pipeline);
        merge_done(&sim->merge);
        RECORDING_FOREACH(recording, sim) {
                assert_true(recorder_is_handed_back(recording->recorder));
                recorder_free(recording->recorder);
                disk_free(recording->output);
                judge_accounts(sim, recording);
                accounts_done(&recording->accounts);
                for (uint32_t cpu = 0; cpu < N_CPUS; cpu++)
                        tap_unref(recording->rings[cpu].tap);
        }
        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++)
                tap_unref(sim->cpus[cpu].side_band.tap);
        ARRAY_FOREACH(command, &sim->commands)
                command_done(command);
        array_done(&sim->commands);
        array_done(&sim->truths);
        helpers_done(&sim->helpers);
}

void run_seed(uint64_t seed, struct tally *tally)
{
        struct sim *sim = &(struct sim){ .dice = seed, .now_ns = START_NS, .tally = tally };

        start(sim);
        while (sim->now_ns < START_NS + BUSY_MS * NS_PER_MS) {
                step_daemon(sim);
                for (uint32_t n = roll(sim, 6); n > 0; n--)
                        world_step(sim);
                sim->now_ns = within_ms(sim, 4);
        }

        /* The disk mends, so that the last files can tell of all that was lost. */
        world_end_stall(sim);
        sim->disk_mended = true;
        stay_quiet(sim);
        RECORDING_FOREACH(recording, sim)
                recording->end_ns = sim->now_ns;
        stay_quiet(sim);
        finish(sim);
}
