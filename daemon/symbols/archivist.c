#include "symbols/archivist.h"
#include "foreign-files.h"
#include "symbols/holds.h"
#include "symbols/jobs.h"
#include <perfrec/file.h>
#include <perfrec/record.h>
#include <perfrec/symbol-store.h>
#include <perfrec/text.h>

/* One works at a time. The next begins beside it when that is slow, as on a mount that stalls. */
#define WORKERS 3U
#define SLOW_NS NS_PER_S
/* A familiar file is offered only now and then, and the merge sees a sample up to a tick after it was taken. */
#define HOLD_NS (3 * NS_PER_S)
#define HOLD_LEFT_MIN_NS (FAMILIAR_NS + 3 * NS_PER_S / 2)
#define HELD_MAX 1024U
#define REST_AFTER_NS (2 * NS_PER_S)
#define CATCH_UP_NS (4 * NS_PER_S)
#define STOP_TIMEOUT_NS (200 * NS_PER_MS)

struct worker {
        struct archivist *archivist;
        pthread_t thread;
        pthread_cond_t wake;
        bool is_waiting;
        struct deposit_job *job;
};

struct archivist {
        atomic_uint references;
        char store_path[PATH_MAX], helper_path[PATH_MAX];
        struct keeper *keeper;
        size_t held_max, n_workers;
        struct worker workers[WORKERS];

        pthread_mutex_t lock;
        struct symbol_settings settings;
        struct deposit_jobs jobs;
        struct holds holds;
        size_t n_held_by_jobs;
        struct archivist_counts counts;
        struct rate_limit warnings;
        bool stopping;
};

/* NULL if nothing is to be stored, or without memory. */
static struct dossier *find_dossier(struct archivist *archivist, const struct build_id *id)
{
        if (archivist->stopping || archivist->settings.level == SYMBOLS_NONE)
                return NULL;
        return jobs_dossier(&archivist->jobs, build_id_key(id));
}

/* NULL if there is none, or it has to wait for one that runs. */
static struct deposit_job *job_to_start(const struct archivist *archivist, uint64_t now_ns)
{
        for (size_t i = 0; i < WORKERS; i++)
                if (archivist->workers[i].job && now_ns < archivist->workers[i].job->started_ns + SLOW_NS)
                        return NULL;
        return jobs_next(&archivist->jobs);
}

/* Always the first that waits, so that one helper is enough as a rule. */
static void wake_worker_if_needed(struct archivist *archivist, uint64_t now_ns)
{
        if (!job_to_start(archivist, now_ns) && !holds_first_expired(&archivist->holds, now_ns))
                return;
        for (size_t i = 0; i < WORKERS; i++)
                if (archivist->workers[i].is_waiting) {
                        pthread_cond_signal(&archivist->workers[i].wake);
                        return;
                }
}

void archivist_watch(struct archivist *archivist, uint64_t now_ns)
{
        LOCK_SCOPE(&archivist->lock);
        wake_worker_if_needed(archivist, now_ns);
}

void archivist_offer(struct archivist *archivist, const struct build_id *id, int path_fd, uint32_t tid)
{
        _cleanup_(origin_done) struct origin fresh = ORIGIN_NONE, replaced = ORIGIN_NONE;
        LOCK_SCOPE(&archivist->lock);
        const struct dossier *dossier = find_dossier(archivist, id);
        struct hold *hold = holds_find(&archivist->holds, build_id_key(id));
        uint64_t now_ns = clock_now_ns();

        if (!dossier || dossier->outcome == 0 || dossier->outcome == -EFBIG ||
            archivist->holds.by_key.count + archivist->n_held_by_jobs >= archivist->held_max ||
            (hold && hold->until_ns > now_ns + HOLD_LEFT_MIN_NS))
                return;

        fresh.file_fd = fcntl(path_fd, F_DUPFD_CLOEXEC, 0);
        if (fresh.file_fd < 0)
                return;
        fresh.root_fd = process_open_root(tid);
        if (hold)
                replaced = holds_take(&archivist->holds, hold);
        (void)holds_add(&archivist->holds, build_id_key(id), &fresh, now_ns + HOLD_NS);
}

static int copy_held_fd(struct archivist *archivist, const struct build_id *id)
{
        LOCK_SCOPE(&archivist->lock);
        const struct hold *hold = holds_find(&archivist->holds, build_id_key(id));
        const struct dossier *dossier = u64map_get_pointer(&archivist->jobs.dossiers, build_id_key(id));

        if (hold)
                return fcntl(hold->origin.file_fd, F_DUPFD_CLOEXEC, 0);
        return dossier && dossier->queued ? fcntl(dossier->queued->origin.file_fd, F_DUPFD_CLOEXEC, 0) : -1;
}

int archivist_lend(struct archivist *archivist, const struct build_id *id)
{
        int fd = copy_held_fd(archivist, id);

        if (fd < 0)
                fd = open(PATH_FORMAT("%s/" SYMBOL_STORE_NAME "/%s", archivist->store_path,
                                      SYMBOL_PATH(id, SYMBOL_FILE_ELF)),
                          O_PATH | O_NOFOLLOW | O_CLOEXEC);
        return fd < 0 ? -errno : fd;
}

void archivist_need(void *context, uint32_t pid, uint32_t tid, const struct mapping *mapping, bool first_in_file)
{
        struct archivist *archivist = context;
        const struct build_id *id = &mapping->binary->id;

        if (streq(mapping->binary->path, VDSO_NAME))
                return;
        if (first_in_file)
                keeper_want_symbols(archivist->keeper, id);
        LOCK_SCOPE(&archivist->lock);

        /* Each file checks anew, since the entry may have left with the last one. Another process helps only if the
         * binary was gone. */
        struct dossier *dossier = find_dossier(archivist, id);
        if (!dossier || (!first_in_file && dossier->outcome != OUTCOME_UNKNOWN && dossier->outcome != -ENOENT))
                return;

        struct deposit_job *job = jobs_add(&archivist->jobs, dossier, use_of(pid, tid, mapping));
        if (!job) {
                archivist->counts.n_failed++;
                return;
        }

        struct hold *hold = holds_find(&archivist->holds, build_id_key(id));
        if (hold && job->origin.file_fd < 0) {
                job->urgent_ns = MIN(job->urgent_ns, hold->until_ns);
                job->origin = holds_take(&archivist->holds, hold);
                archivist->n_held_by_jobs++;
        }
        wake_worker_if_needed(archivist, clock_now_ns());
}

static bool is_urgent(void *context)
{
        struct worker *worker = context;
        LOCK_SCOPE(&worker->archivist->lock);

        return jobs_press_on(&worker->archivist->jobs, worker->job, clock_now_ns());
}

static void count_outcome(struct archivist *archivist, const struct deposit_job *job, int r)
{
        struct archivist_counts *counts = &archivist->counts;

        if (r >= 0 || r == job->dossier->outcome)
                return;
        if (r == -ENOENT)
                counts->n_gone++;
        else if (r == -EFBIG)
                counts->n_too_large++;
        else if (r == -EACCES)
                counts->n_unreadable++;
        else
                counts->n_failed++;
}

static void work(struct worker *worker, struct copier *copier, struct deposit_job *job)
{
        struct archivist *archivist = worker->archivist;
        struct deposit deposit = {
                .store_path = archivist->store_path,
                .settings = archivist->settings,
                .keeper = archivist->keeper,
                .copier = copier,
                .held = job->origin,
                .uses = job->uses,
                .n_uses = job->n_uses,
                .seeks_debug_file = job->dossier->outcome != 0,
        };
        bool was_held = job->origin.file_fd >= 0;

        job->origin = ORIGIN_NONE;
        job_start(job, clock_now_ns());
        worker->job = job;

        pthread_mutex_unlock(&archivist->lock);
        int r = deposit_run(&deposit);
        origin_done(&deposit.held);
        pthread_mutex_lock(&archivist->lock);

        uint64_t n_failed_before = archivist->counts.n_failed;
        count_outcome(archivist, job, r);
        bool warns = archivist->counts.n_failed > n_failed_before &&
                     rate_limit_allows(&archivist->warnings, clock_now_ns(), NS_PER_MINUTE);
        archivist->counts.n_stored += deposit.n_files_added;
        archivist->counts.n_stored_bytes += deposit.n_bytes_added;
        archivist->n_held_by_jobs -= was_held;
        jobs_finish(&archivist->jobs, TAKE_PTR(worker->job), r);

        if (warns) {
                pthread_mutex_unlock(&archivist->lock);
                if (r == -EDQUOT)
                        log_warning(r, "The budget has no room for a binary in the symbol store. A larger keep "
                                       "gives it more.");
                else
                        log_warning(r, "Cannot keep a binary in the symbol store: %m");
                pthread_mutex_lock(&archivist->lock);
        }
}

/* Unlocks meanwhile: the last descriptor of a deleted file or a detached mount takes long to close. */
static void release(struct archivist *archivist, struct hold *hold)
{
        struct origin origin = holds_take(&archivist->holds, hold);

        pthread_mutex_unlock(&archivist->lock);
        origin_done(&origin);
        pthread_mutex_lock(&archivist->lock);
}

static void *worker_run(void *argument)
{
        struct worker *worker = argument;
        struct archivist *archivist = worker->archivist;
        struct copier copier = { .helper_path = archivist->helper_path, .is_urgent = is_urgent, .context = worker };
        uint64_t rest_ns = TIME_NEVER;

        pthread_mutex_lock(&archivist->lock);
        while (!archivist->stopping) {
                uint64_t now_ns = clock_now_ns();
                struct hold *expired = holds_first_expired(&archivist->holds, now_ns);
                struct deposit_job *job = job_to_start(archivist, now_ns);

                if (expired)
                        release(archivist, expired);
                else if (job) {
                        work(worker, &copier, job);
                        rest_ns = copier.helper ? clock_now_ns() + REST_AFTER_NS : TIME_NEVER;
                } else if (rest_ns <= now_ns) {
                        pthread_mutex_unlock(&archivist->lock);
                        copier_rest(&copier);
                        rest_ns = TIME_NEVER;
                        pthread_mutex_lock(&archivist->lock);
                } else {
                        worker->is_waiting = true;
                        condition_wait_until(&worker->wake, &archivist->lock, rest_ns);
                        worker->is_waiting = false;
                }
        }
        pthread_mutex_unlock(&archivist->lock);

        copier_rest(&copier);
        archivist_unref(archivist);
        return NULL;
}

int archivist_start(const char *store_path, struct keeper *keeper, struct archivist **ret, struct error *error)
{
        struct archivist *archivist = calloc(1, sizeof(*archivist));
        if (!archivist)
                return error_no_memory(error);
        atomic_init(&archivist->references, 1);
        archivist->keeper = keeper_ref(keeper);
        pthread_mutex_init(&archivist->lock, NULL);
        jobs_init(&archivist->jobs);
        holds_init(&archivist->holds);
        text_copy(archivist->store_path, sizeof(archivist->store_path), store_path);
        archivist->held_max = descriptors_to_spare(HELD_MAX);

        int r = helper_find(archivist->helper_path, error);
        while (r >= 0 && archivist->n_workers < WORKERS) {
                struct worker *worker = &archivist->workers[archivist->n_workers];

                worker->archivist = archivist;
                pthread_cond_init(&worker->wake, NULL);
                r = thread_start(&worker->thread, "archivist", worker_run, worker);
                if (r < 0)
                        error_set(error, r, "Cannot start a thread for the symbol store: %m");
                else
                        archivist_ref(archivist)->n_workers++;
        }
        if (r < 0)
                archivist_stop(archivist);
        else
                *ret = archivist;
        return r;
}

void archivist_stop(struct archivist *archivist)
{
        if (!archivist)
                return;

        pthread_mutex_lock(&archivist->lock);
        archivist->stopping = true;
        for (size_t i = 0; i < archivist->n_workers; i++)
                pthread_cond_signal(&archivist->workers[i].wake);
        pthread_mutex_unlock(&archivist->lock);

        uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
        for (size_t i = 0; i < archivist->n_workers; i++)
                thread_join_until(archivist->workers[i].thread, deadline_ns);
        archivist_unref(archivist);
}

struct archivist *archivist_ref(struct archivist *archivist)
{
        atomic_fetch_add(&archivist->references, 1);
        return archivist;
}

void archivist_unref(struct archivist *archivist)
{
        if (!archivist || atomic_fetch_sub(&archivist->references, 1) > 1)
                return;

        jobs_done(&archivist->jobs);
        holds_done(&archivist->holds);
        keeper_unref(archivist->keeper);
        free(archivist);
}

void archivist_configure(struct archivist *archivist, struct symbol_settings settings)
{
        LOCK_SCOPE(&archivist->lock);
        archivist->settings = settings;
        jobs_forget_outcomes(&archivist->jobs);
}

bool archivist_has_caught_up(struct archivist *archivist, struct archivist_wait *wait)
{
        LOCK_SCOPE(&archivist->lock);
        if (wait->deadline_ns == 0) {
                *wait = (struct archivist_wait){ archivist->jobs.last_ticket, clock_now_ns() + CATCH_UP_NS };
                archivist->jobs.hurried_ticket = wait->ticket;
        }

        const struct deposit_job *oldest = TAILQ_FIRST(&archivist->jobs.by_ticket);
        return !oldest || oldest->ticket > wait->ticket || clock_now_ns() >= wait->deadline_ns;
}

struct archivist_counts archivist_counts(struct archivist *archivist)
{
        LOCK_SCOPE(&archivist->lock);
        archivist->counts.n_pending = archivist->jobs.count;
        return archivist->counts;
}

size_t archivist_failures(struct archivist *archivist, uint64_t since_ns,
                          struct archivist_failure ret[static ARCHIVIST_CAUSES_MAX])
{
        size_t count = 0;
        LOCK_SCOPE(&archivist->lock);

        U64MAP_FOREACH(slot, &archivist->jobs.dossiers) {
                const struct dossier *dossier = u64map_pointer(slot->value);
                size_t i = 0;

                if (!dossier->failed || dossier->failed_ns < since_ns)
                        continue;
                while (i < count && ret[i].code != dossier->outcome)
                        i++;
                if (i == ARCHIVIST_CAUSES_MAX)
                        continue;
                if (i == count) {
                        ret[count++] = (struct archivist_failure){ .code = dossier->outcome };
                        text_copy(ret[i].path, sizeof(ret[i].path), dossier->failed->path);
                }
                ret[i].count++;
        }
        return count;
}
