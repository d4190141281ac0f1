/* Makes up the samples that cpu-clock would take of some threads. */
#pragma once

#include <perfrec/array.h>
#include <perfrec/record.h>

#define MADE_SAMPLE_FIELDS (SAMPLE_HEAD_FIELDS | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_CGROUP)
#define MADE_FRAMES_MAX 127U
/* Every function has this size. The first of a binary starts at this offset too. */
#define FUNCTION_BYTES 256U

/* A thread that works from now on. */
struct run {
        uint32_t pid, tid, cpu;
        uint32_t stacks; /* the number of a set */
        uint64_t cgroup_id, end_ns;
        uint64_t slide; /* is added to user addresses */
        uint64_t seed;  /* 0 for evenly spaced samples, whose stacks take turns */
        double cpus;    /* with the swing, at most 1 */
        double swing;   /* each second's level is drawn from within this part above and below */
};

struct made_stack {
        uint64_t weight_sum; /* of this one and those before it */
        const uint64_t *frames;
        size_t n_frames;
};

struct stack_set {
        uint64_t *words, stride;
        ARRAY(struct made_stack) stacks;
};

struct runner {
        struct run run;
        double periods_left; /* until its next sample */
        uint64_t n_draws, turn;
};

struct due_sample {
        uint64_t time_ns;
        struct runner *runner;
};

/* All zeroes is empty. */
struct sampler {
        uint64_t now_ns;
        ARRAY(struct stack_set) sets;
        ARRAY(struct runner) runners;
        ARRAY(struct due_sample) due;
};

/* Adds the next set. The first word is a number that has no factor in common with the sum of the weights. Each
 * stack is a weight, a count, and a callchain of that many words. */
int sampler_add_stacks(struct sampler *sampler, const uint64_t *words, size_t n_words);
int sampler_add_run(struct sampler *sampler, const struct run *run);

/* Shows the samples before this time, in order. */
int sampler_advance(struct sampler *sampler, uint64_t until_ns, uint64_t period_ns,
                    int (*take)(void *context, struct perf_event_header *record), void *context);
void sampler_skip(struct sampler *sampler, uint64_t until_ns);
void sampler_done(struct sampler *sampler);
