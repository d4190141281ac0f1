#include "sim.h"

static bool wants(const struct wish *wish, const struct truth *truth)
{
        return has_bit(wish->kinds, truth->kind) && has_bit(wish->cpus, truth->cpu);
}

static struct truth choose_truth(const struct actor *actor)
{
        struct sim *sim = actor->sim;
        const struct task *process = task_of(sim, actor->pid);
        struct truth truth = { .kind = roll(sim, N_KINDS),
                               .cpu = actor->cpu,
                               .pid = actor->pid,
                               .tid = actor->tid,
                               .cgroup = process->cgroup,
                               .time_ns = take_instant(sim),
                               .published_ns = TIME_NEVER,
                               .committed_ns = TIME_NEVER,
                               .owed = process->told };

        memcpy(truth.name, task_of(sim, actor->tid)->name, COMM_BYTES);
        for (uint32_t i = 0; i < N_ADDRESSES; i++) {
                uint32_t page = roll(sim, N_PAGES);

                while (process->pages[page].file == 0)
                        page = (page + 1) % N_PAGES;
                truth.pages[i] = process->pages[page];
                /* No call returns to the first byte of a mapping. */
                truth.addresses[i] = USER_START + page * PAGE_BYTES + 1 + roll(sim, PAGE_BYTES - 1);
        }
        return truth;
}

/* A program that has to be unwound has no frame pointers, so the kernel's chain ends at once. */
static void emit_sample(const struct actor *actor, struct descriptor *event, struct truth *truth, bool in_kernel)
{
        bool unwound = attr_is_unwound(&event->attr);
        uint32_t n_frames = unwound ? 1 : N_ADDRESSES;
        struct record_trailer who = {
                .pid = truth->pid, .tid = truth->tid, .time_ns = truth->time_ns, .cpu = truth->cpu, .id = event->id
        };
        uint64_t words[128], *end = words;
        union fake_record room;

        *end++ = (uint64_t)(truth - actor->sim->truths.items);
        *end++ = 1 + n_frames;
        *end++ = PERF_CONTEXT_USER;
        end = mempcpy(end, truth->addresses, n_frames * sizeof(*end));
        if (unwound)
                end = stack_copy(truth, end);
        *end++ = truth->cgroup;

        fake_sample(&room, who, in_kernel ? KERNEL_START : truth->addresses[0], words, (size_t)(end - words));
        if (in_kernel)
                room.header.misc = PERF_RECORD_MISC_KERNEL;
        truth->n_copies++;
        truth->unwound |= unwound;
        kernel_emit(actor, event, &room.header);
}

/* What is wanted both before and after a change must never go unsampled, and what neither wants must not be. */
static void judge_events(struct sim *sim, struct course *course, struct truth *truth)
{
        const struct cpu *cpu = &sim->cpus[truth->cpu];
        bool before = wants(&course->wish, truth), after = wants(&course->next, truth);
        bool ending = course->next.kinds == 0;

        truth->due = cpu->settled && before && (after || (ending && truth->n_copies > 0));
        REQUIRE(truth, truth->n_copies > 0 || !truth->due);
        REQUIRE(truth, truth->n_copies == 0 || before || after);
        if (cpu->settled && after && truth->n_copies == 0)
                course->missed_ns = truth->time_ns;

        sim->tally->of[MET_DOUBLE_HIT] += truth->n_copies > 1;
        sim->tally->of[MET_AFTER_HOTPLUG] += truth->due && cpu->came_ns > 0;
        sim->tally->of[MET_ACROSS_RELOAD] += truth->due && !ending && course->changing;
}

void hit(const struct actor *actor)
{
        struct sim *sim = actor->sim;
        const struct truth shared = choose_truth(actor);
        bool in_kernel = one_in(sim, 8);
        struct descriptor *events[DESCRIPTORS_MAX];
        size_t n_events = 0;

        DESCRIPTOR_FOREACH(event, sim)
        if (event_is_live(event, actor->cpu) && event->attr.config == shared.kind)
                events[n_events++] = event;

        COURSE_FOREACH(course, sim)
        {
                assert_ok(array_append(&sim->truths, shared));
                struct truth *truth = &sim->truths.items[sim->truths.count - 1];

                truth->recording = course->number;
                for (size_t i = 0; i < n_events; i++)
                        if (events[i]->output->recording == course->number)
                                emit_sample(actor, events[i], truth, in_kernel);
                judge_events(sim, course, truth);
                sim->truths.count -= truth->n_copies == 0;
        }
}
