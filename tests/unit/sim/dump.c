#include "sim.h"
#include <perfrec/cut.h>
#include <sys/mman.h>

/* Often the very time of a sample, since that is where an edge can be wrong. */
static uint64_t choose_instant(struct sim *sim)
{
        if (sim->truths.count > 0 && one_in(sim, 2))
                return sim->truths.items[roll(sim, sim->truths.count)].time_ns;
        return sim->now_ns - roll(sim, 2 * NS_PER_S);
}

struct choice dump_choose(struct sim *sim, uint32_t recording)
{
        uint64_t one_ns = choose_instant(sim), other_ns = choose_instant(sim);
        struct choice choice = { recording, .kinds = UINT32_MAX, .cpus = UINT32_MAX };

        choice.since_ns = one_in(sim, 4) ? 0 : MIN(one_ns, other_ns);
        choice.until_ns = one_in(sim, 3) ? 0 : MAX(one_ns, other_ns);
        if (one_in(sim, 5))
                choice.kinds = 1 + roll(sim, (1U << N_KINDS) - 1);
        if (one_in(sim, 5))
                choice.cpus = 1 + roll(sim, (1U << N_CPUS) - 1);
        if (one_in(sim, 5))
                choice.pid = FIRST_TID + roll(sim, N_TIDS);
        if (one_in(sim, 5))
                choice.cgroup = 1 + roll(sim, sim->n_cgroups);
        return choice;
}

static struct selection make_selection(struct sim *sim, const struct choice *choice)
{
        struct selection selection = { 0 };
        bool by_wall = one_in(sim, 2);

        if (choice->since_ns > 0)
                *(by_wall ? &selection.since_wall_ns : &selection.since_ns) =
                        choice->since_ns + by_wall * BOOT_WALL_NS;
        if (choice->until_ns > 0)
                *(by_wall ? &selection.until_wall_ns : &selection.until_ns) =
                        choice->until_ns + by_wall * BOOT_WALL_NS;
        for (uint32_t kind = 0; choice->kinds != UINT32_MAX && kind < N_KINDS; kind++)
                if (has_bit(choice->kinds, kind))
                        assert_ok(strings_add(&selection.events, kind_names[kind]));
        for (uint32_t cpu = 0; choice->cpus != UINT32_MAX && cpu < N_CPUS; cpu++)
                if (has_bit(choice->cpus, cpu))
                        cpuset_add(&selection.cpus, cpu);
        if (choice->pid != 0)
                assert_ok(array_append(&selection.pids, choice->pid));
        if (choice->cgroup != 0)
                assert_ok(strings_add(&selection.cgroups, CGROUP_PATH(choice->cgroup)));
        return selection;
}

static struct replay_part gather(struct sim *sim, const struct choice *choice, struct selection *selection,
                                 struct inputs *inputs)
{
        const struct course *course = &sim->courses[choice->recording];
        struct error error;

        *selection = make_selection(sim, choice);
        ARRAY_FOREACH(fd, &course->files)
                if (inputs_add_fd(inputs, *fd, "input", selection, &error) < 0)
                        fail_msg("%s", error.text);
        sim->tally->of[MET_OPEN_DUMP] +=
                choice->until_ns == 0 && course->output && disk_has_open_file(course->output);
        return (struct replay_part){ inputs->items, inputs->count, selection };
}

void dump_make(struct sim *sim, struct dump dump)
{
        _cleanup_(selection_done) struct selection of_past = { 0 }, of_capture = { 0 };
        _cleanup_(inputs_done) struct inputs past = { 0 }, capture = { 0 };
        _cleanup_(cut_result_done) struct cut_result result = { 0 };
        struct replay_part parts[2];
        struct cut cut = { .parts = parts, .n_parts = ELEMENTSOF(parts) };
        struct error error;

        parts[0] = gather(sim, &dump.past, &of_past, &past);
        parts[1] = gather(sim, &dump.capture, &of_capture, &capture);
        cut.compression_level = one_in(sim, 4) ? 1 : COMPRESSION_NONE;
        cut.side_band = one_in(sim, 3) ? CUT_SIDE_BAND_ALL : CUT_SIDE_BAND_AUTO;
        dump.fd = memfd_create("dump", MFD_CLOEXEC);

        int r = cut_write(&cut, dump.fd, &result, &error);
        if (r == -ENODATA)
                closep(&dump.fd);
        else if (r < 0 || result.problems.count > 0)
                fail_msg("a dump: %s", r < 0 ? error.text : result.problems.items[0]);

        dump.made_ns = take_instant(sim);
        dump.n_samples = result.n_samples;
        dump.n_lost = result.n_lost;
        assert_ok(array_append(&sim->dumps, dump));
}
