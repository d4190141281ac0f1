#include "sim.h"

#define START_NS (1000 * NS_PER_S)
/* Far longer than all waits together. */
#define WIND_DOWN_MAX_NS NS_PER_MINUTE

struct sim *the_sim;

static void choose_troubles(struct sim *sim)
{
#define X(name, odds) sim->troubles.name = one_in(sim, odds);
        TROUBLES(X)
#undef X
}

static void print_troubles(const struct troubles *troubles)
{
#define X(name, odds)                                                                                              \
        if (troubles->name)                                                                                        \
                printf("# " #name "\n");
        TROUBLES(X)
#undef X
        fflush(stdout);
}

/* Returns when it is to be called again. */
static uint64_t step_host(struct sim *sim)
{
        helpers_step(sim);
        COURSE_FOREACH(course, sim)
        if (course->output)
                disk_step(course->output);

        if (sim->now_ns >= sim->stall.until_ns)
                kernel_end_stall(sim);
        if (sim->now_ns >= sim->busy_until_ns)
                return sim->now_ns + (sim->helpers.snapshot ? 2 : 10) * NS_PER_MS;

        host_step(sim);
        for (uint32_t n = roll(sim, 6); n > 0; n--)
                world_step(sim);
        return within_ms(sim, 4);
}

static void judge(struct sim *sim)
{
        DESCRIPTOR_FOREACH(descriptor, sim)
        fail_msg("descriptor %td was left open", descriptor - sim->descriptors);
        COURSE_FOREACH(course, sim)
        judge_recording(sim, course);
        ARRAY_FOREACH(dump, &sim->dumps)
                judge_dump(sim, dump);
}

static void sim_free(struct sim *sim)
{
        COURSE_FOREACH(course, sim)
        {
                ARRAY_FOREACH(fd, &course->files)
                        closep(fd);
                array_done(&course->files);
                accounts_done(&course->accounts);
        }
        ARRAY_FOREACH(dump, &sim->dumps)
                closep(&dump->fd);
        array_done(&sim->dumps);
        array_done(&sim->truths);
        array_done(&sim->stall.events);
        buffer_done(&sim->stall.records);
        helpers_done(&sim->helpers);
        free(sim);
}

void run_seed(uint64_t seed, bool verbose, struct tally *tally)
{
        struct sim *sim = the_sim = calloc(1, sizeof(*sim));

        assert_non_null(sim);
        sim->dice = seed;
        sim->tally = tally;
        sim->now_ns = START_NS + roll(sim, TICK_NS / NS_PER_US) * NS_PER_US;
        sim->busy_until_ns = within_ms(sim, one_in(sim, 10) ? 10000 : 3000) + 500 * NS_PER_MS;
        choose_troubles(sim);
        if (verbose)
                print_troubles(&sim->troubles);
        world_start(sim);
        host_set_up(sim);
        fiber_start(manager_fiber, sim, false);

        for (uint64_t step_ns = 0, turn_ns; fibers_run(&turn_ns);) {
                sim->now_ns = MAX(sim->now_ns, MIN(step_ns, turn_ns));
                if (sim->now_ns >= step_ns)
                        step_ns = step_host(sim);
                assert_true(sim->now_ns < sim->busy_until_ns + WIND_DOWN_MAX_NS);
        }
        judge(sim);
        sim_free(sim);
}
