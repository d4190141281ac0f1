/* Turns the registers and stacks of samples into callchains, a batch at a time. It belongs to the merge thread. */
#pragma once

#include "unwind/job.h"

struct unwinder;

int unwinder_new(struct archivist *archivist, struct unwinder **ret, struct error *error);
void unwinder_free(struct unwinder *unwinder);

/* Finishes those jobs that it can, and orders the tables that the others need. One past its deadline is always
 * finished. */
void unwinder_run(struct unwinder *unwinder, struct unwind_job *const *jobs, size_t n_jobs, uint64_t now_ns);
/* Takes in the tables that have come. */
void unwinder_settle(struct unwinder *unwinder, uint64_t now_ns);
/* Whether running the job now would get it no further. */
bool unwinder_is_awaited(const struct unwinder *unwinder, const struct unwind_job *job, uint64_t now_ns);
