#include "made-samples.h"

#include <math.h>
#include <perfrec/clock.h>

#define CONTEXT_MARKS_MAX 2U

int sampler_add_stacks(struct sampler *sampler, const uint64_t *words, size_t n_words)
{
        struct stack_set *set = array_push(&sampler->sets);
        if (!set || !(set->words = calloc(n_words, sizeof(*words))))
                return -ENOMEM;

        memcpy(set->words, words, n_words * sizeof(*words));
        set->stride = words[0];
        for (uint64_t at = 1, weight_sum = 0; at < n_words; at += 2 + words[at + 1]) {
                weight_sum += words[at];
                if (words[at + 1] > MADE_FRAMES_MAX + CONTEXT_MARKS_MAX)
                        return -E2BIG;
                if (array_append(&set->stacks,
                                 (struct made_stack){ weight_sum, set->words + at + 2, words[at + 1] }) < 0)
                        return -ENOMEM;
        }
        return 0;
}

static uint64_t scramble(uint64_t seed, uint64_t number)
{
        uint64_t word = seed + number * UINT64_C(0x9e3779b97f4a7c15);

        word = (word ^ word >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
        word = (word ^ word >> 27) * UINT64_C(0x94d049bb133111eb);
        return word ^ word >> 31;
}

static uint64_t draw(struct runner *runner)
{
        return scramble(runner->run.seed + runner->run.tid, ++runner->n_draws);
}

/* Above 0, and up to 1. */
static double to_fraction(uint64_t word)
{
        return (double)((word >> 11) + 1) * 0x1p-53;
}

/* At random, the clock's ticks find the thread at the top of its swing, and is_kept() thins them. */
static double periods_to_next(struct runner *runner)
{
        double top_cpus = runner->run.cpus * (1 + runner->run.swing);

        if (runner->run.seed == 0 || top_cpus >= 1)
                return 1 / top_cpus;
        return 1 + floor(log(to_fraction(draw(runner))) / log1p(-top_cpus));
}

/* The threads of a load share the seed, and so swing together. */
static bool is_kept(struct runner *runner, uint64_t time_ns)
{
        double swing = runner->run.swing;
        if (swing <= 0)
                return true;

        double level = 1 + swing * (2 * to_fraction(scramble(~runner->run.seed, time_ns / NS_PER_S)) - 1);
        return to_fraction(draw(runner)) * (1 + swing) <= level;
}

int sampler_add_run(struct sampler *sampler, const struct run *run)
{
        struct runner runner = { .run = *run };

        runner.periods_left = periods_to_next(&runner) - (run->seed ? to_fraction(draw(&runner)) : 0.5 / run->cpus);
        return array_append(&sampler->runners, runner);
}

static const struct made_stack *pick_stack(const struct stack_set *set, struct runner *runner)
{
        size_t low = 0, high = set->stacks.count - 1;

        runner->turn =
                (runner->run.seed ? draw(runner) : runner->turn + set->stride) % set->stacks.items[high].weight_sum;
        while (low < high) {
                size_t middle = (low + high) / 2;

                if (set->stacks.items[middle].weight_sum > runner->turn)
                        high = middle;
                else
                        low = middle + 1;
        }
        return &set->stacks.items[low];
}

struct made_sample {
        struct sample_head head;
        uint64_t period, n_frames;
        uint64_t frames[MADE_FRAMES_MAX + CONTEXT_MARKS_MAX + 1]; /* the cgroup's id follows the last */
};

static void make_sample(const struct sampler *sampler, struct due_sample due, struct made_sample *sample)
{
        const struct run *run = &due.runner->run;
        const struct made_stack *stack = pick_stack(&sampler->sets.items[run->stacks], due.runner);

        for (size_t i = 0; i < stack->n_frames; i++)
                sample->frames[i] = stack->frames[i] + (stack->frames[i] <= INT64_MAX ? run->slide : 0);
        if (run->seed)
                sample->frames[1] += draw(due.runner) % (FUNCTION_BYTES / 8) * 4;
        sample->n_frames = stack->n_frames;
        sample->frames[stack->n_frames] = run->cgroup_id;
        sample->head = (struct sample_head){
                .header = { PERF_RECORD_SAMPLE,
                            stack->frames[0] == (uint64_t)PERF_CONTEXT_KERNEL ? PERF_RECORD_MISC_KERNEL
                                                                              : PERF_RECORD_MISC_USER,
                            (uint16_t)(offsetof(struct made_sample, frames) + 8 * (stack->n_frames + 1)) },
                .ip = sample->frames[1],
                .pid = run->pid,
                .tid = run->tid,
                .time_ns = due.time_ns,
                .cpu = run->cpu,
        };
}

static int collect_due(struct sampler *sampler, struct runner *runner, uint64_t until_ns, uint64_t period_ns)
{
        uint64_t span_ns = saturating_sub(MIN(until_ns, runner->run.end_ns), sampler->now_ns);
        double n_periods = (double)span_ns / (double)period_ns;

        while (runner->periods_left < n_periods) {
                uint64_t time_ns =
                        sampler->now_ns + MIN((uint64_t)(runner->periods_left * (double)period_ns), span_ns - 1);

                if (is_kept(runner, time_ns) &&
                    array_append(&sampler->due, (struct due_sample){ time_ns, runner }) < 0)
                        return -ENOMEM;
                runner->periods_left += periods_to_next(runner);
        }
        runner->periods_left -= n_periods;
        return 0;
}

static int compare_due(const void *a, const void *b)
{
        const struct due_sample *first = a, *second = b;

        if (first->time_ns != second->time_ns)
                return first->time_ns < second->time_ns ? -1 : 1;
        return (first->runner > second->runner) - (first->runner < second->runner);
}

int sampler_advance(struct sampler *sampler, uint64_t until_ns, uint64_t period_ns,
                    int (*take)(void *context, struct perf_event_header *record), void *context)
{
        struct made_sample sample = { .period = period_ns };

        sampler->due.count = 0;
        ARRAY_FOREACH(runner, &sampler->runners)
                if (collect_due(sampler, runner, until_ns, period_ns) < 0)
                        return -ENOMEM;

        array_sort(&sampler->due, compare_due);
        ARRAY_FOREACH(due, &sampler->due) {
                make_sample(sampler, *due, &sample);
                int r = take(context, &sample.head.header);
                if (r < 0)
                        return r;
        }
        sampler_skip(sampler, until_ns);
        return 0;
}

void sampler_skip(struct sampler *sampler, uint64_t until_ns)
{
        sampler->now_ns = until_ns;
        for (size_t i = sampler->runners.count; i-- > 0;)
                if (sampler->runners.items[i].run.end_ns <= until_ns)
                        sampler->runners.items[i] = sampler->runners.items[--sampler->runners.count];
}

void sampler_done(struct sampler *sampler)
{
        ARRAY_FOREACH(set, &sampler->sets) {
                free(set->words);
                array_done(&set->stacks);
        }
        array_done(&sampler->sets);
        array_done(&sampler->runners);
        array_done(&sampler->due);
}
