#include <perfrec/parallel.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

/* The most CPUs that a kernel can be built for. */
#define MASK_CPUS 8192U

struct jobs {
        parallel_job *function;
        void *context;
        size_t count;
        atomic_size_t next;
};

struct worker {
        struct jobs *jobs;
        pthread_t thread;
        size_t index; /* of its last job */
        unsigned number;
        int result;
        struct error error;
};

unsigned parallel_workers(uint64_t n_worthwhile)
{
        cpu_set_t mask[MASK_CPUS / CPU_SETSIZE];

        if (n_worthwhile <= 1 || sched_getaffinity(0, sizeof(mask), mask) < 0)
                return 1;

        unsigned n_cpus = (unsigned)CPU_COUNT_S(sizeof(mask), mask);
        return (unsigned)MIN(MIN(n_cpus, PARALLEL_WORKERS_MAX), n_worthwhile);
}

static void *work(void *argument)
{
        struct worker *worker = argument;
        struct jobs *jobs = worker->jobs;

        while ((worker->index = atomic_fetch_add(&jobs->next, 1)) < jobs->count) {
                worker->result = jobs->function(jobs->context, worker->index, worker->number, &worker->error);
                if (worker->result < 0) {
                        atomic_store(&jobs->next, jobs->count);
                        break;
                }
        }
        return NULL;
}

static int start_worker(struct worker *worker)
{
        pthread_attr_t attributes;
        sigset_t all;

        sigfillset(&all);
        pthread_attr_init(&attributes);
        int r = pthread_attr_setsigmask_np(&attributes, &all)
                        ?: pthread_create(&worker->thread, &attributes, work, worker);
        pthread_attr_destroy(&attributes);
        return -r;
}

int parallel_run(size_t n_jobs, unsigned n_workers, parallel_job *job, void *context, struct error *error)
{
        struct jobs jobs = { .function = job, .context = context, .count = n_jobs };
        struct worker workers[PARALLEL_WORKERS_MAX];
        const struct worker *failed = NULL;
        unsigned count = 1;

        for (; count < MIN(n_workers, PARALLEL_WORKERS_MAX) && count < n_jobs; count++) {
                workers[count] = (struct worker){ .jobs = &jobs, .number = count };
                if (start_worker(&workers[count]) < 0)
                        break;
        }
        workers[0] = (struct worker){ .jobs = &jobs };
        work(&workers[0]);

        for (const struct worker *worker = workers; worker < workers + count; worker++) {
                if (worker > workers)
                        pthread_join(worker->thread, NULL);
                if (worker->result < 0 && (!failed || worker->index < failed->index))
                        failed = worker;
        }
        if (!failed)
                return 0;
        *error = failed->error;
        return failed->result;
}
