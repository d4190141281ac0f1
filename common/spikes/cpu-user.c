/* Says who used the CPU in a spike of a vital sign, where that may be its cause. */
#include "series.h"
#include "symptoms.h"

/* Who uses less, and has not grown, is no noisy neighbour. */
#define NEIGHBOUR_MIN_CPUS 0.25

/* The CPUs of a task or a cgroup. */
struct use {
        double before, now;
};

struct uses {
        struct u64map tasks, cgroups;
};

static void uses_done(struct uses *uses)
{
        u64map_done_free(&uses->tasks);
        u64map_done_free(&uses->cgroups);
}

static int add_uses(const struct timeline *timeline, const struct subject *within, struct time_span span,
                    bool is_before, struct uses *uses)
{
        double recorded_us =
                (double)MAX(time_spans_within_ns(recorded_by(timeline, within->host), span), NS_PER_S) /
                (double)NS_PER_US;
        const struct timeline_cell *cells = timeline->cells.items;
        size_t at = BISECT(i, 0, timeline->cells.count,
                           timeline->start_ns + cells[i].second * NS_PER_S < span.since_ns);

        for (; at < timeline->cells.count && timeline->start_ns + cells[at].second * NS_PER_S < span.until_ns;
             at++) {
                const struct profile_task *task = &timeline->tasks.items[cells[at].task];

                if (!subject_holds(within, &(struct subject){ task->host, task->cgroup, task->process, task->pid }))
                        continue;

                struct use *own = u64map_ensure(&uses->tasks, cells[at].task, sizeof(*own));
                struct use *shared = u64map_ensure(&uses->cgroups, (uintptr_t)task->cgroup, sizeof(*shared));
                if (!own || !shared)
                        return -ENOMEM;
                *(is_before ? &own->before : &own->now) += cells[at].cpu_us / recorded_us;
                *(is_before ? &shared->before : &shared->now) += cells[at].cpu_us / recorded_us;
        }
        return 0;
}

/* The process that grew most, or its cgroup if that grew far more, as in a build. */
static double pick_user(const struct timeline *timeline, const struct uses *uses, bool by_growth,
                        struct symptom *ret)
{
        double most = 0;

        U64MAP_FOREACH(slot, &uses->tasks) {
                const struct profile_task *task = &timeline->tasks.items[slot->key];
                const struct use *own = u64map_pointer(slot->value);
                const struct use *shared = u64map_get_pointer(&uses->cgroups, (uintptr_t)task->cgroup);
                double own_cpus = own->now - by_growth * own->before,
                       shared_cpus = shared->now - by_growth * shared->before;
                bool is_shared = *task->cgroup && shared_cpus > 1.5 * own_cpus;
                double cpus = is_shared ? shared_cpus / 1.5 : own_cpus;

                if (cpus <= most)
                        continue;
                most = cpus;
                ret->subject = (struct subject){ task->host, task->cgroup, is_shared ? "" : task->process,
                                                 is_shared ? 0 : task->pid };
                ret->before = by_growth ? (is_shared ? shared : own)->before : (double)NAN;
                ret->value = (is_shared ? shared : own)->now;
        }
        return most;
}

int spike_add_cpu_user(const struct timeline *timeline, struct spike *spike)
{
        const struct symptom *first = spike->symptoms.items;
        struct subject within = { first->subject.host,
                                  first->kind == SYMPTOM_THROTTLING ? first->subject.cgroup : "", "", 0 };
        struct time_span whole = first->span;

        /* On a machine that had pressure anyway, what matters is who came when a unit began to suffer. */
        for (const struct symptom *other = first + spike->symptoms.count - 1;
             subject_is_machine(&first->subject) && other > first; other--)
                whole = other->kind == first->kind ? other->span : whole;

        struct time_span span = { whole.since_ns, MIN(whole.until_ns, whole.since_ns + COMPARED_NS) };
        struct time_span usual = usual_before(timeline, within.host, span.since_ns);
        struct symptom user = { SYMPTOM_CPU_USE, .span = whole };
        _cleanup_(uses_done) struct uses uses = { 0 };

        if (first->kind != SYMPTOM_THROTTLING && first->kind != SYMPTOM_CPU_PRESSURE &&
            first->kind != SYMPTOM_IO_PRESSURE)
                return 0;
        if (add_uses(timeline, &within, span, false, &uses) < 0 ||
            add_uses(timeline, &within, usual, true, &uses) < 0)
                return -ENOMEM;
        if ((usual.until_ns > 0 && pick_user(timeline, &uses, true, &user) >= SPIKE_MIN_CPUS) ||
            (first->kind != SYMPTOM_IO_PRESSURE &&
             pick_user(timeline, &uses, false, &user) >
                     (first->kind == SYMPTOM_THROTTLING ? 0 : NEIGHBOUR_MIN_CPUS)))
                return array_append(&spike->symptoms, user);
        return 0;
}
