#include "symbols/archivist.h"
#include "symbols/deposit.h"
#include <perfrec/file.h>
#include <perfrec/record.h>
#include <perfrec/symbol-store.h>
#include <perfrec/text.h>
#include <sys/queue.h>
#include <sys/resource.h>

/* One works at a time. The next begins beside it when that is slow, as on a mount that stalls. */
#define WORKERS 3U
#define SLOW_NS NS_PER_S
/* The merge sees a sample up to a tick after it was taken. */
#define HOLD_NS (3 * NS_PER_S)
#define HELD_MAX 1024U
#define IDLE_PATIENCE_NS (10 * NS_PER_S)
#define REST_AFTER_NS (2 * NS_PER_S)
#define CATCH_UP_NS (4 * NS_PER_S)
#define STOP_TIMEOUT_NS (200 * NS_PER_MS)
#define ENTRIES_MAX 16384U
#define USES_MAX 3U
#define OUTCOME_UNKNOWN 1

struct job {
        TAILQ_ENTRY(job) link;
        struct entry *entry;
        uint64_t ticket, started_ns; /* 0 until it starts */
        uint64_t urgent_ns;          /* from when idle priority will not do, since descriptors are open */
        struct origin origin;
        size_t n_uses;
        struct use uses[USES_MAX];
};

/* What is known of one id. */
struct entry {
        int outcome; /* of the last deposit */
        struct job *queued, *running;
        TAILQ_ENTRY(entry) held_link;
        struct origin held;
        uint64_t held_until_ns;
};

struct worker {
        struct archivist *archivist;
        pthread_t thread;
        struct job *job;
};

struct archivist {
        atomic_uint references;
        char store_path[PATH_MAX], helper_path[PATH_MAX];
        struct keeper *keeper;
        size_t held_max, n_workers;
        struct worker workers[WORKERS];

        pthread_mutex_t lock;
        pthread_cond_t news;
        struct symbol_settings settings;
        struct u64map entries;
        TAILQ_HEAD(, job) jobs;   /* by ticket, running or not */
        TAILQ_HEAD(, entry) held; /* oldest first */
        size_t n_held;            /* with the origins that jobs have taken over */
        uint64_t last_ticket, hurried_ticket;
        struct archivist_counts counts;
        struct rate_limit warnings;
        bool stopping;
};

static uint64_t key_of(const struct build_id *id)
{
        return hash_bytes(0, id, sizeof(*id));
}

static void forget_idle_entries(struct archivist *archivist)
{
        _cleanup_(u64map_done) struct u64map all = TAKE_STRUCT(archivist->entries);

        /* Without memory a busy entry is only lost from sight. */
        U64MAP_FOREACH(slot, &all) {
                struct entry *entry = u64map_pointer(slot->value);
                if (entry->queued || entry->running || entry->held.file_fd >= 0)
                        (void)u64map_put_pointer(&archivist->entries, slot->key, entry);
                else
                        free(entry);
        }
}

/* NULL if nothing is to be stored, or without memory. */
static struct entry *find_entry(struct archivist *archivist, const struct build_id *id)
{
        if (archivist->stopping || archivist->settings.level == SYMBOLS_NONE)
                return NULL;

        struct entry *entry = u64map_get_pointer(&archivist->entries, key_of(id));
        if (entry)
                return entry;
        if (archivist->entries.count >= ENTRIES_MAX)
                forget_idle_entries(archivist);
        entry = u64map_ensure(&archivist->entries, key_of(id), sizeof(*entry));
        if (entry)
                *entry = (struct entry){ .outcome = OUTCOME_UNKNOWN, .held = ORIGIN_NONE };
        return entry;
}

static struct origin take_held(struct archivist *archivist, struct entry *entry)
{
        struct origin origin = entry->held;

        if (origin.file_fd >= 0)
                TAILQ_REMOVE(&archivist->held, entry, held_link);
        entry->held = ORIGIN_NONE;
        return origin;
}

/* Unlocks meanwhile: the last descriptor of a deleted file or a detached mount takes long to close. */
static void release(struct archivist *archivist, struct origin origin)
{
        archivist->n_held -= origin.file_fd >= 0;
        pthread_mutex_unlock(&archivist->lock);
        origin_done(&origin);
        pthread_mutex_lock(&archivist->lock);
}

static void job_remove(struct archivist *archivist, struct job *job)
{
        TAILQ_REMOVE(&archivist->jobs, job, link);
        archivist->counts.n_pending--;
        for (size_t i = 0; i < job->n_uses; i++)
                binary_unref(job->uses[i].binary);
        origin_done(&job->origin);
        free(job);
}

void archivist_offer(struct archivist *archivist, const struct build_id *id, int path_fd, uint32_t tid)
{
        _cleanup_(origin_done) struct origin origin = ORIGIN_NONE;
        LOCK_SCOPE(&archivist->lock);

        struct entry *entry = find_entry(archivist, id);
        if (!entry || entry->outcome == 0 || entry->outcome == -EFBIG || archivist->n_held >= archivist->held_max ||
            (entry->held.file_fd >= 0 && entry->held_until_ns > clock_now_ns() + HOLD_NS / 2))
                return;

        /* It takes the place of one that may run out before this process's samples come. */
        struct origin fresh = { .file_fd = fcntl(path_fd, F_DUPFD_CLOEXEC, 0) };
        if (fresh.file_fd < 0)
                return;
        fresh.root_fd = process_open_root(tid);
        origin = take_held(archivist, entry);
        archivist->n_held += origin.file_fd < 0;
        entry->held = fresh;
        entry->held_until_ns = clock_now_ns() + HOLD_NS;
        if (TAILQ_EMPTY(&archivist->held))
                pthread_cond_broadcast(&archivist->news);
        TAILQ_INSERT_TAIL(&archivist->held, entry, held_link);
}

static int copy_held_fd(struct archivist *archivist, const struct build_id *id)
{
        LOCK_SCOPE(&archivist->lock);
        const struct entry *entry = u64map_get_pointer(&archivist->entries, key_of(id));
        if (!entry)
                return -1;

        int fd = entry->held.file_fd < 0 && entry->queued ? entry->queued->origin.file_fd : entry->held.file_fd;
        return fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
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

static struct job *enqueue(struct archivist *archivist, struct entry *entry)
{
        struct job *job = archivist->counts.n_pending < ENTRIES_MAX / 2 ? malloc(sizeof(*job)) : NULL;
        if (!job) {
                archivist->counts.n_failed++;
                return NULL;
        }

        *job = (struct job){
                .entry = entry, .ticket = ++archivist->last_ticket, .urgent_ns = TIME_NEVER, .origin = ORIGIN_NONE
        };
        TAILQ_INSERT_TAIL(&archivist->jobs, job, link);
        archivist->counts.n_pending++;
        pthread_cond_broadcast(&archivist->news);
        return entry->queued = job;
}

void archivist_need(void *context, uint32_t pid, uint32_t tid, const struct mapping *mapping, bool first_in_file)
{
        struct archivist *archivist = context;
        if (streq(mapping->binary->path, VDSO_NAME))
                return;
        if (first_in_file)
                keeper_want_symbols(archivist->keeper, &mapping->binary->id);
        LOCK_SCOPE(&archivist->lock);

        /* Each file checks anew, since the entry may have left with the last one. Another process helps only if the
         * binary was gone. */
        struct entry *entry = find_entry(archivist, &mapping->binary->id);
        if (!entry || (!first_in_file && entry->outcome != OUTCOME_UNKNOWN && entry->outcome != -ENOENT))
                return;

        struct job *job = entry->queued ?: enqueue(archivist, entry);
        if (!job)
                return;
        if (job->n_uses == USES_MAX)
                binary_unref(job->uses[--job->n_uses].binary);
        job->uses[job->n_uses++] =
                (struct use){ binary_ref(mapping->binary), { pid, tid, mapping->start, mapping->end, false } };
        if (job->origin.file_fd < 0 && entry->held.file_fd >= 0) {
                job->urgent_ns = entry->held_until_ns;
                job->origin = take_held(archivist, entry);
        }
}

static bool is_urgent(void *context)
{
        struct worker *worker = context;
        struct archivist *archivist = worker->archivist;
        LOCK_SCOPE(&archivist->lock);

        /* Those that wait behind it count too. */
        uint64_t now_ns = clock_now_ns();
        struct job *job;
        TAILQ_FOREACH(job, &archivist->jobs, link)
        if ((job == worker->job || job->started_ns == 0) &&
            (job->ticket <= archivist->hurried_ticket || job->urgent_ns <= now_ns))
                return true;
        return false;
}

/* When another job may start. */
static uint64_t next_start_ns(const struct archivist *archivist)
{
        uint64_t start_ns = 0;

        for (size_t i = 0; i < WORKERS; i++)
                if (archivist->workers[i].job)
                        start_ns = MAX(start_ns, archivist->workers[i].job->started_ns + SLOW_NS);
        return start_ns;
}

static struct job *next_job(const struct archivist *archivist)
{
        struct job *job = TAILQ_FIRST(&archivist->jobs);

        while (job && job->entry->running)
                job = TAILQ_NEXT(job, link);
        return job;
}

static void count_outcome(struct archivist *archivist, const struct job *job, int r)
{
        struct archivist_counts *counts = &archivist->counts;

        if (r >= 0 || r == job->entry->outcome)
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

static void work(struct worker *worker, struct copier *copier, struct job *job)
{
        struct archivist *archivist = worker->archivist;
        struct entry *entry = job->entry;
        struct deposit deposit = {
                .store_path = archivist->store_path,
                .settings = archivist->settings,
                .keeper = archivist->keeper,
                .copier = copier,
                .held = job->origin,
                .uses = job->uses,
                .n_uses = job->n_uses,
                .seeks_debug_file = entry->outcome != 0,
        };
        bool was_held = job->origin.file_fd >= 0;

        job->origin = ORIGIN_NONE;
        job->started_ns = clock_now_ns();
        job->urgent_ns = MIN(job->urgent_ns, job->started_ns + IDLE_PATIENCE_NS);
        worker->job = entry->running = TAKE_PTR(entry->queued);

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
        archivist->n_held -= was_held;
        entry->outcome = r;
        worker->job = entry->running = NULL;
        job_remove(archivist, job);

        if (warns) {
                pthread_mutex_unlock(&archivist->lock);
                log_warning(r, "Cannot keep a binary in the symbol store: %m");
                pthread_mutex_lock(&archivist->lock);
        }
}

static void *worker_run(void *argument)
{
        struct worker *worker = argument;
        struct archivist *archivist = worker->archivist;
        struct copier copier = { .helper_path = archivist->helper_path, .is_urgent = is_urgent, .context = worker };
        uint64_t rest_ns = TIME_NEVER;

        pthread_mutex_lock(&archivist->lock);
        while (!archivist->stopping) {
                struct entry *oldest = TAILQ_FIRST(&archivist->held);
                struct job *job = next_job(archivist);
                uint64_t now_ns = clock_now_ns(), start_ns = job ? next_start_ns(archivist) : TIME_NEVER;
                uint64_t release_ns = oldest ? oldest->held_until_ns : TIME_NEVER;

                if (release_ns <= now_ns)
                        release(archivist, take_held(archivist, oldest));
                else if (start_ns <= now_ns) {
                        work(worker, &copier, job);
                        rest_ns = copier.helper ? clock_now_ns() + REST_AFTER_NS : TIME_NEVER;
                } else if (rest_ns <= now_ns) {
                        pthread_mutex_unlock(&archivist->lock);
                        copier_rest(&copier);
                        rest_ns = TIME_NEVER;
                        pthread_mutex_lock(&archivist->lock);
                } else
                        condition_wait_until(&archivist->news, &archivist->lock,
                                             MIN(MIN(start_ns, release_ns), rest_ns));
        }
        pthread_mutex_unlock(&archivist->lock);

        copier_rest(&copier);
        archivist_unref(archivist);
        return NULL;
}

int archivist_start(const char *store_path, struct keeper *keeper, struct archivist **ret, struct error *error)
{
        struct archivist *archivist = calloc(1, sizeof(*archivist));
        struct rlimit descriptors = { 0 };

        if (!archivist)
                return error_no_memory(error);
        atomic_init(&archivist->references, 1);
        archivist->keeper = keeper_ref(keeper);
        pthread_mutex_init(&archivist->lock, NULL);
        pthread_cond_init(&archivist->news, NULL);
        TAILQ_INIT(&archivist->jobs);
        TAILQ_INIT(&archivist->held);
        text_copy(archivist->store_path, sizeof(archivist->store_path), store_path);
        getrlimit(RLIMIT_NOFILE, &descriptors);
        archivist->held_max = (size_t)MIN(HELD_MAX, descriptors.rlim_cur / 32);

        int r = helper_find(archivist->helper_path, error);
        while (r >= 0 && archivist->n_workers < WORKERS) {
                struct worker *worker = &archivist->workers[archivist->n_workers];

                worker->archivist = archivist;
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
        pthread_cond_broadcast(&archivist->news);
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

        for (struct job *job = TAILQ_FIRST(&archivist->jobs), *next; job; job = next) {
                next = TAILQ_NEXT(job, link);
                job_remove(archivist, job);
        }
        U64MAP_FOREACH(slot, &archivist->entries)
                origin_done(&((struct entry *)u64map_pointer(slot->value))->held);
        u64map_done_free(&archivist->entries);
        keeper_unref(archivist->keeper);
        free(archivist);
}

void archivist_configure(struct archivist *archivist, struct symbol_settings settings)
{
        LOCK_SCOPE(&archivist->lock);
        archivist->settings = settings;
        forget_idle_entries(archivist);
}

bool archivist_has_caught_up(struct archivist *archivist, struct archivist_wait *wait)
{
        LOCK_SCOPE(&archivist->lock);
        if (wait->deadline_ns == 0) {
                *wait = (struct archivist_wait){ archivist->last_ticket, clock_now_ns() + CATCH_UP_NS };
                archivist->hurried_ticket = archivist->last_ticket;
        }

        const struct job *oldest = TAILQ_FIRST(&archivist->jobs);
        return !oldest || oldest->ticket > wait->ticket || clock_now_ns() >= wait->deadline_ns;
}

struct archivist_counts archivist_counts(struct archivist *archivist)
{
        LOCK_SCOPE(&archivist->lock);
        return archivist->counts;
}
