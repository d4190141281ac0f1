/* The unwinding of one sample, whose record is rewritten in place. */
#pragma once

#include "unwind/outcome.h"
#include "unwind/tables.h"
#include <perfrec/view.h>

#define UNWOUND_FRAMES_MAX 1024U

/* How many frames a rewritten chain has at most, the kernel's included, for an attr's sample_max_stack. */
static inline uint16_t unwind_depth_limit(uint16_t max_frames)
{
        return max_frames > 0 && max_frames < UNWOUND_FRAMES_MAX ? max_frames : UNWOUND_FRAMES_MAX;
}

struct unwind_job {
        struct sample *sample;
        const struct view *view;
        uint64_t deadline_ns;

        struct mapping wanted;      /* whose table the last run lacked; else its binary is NULL */
        enum stack_outcome outcome; /* once it is done; STACK_OUTCOMES for a thread with no user space */
};

/* Its sample then has neither registers nor stack. */
static inline bool unwind_job_is_done(const struct unwind_job *job)
{
        return job->sample->unwind_offset == 0;
}

/* Before the deadline, it leaves the sample alone if a table is yet to come. */
void unwind_job_run(struct unwind_job *job, const struct tables *tables, uint64_t now_ns);
/* Leaves the sample with the frame pointers' chain. */
void unwind_job_give_up(struct unwind_job *job);
