#include "made-timeline.h"

#include "fixture.h"

#include <math.h>

#define LOADS_MAX 64U
#define CHURN_PIDS 100000U

struct runner {
        const struct load *load;
        double wander, phase, wanted;
        double left_s[512]; /* of the requests that run */
        uint32_t tasks[512], n_running, task, n_started;
};

struct maker {
        struct scene scene;
        struct timeline timeline;
        struct runner runners[LOADS_MAX];
        uint32_t second;
        double hz, recorded;
};

double made_uniform(uint64_t *state)
{
        uint64_t mixed = *state += UINT64_C(0x9e3779b97f4a7c15);

        for (int i = 0; i < 2; i++)
                mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
        return (double)((mixed ^ mixed >> 32) >> 11) / (double)(UINT64_C(1) << 53);
}

static double exponential(uint64_t *state)
{
        return -log(1 - made_uniform(state));
}

static double normal(uint64_t *state)
{
        double radius = sqrt(2 * exponential(state));

        return radius * cos(2 * M_PI * made_uniform(state));
}

static uint32_t poisson(uint64_t *state, double mean)
{
        if (mean > 30)
                return (uint32_t)lround(pow(sqrt(mean - 0.25) + normal(state) / 2, 2));

        double chance = exp(-mean), rest = made_uniform(state);
        uint32_t count = 0;
        while ((rest -= chance) > 0 && count < 200)
                chance *= mean / ++count;
        return count;
}

static uint32_t add_task(struct maker *maker, const struct load *load, uint32_t pid)
{
        ARRAY_FOREACH(task, &maker->timeline.tasks)
                if (pid >= CHURN_PIDS)
                        break;
                else if (task->pid == pid && task->process == load->name &&
                         task->host == (load->host ?: task->host))
                        return (uint32_t)(task - maker->timeline.tasks.items);

        struct profile_task task = { load->name, load->name, "", load->host ?: "host", .pid = pid };
        assert_int_equal(array_append(&maker->timeline.tasks, task), 0);
        return (uint32_t)maker->timeline.tasks.count - 1;
}

static void add_samples(struct maker *maker, uint32_t task, double cpus, bool is_poisson)
{
        double mean = cpus * maker->hz * maker->recorded;
        uint32_t count = is_poisson ? poisson(&maker->scene.seed, mean)
                                    : (uint32_t)(mean + made_uniform(&maker->scene.seed));
        struct timeline_cell cell = { maker->second, task, (uint32_t)(count * 1e6 / maker->hz), count };

        if (count > 0 && array_append(&maker->timeline.cells, cell) < 0)
                fail();
}

static double overlap(double second, double since_s, double until_s)
{
        return fmax(fmin(second + 1, until_s) - fmax(second, since_s), 0);
}

static double until_of(const struct maker *maker, const struct load *load)
{
        return load->until_s > 0 ? load->until_s : maker->scene.n_seconds;
}

static double run_request(struct maker *maker, struct runner *runner, uint32_t task, double length_s, double room_s)
{
        if (length_s > room_s && runner->n_running < ELEMENTSOF(runner->left_s)) {
                runner->tasks[runner->n_running] = task;
                runner->left_s[runner->n_running++] = length_s - room_s;
        }
        if (runner->load->kind != LOAD_CHURN)
                return fmin(length_s, room_s);
        add_samples(maker, task, fmin(length_s, room_s), false);
        return 0;
}

static double run_requests(struct maker *maker, struct runner *runner)
{
        const struct load *load = runner->load;
        uint64_t *state = &maker->scene.seed;
        uint32_t n_running = runner->n_running;
        double cpus = 0;

        runner->n_running = 0;
        for (uint32_t i = 0; i < n_running; i++)
                cpus += run_request(maker, runner, runner->tasks[i], runner->left_s[i], 1);
        if (overlap(maker->second, load->since_s, until_of(maker, load)) == 0)
                return cpus;
        for (double at = 0; (at += exponential(state) * load->scale_s / load->cpus) < 1;) {
                double length_s = exponential(state) * load->scale_s;

                if (maker->second + at >= load->since_s && maker->second + at < until_of(maker, load))
                        cpus += run_request(maker, runner,
                                            load->kind == LOAD_CHURN
                                                    ? add_task(maker, load, CHURN_PIDS + runner->n_started++)
                                                    : runner->task,
                                            length_s, 1 - at);
        }
        return cpus;
}

static double wanted_cpus(struct maker *maker, struct runner *runner)
{
        const struct load *load = runner->load;
        uint64_t *state = &maker->scene.seed;
        double cpus = load->cpus * overlap(maker->second, load->since_s, until_of(maker, load)), kept, busy = 0;

        switch (load->kind) {
        case LOAD_WANDERING:
                kept = exp(-1 / load->scale_s);
                runner->wander = kept * runner->wander + sqrt(1 - kept * kept) * normal(state);
                return cpus * fmax(1 + runner->wander / 6, 0);
        case LOAD_DAILY:
                return cpus * (1 + sin(2 * M_PI * (maker->second / 86400.0 + runner->phase)) / 2);
        case LOAD_REQUESTS:
        case LOAD_CHURN:
                return run_requests(maker, runner);
        case LOAD_ERRATIC:
                return cpus * 2 * made_uniform(state);
        case LOAD_ON_OFF:
                for (long i = lround(1 / load->scale_s); i > 0; i--)
                        busy += made_uniform(state) < cpus ? load->scale_s : 0;
                return busy;
        default:
                return cpus;
        }
}

/* Loads of one task share a cell. */
static void settle_cells(struct timeline *timeline, size_t first)
{
        struct timeline_cell *cells = timeline->cells.items;
        size_t end = first;

        for (size_t i = first; i < timeline->cells.count; i++) {
                struct timeline_cell cell = cells[i];
                size_t at = end;

                while (at > first && cells[at - 1].task > cell.task)
                        at--;
                if (at > first && cells[at - 1].task == cell.task) {
                        cells[at - 1].cpu_us += cell.cpu_us;
                        cells[at - 1].samples += cell.samples;
                        continue;
                }
                memmove(cells + at + 1, cells + at, (end++ - at) * sizeof(*cells));
                cells[at] = cell;
        }
        timeline->cells.count = end;
}

static void run_second(struct maker *maker)
{
        const struct scene *scene = &maker->scene;
        size_t first = maker->timeline.cells.count;
        double sum = 0;

        maker->hz = overlap(maker->second, scene->slow_since_s, scene->slow_since_s + scene->slow_s) > 0 ? 10
                    : scene->hz > 0                                                                      ? scene->hz
                                                                                                         : 99;
        maker->recorded = 1 - overlap(maker->second, scene->gap_since_s, scene->gap_since_s + scene->gap_s);
        for (struct runner *runner = maker->runners; runner->load; runner++)
                sum += runner->wanted = wanted_cpus(maker, runner);
        for (const struct runner *runner = maker->runners; runner->load; runner++)
                if (runner->wanted > 0)
                        add_samples(maker, runner->task,
                                    runner->wanted * (scene->max_cpus > 0 ? fmin(scene->max_cpus / sum, 1) : 1),
                                    runner->load->kind >= LOAD_POISSON && runner->load->kind <= LOAD_DAILY);
        settle_cells(&maker->timeline, first);
}

static void cover(struct maker *maker, const char *host, double since_s, double until_s)
{
        struct input input = { .host = (char *)host, .clock = { MADE_START_NS, NS_PER_S } };
        struct time_span span = { (uint64_t)((since_s + 1) * 1e9), (uint64_t)((until_s + 1) * 1e9) };

        assert_int_equal(coverage_add(&maker->timeline.coverage, &input, span), 0);
}

struct timeline made_timeline(struct scene scene, const struct load *loads)
{
        _cleanup_free_ struct maker *maker = calloc(1, sizeof(*maker));

        if (!maker)
                abort();
        maker->scene = scene;
        maker->timeline = (struct timeline){ .start_ns = MADE_START_NS, .n_seconds = scene.n_seconds };
        for (const struct load *load = loads; load->name; load++) {
                struct runner *runner = &maker->runners[load - loads];

                runner->load = load;
                runner->task = add_task(maker, load, load->pid);
                runner->wander = normal(&maker->scene.seed);
                runner->phase = made_uniform(&maker->scene.seed);
                if (load->host)
                        cover(maker, load->host, load->since_s, until_of(maker, load));
        }
        if (!loads->host) {
                cover(maker, "host", 0, scene.gap_since_s);
                cover(maker, "host", scene.gap_since_s + scene.gap_s, scene.n_seconds);
        }
        coverage_finish(&maker->timeline.coverage);
        for (; maker->second < scene.n_seconds; maker->second++)
                run_second(maker);
        return maker->timeline;
}
