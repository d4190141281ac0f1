#include "unwind/unwinder.h"
#include "resolve/helper.h"
#include "unwind/workers.h"

/* One thread unwinds the samples of at least so many CPUs. */
#define CPUS_PER_WORKER 2

struct unwinder {
        struct tables *tables;
        struct workers *workers;
};

int unwinder_new(struct archivist *archivist, struct unwinder **ret, struct error *error)
{
        char helper_path[PATH_MAX];

        int r = helper_find(helper_path, error);
        if (r < 0)
                return r;

        struct unwinder *unwinder = malloc(sizeof(*unwinder));
        if (!unwinder)
                return error_no_memory(error);
        unwinder->tables = tables_new(helper_path, archivist);
        unwinder->workers = workers_new((size_t)sysconf(_SC_NPROCESSORS_ONLN) / CPUS_PER_WORKER);
        if (!unwinder->tables || !unwinder->workers) {
                unwinder_free(unwinder);
                return error_no_memory(error);
        }
        *ret = unwinder;
        return 0;
}

void unwinder_free(struct unwinder *unwinder)
{
        if (!unwinder)
                return;
        workers_free(unwinder->workers);
        tables_stop(unwinder->tables);
        free(unwinder);
}

void unwinder_settle(struct unwinder *unwinder, uint64_t now_ns)
{
        tables_settle(unwinder->tables, now_ns);
}

static enum table_state state_of_wanted(const struct unwinder *unwinder, const struct unwind_job *job,
                                        uint64_t now_ns)
{
        const struct unwind_table *table;

        return tables_find(unwinder->tables, &job->wanted.binary->id, now_ns, &table);
}

bool unwinder_is_awaited(const struct unwinder *unwinder, const struct unwind_job *job, uint64_t now_ns)
{
        return job->wanted.binary && now_ns < job->deadline_ns &&
               state_of_wanted(unwinder, job, now_ns) == TABLE_COMING;
}

struct round {
        const struct tables *tables;
        struct unwind_job *const *jobs;
        uint64_t now_ns;
};

static void run_job(void *context, size_t index)
{
        const struct round *round = context;

        unwind_job_run(round->jobs[index], round->tables, round->now_ns);
}

void unwinder_run(struct unwinder *unwinder, struct unwind_job *const *jobs, size_t n_jobs, uint64_t now_ns)
{
        workers_run(unwinder->workers, n_jobs, run_job, &(struct round){ unwinder->tables, jobs, now_ns });

        for (size_t i = 0; i < n_jobs; i++) {
                struct unwind_job *job = jobs[i];

                if (job->wanted.binary && state_of_wanted(unwinder, job, now_ns) == TABLE_UNASKED &&
                    !tables_order(unwinder->tables, job->view->pid, job->view->tid, &job->wanted, now_ns))
                        job->deadline_ns = 0;
        }
}
