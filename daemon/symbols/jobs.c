#include "symbols/jobs.h"

#define DOSSIERS_MAX 16384U
#define JOBS_MAX (DOSSIERS_MAX / 2)
/* The names must be on the disk by the time that a power cut may no longer cost their samples. */
#define IDLE_PATIENCE_NS (3 * NS_PER_S)

void jobs_init(struct deposit_jobs *jobs)
{
        *jobs = (struct deposit_jobs){ .by_ticket = TAILQ_HEAD_INITIALIZER(jobs->by_ticket) };
}

static void job_free(struct deposit_job *job)
{
        for (size_t i = 0; i < job->n_uses; i++)
                binary_unref(job->uses[i].binary);
        origin_done(&job->origin);
        free(job);
}

static void dossier_free(struct dossier *dossier)
{
        binary_unref(dossier->failed);
        free(dossier);
}

void jobs_done(struct deposit_jobs *jobs)
{
        for (struct deposit_job *job = TAILQ_FIRST(&jobs->by_ticket), *next; job; job = next) {
                next = TAILQ_NEXT(job, link);
                job_free(job);
        }
        U64MAP_FOREACH(slot, &jobs->dossiers)
                dossier_free(u64map_pointer(slot->value));
        u64map_done(&jobs->dossiers);
}

void jobs_forget_outcomes(struct deposit_jobs *jobs)
{
        _cleanup_(u64map_done) struct u64map all = TAKE_STRUCT(jobs->dossiers);

        /* Without memory a busy dossier is only lost from sight. */
        U64MAP_FOREACH(slot, &all) {
                struct dossier *dossier = u64map_pointer(slot->value);
                if (dossier->queued || dossier->running)
                        (void)u64map_put_pointer(&jobs->dossiers, slot->key, dossier);
                else
                        dossier_free(dossier);
        }
}

struct dossier *jobs_dossier(struct deposit_jobs *jobs, uint64_t key)
{
        struct dossier *dossier = u64map_get_pointer(&jobs->dossiers, key);
        if (dossier)
                return dossier;

        if (jobs->dossiers.count >= DOSSIERS_MAX)
                jobs_forget_outcomes(jobs);
        dossier = u64map_ensure(&jobs->dossiers, key, sizeof(*dossier));
        if (dossier)
                dossier->outcome = OUTCOME_UNKNOWN;
        return dossier;
}

static struct deposit_job *enqueue(struct deposit_jobs *jobs, struct dossier *dossier)
{
        struct deposit_job *job = jobs->count < JOBS_MAX ? malloc(sizeof(*job)) : NULL;
        if (!job)
                return NULL;

        *job = (struct deposit_job){ .dossier = dossier,
                                     .ticket = ++jobs->last_ticket,
                                     .urgent_ns = clock_now_ns() + IDLE_PATIENCE_NS,
                                     .origin = ORIGIN_NONE };
        TAILQ_INSERT_TAIL(&jobs->by_ticket, job, link);
        jobs->count++;
        return dossier->queued = job;
}

struct deposit_job *jobs_add(struct deposit_jobs *jobs, struct dossier *dossier, struct use use)
{
        struct deposit_job *job = dossier->queued ?: enqueue(jobs, dossier);
        if (!job)
                return NULL;

        if (job->n_uses == JOB_USES_MAX)
                binary_unref(job->uses[--job->n_uses].binary);
        binary_ref(use.binary);
        job->uses[job->n_uses++] = use;
        return job;
}

struct deposit_job *jobs_next(const struct deposit_jobs *jobs)
{
        struct deposit_job *job = TAILQ_FIRST(&jobs->by_ticket);

        while (job && job->dossier->running)
                job = TAILQ_NEXT(job, link);
        return job;
}

void job_start(struct deposit_job *job, uint64_t now_ns)
{
        job->started_ns = now_ns;
        job->dossier->running = TAKE_PTR(job->dossier->queued);
}

bool jobs_press_on(const struct deposit_jobs *jobs, const struct deposit_job *running, uint64_t now_ns)
{
        for (const struct deposit_job *job = TAILQ_FIRST(&jobs->by_ticket); job; job = TAILQ_NEXT(job, link))
                if ((job == running || job->started_ns == 0) &&
                    (job->ticket <= jobs->hurried_ticket || job->urgent_ns <= now_ns))
                        return true;
        return false;
}

void jobs_finish(struct deposit_jobs *jobs, struct deposit_job *job, int outcome)
{
        binary_unref(job->dossier->failed);
        job->dossier->failed = outcome < 0 ? binary_ref(job->uses[0].binary) : NULL;
        job->dossier->failed_ns = clock_now_ns();
        job->dossier->outcome = outcome;
        job->dossier->running = NULL;
        TAILQ_REMOVE(&jobs->by_ticket, job, link);
        jobs->count--;
        job_free(job);
}
