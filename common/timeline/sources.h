/* The two ways to add an input to the sums. */
#pragma once

#include "sums.h"
#include "vital-sums.h"

#include <perfrec/summary.h>

/* What one thread works with. */
struct timeline_worker {
        const struct timeline_options *options;
        struct timeline_sums sums;
        struct vital_sums vital_sums;
        struct summary summary;
        const struct input *summarized; /* whose that is */
        ARRAY(uint32_t) tasks;          /* in the sums, for each of the summary's */
};

static inline struct profile_task timeline_task_of(const struct timeline_options *options,
                                                   const struct input *input, const struct view *view,
                                                   const char *cgroup)
{
        struct profile_task task = profile_task_of_view(view, options->thread_names);

        task.cgroup = cgroup;
        task.host = input->host;
        task.pid = view->pid;
        return task;
}

static inline int timeline_check_cancel(const struct timeline_options *options, struct error *error)
{
        if (options->cancel && atomic_load_explicit(options->cancel, memory_order_relaxed))
                return error_set(error, -ECANCELED, "Interrupted");
        return 0;
}

/* Leaves the span alone if the input has been deleted. */
int timeline_add_samples(struct timeline_worker *worker, const struct input *input,
                         const struct selection *selection, struct time_span *ret_covered, struct error *error);

/* Whether the summary can answer, as far as the head tells. */
bool timeline_may_use_summary(const struct input *input, const struct selection *selection);
/* Returns 1, or 0 if the summary cannot answer, and then adds nothing. */
int timeline_add_summary(struct timeline_worker *worker, const struct input *input,
                         const struct selection *selection, struct error *error);
