/* The binaries that wait to be stored or are being stored, and how each fared the last time. The caller locks. */
#pragma once

#include "symbols/deposit.h"
#include <sys/queue.h>

#define JOB_USES_MAX 3U
#define OUTCOME_UNKNOWN 1

/* What is known of one id. */
struct dossier {
        int outcome;           /* of the last deposit */
        struct binary *failed; /* NULL unless that failed */
        uint64_t failed_ns;
        struct deposit_job *queued, *running;
};

struct deposit_job {
        TAILQ_ENTRY(deposit_job) link;
        struct dossier *dossier;
        uint64_t ticket, started_ns; /* 0 until it starts */
        uint64_t urgent_ns;          /* from when idle priority will not do */
        struct origin origin;
        size_t n_uses;
        struct use uses[JOB_USES_MAX];
};

struct deposit_jobs {
        struct u64map dossiers;
        TAILQ_HEAD(, deposit_job) by_ticket; /* running or not */
        size_t count;
        uint64_t last_ticket, hurried_ticket;
};

void jobs_init(struct deposit_jobs *jobs);
void jobs_done(struct deposit_jobs *jobs);

/* NULL without memory. */
struct dossier *jobs_dossier(struct deposit_jobs *jobs, uint64_t key);
void jobs_forget_outcomes(struct deposit_jobs *jobs);

/* Adds the use to the dossier's queued job, which it makes if need be. NULL if there is no room. */
struct deposit_job *jobs_add(struct deposit_jobs *jobs, struct dossier *dossier, struct use use);
/* The oldest whose binary nobody is working on, or NULL. */
struct deposit_job *jobs_next(const struct deposit_jobs *jobs);
void job_start(struct deposit_job *job, uint64_t now_ns);
/* Whether this running job is urgent, or one that waits behind it. */
bool jobs_press_on(const struct deposit_jobs *jobs, const struct deposit_job *running, uint64_t now_ns);
/* Frees the job. */
void jobs_finish(struct deposit_jobs *jobs, struct deposit_job *job, int outcome);
