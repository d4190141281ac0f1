/* Runs independent jobs on the CPUs that the process may use. */
#pragma once

#include <perfrec/error.h>

#define PARALLEL_WORKERS_MAX 64U

/* From 1 to the least of the CPUs, PARALLEL_WORKERS_MAX, and how many the work is worth. */
unsigned parallel_workers(uint64_t n_worthwhile);

/* The worker is below n_workers, and runs one job at a time: it can index what jobs must not share. */
typedef int parallel_job(void *context, size_t index, unsigned worker, struct error *error);

/* Jobs begin in the order of their indexes, and none begins after one has failed. The result is that of the failed
 * job with the lowest index, as on one CPU. The caller is worker 0, and does the share of threads that cannot be
 * made. The others block all signals. */
int parallel_run(size_t n_jobs, unsigned n_workers, parallel_job *job, void *context, struct error *error);
