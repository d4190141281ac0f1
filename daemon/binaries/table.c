#include "binaries/table.h"
#include "binaries/jit.h"
#include "binaries/kernel.h"
#include "binaries/look-up.h"
#include "binaries/unwind-tables.h"
#include <perfrec/log.h>
#include <perfrec/mounts.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <sys/random.h>
#include <sys/resource.h>

/* Entries that have work or hold something stay beyond the first limit. */
#define ENTRIES_KEPT 2048U
#define ENTRIES_MAX 16384U
#define HELD_MAX 1024U
#define HOLD_FOR_JOBS_NS (30 * NS_PER_S)
#define CATCH_UP_NS (4 * NS_PER_S)
/* A server gets less, until a file's headers have been read. */
#define SERVER_TIMEOUT_NS (2 * NS_PER_S)

int sightings_add(struct sightings *sightings, struct sighting sighting)
{
        int r = array_append(sightings, sighting);
        if (r >= 0)
                binary_ref(sighting.binary);
        if (r >= 0 && sighting.copy)
                binary_ref(sighting.copy);
        return r;
}

void sightings_done(struct sightings *sightings)
{
        ARRAY_FOREACH(sighting, sightings) {
                binary_unref(sighting->binary);
                binary_unref(sighting->copy);
        }
        array_done(sightings);
}

static void entry_free(struct file_entry *entry)
{
        mapped_file_done(&entry->held);
        names_done(&entry->early_names);
        names_done(&entry->early_table);
        sightings_done(&entry->unidentified);
        sightings_done(&entry->touches);
        binary_unref(entry->whole_sighting.binary);
        binary_unref(entry->first);
        free(entry);
}

/* One that is in use goes to the back, so that each is looked at only now and then. */
static void forget_oldest(struct binaries *binaries)
{
        struct file_entry *entry = TAILQ_FIRST(&binaries->by_use);

        TAILQ_REMOVE(&binaries->by_use, entry, use_link);
        if (entry->n_jobs > 0 || entry->held_until_ns > 0) {
                TAILQ_INSERT_TAIL(&binaries->by_use, entry, use_link);
                return;
        }
        u64map_remove(&binaries->entries, entry->key);
        entry_free(entry);
}

static struct file_entry *add_entry(struct binaries *binaries, struct binary *binary, uint64_t key)
{
        for (int i = 0; i < 2 && binaries->entries.count >= ENTRIES_KEPT; i++)
                forget_oldest(binaries);

        struct file_entry *entry = binaries->entries.count < ENTRIES_MAX
                                           ? u64map_ensure(&binaries->entries, key, sizeof(*entry))
                                           : NULL;
        if (!entry)
                return NULL;

        /* A container's path may be sought under our root too, and lead into any mount there. So the first folder
         * is a part of the jobs' key. */
        struct job job = { .key = hash_bytes(binary->device, binary->path, strcspn(binary->path + 1, "/")),
                           .timeout_ns = JOB_TIMEOUT_NS,
                           .subject = binary->path };
        *entry = (struct file_entry){ .binaries = binaries,
                                      .first = binary_ref(binary),
                                      .key = key,
                                      .identify_job = job,
                                      .held = MAPPED_FILE_NONE,
                                      .early_names = NAMES_NONE,
                                      .early_table = NAMES_NONE,
                                      .names_job = job,
                                      .whole_job = job };
        entry->identify_job.run = identify_job_run;
        entry->names_job.run = names_job_run;
        entry->names_job.priority = JOB_NORMAL;
        entry->names_job.is_large = true;
        entry->whole_job.run = whole_job_run;
        entry->whole_job.priority = JOB_IDLE;
        return entry;
}

struct file_entry *table_enter(struct binaries *binaries, struct binary *binary)
{
        const uint64_t identity[] = { binary->device, binary->inode, binary->generation };
        uint64_t key = hash_text(hash_bytes(binaries->salt, identity, sizeof(identity)), binary->path);

        struct file_entry *entry = u64map_get_pointer(&binaries->entries, key);
        if (entry && (entry->first->device != binary->device || entry->first->inode != binary->inode))
                return NULL;
        if (entry)
                TAILQ_REMOVE(&binaries->by_use, entry, use_link);
        else
                entry = add_entry(binaries, binary, key);
        if (entry)
                TAILQ_INSERT_TAIL(&binaries->by_use, entry, use_link);
        return entry;
}

bool file_entry_submit(struct file_entry *entry, struct job *job, uint64_t due_ns, uint64_t asked_ns)
{
        bool is_new = pool_submit(entry->binaries->setup.pool, job, due_ns, asked_ns);

        entry->n_jobs += is_new;
        return is_new;
}

bool file_entry_hold_until(struct file_entry *entry, uint64_t until_ns)
{
        struct binaries *binaries = entry->binaries;

        if (entry->held_until_ns == 0) {
                if (binaries->n_holding >= binaries->held_max)
                        return false;
                TAILQ_INSERT_TAIL(&binaries->holding, entry, hold_link);
                binaries->n_holding++;
        }
        entry->held_until_ns = MAX(entry->held_until_ns, until_ns);
        return true;
}

/* A job for its id or names that waits its turn still needs the file. */
static bool hold_is_over(const struct file_entry *entry, uint64_t now_ns)
{
        return now_ns >= entry->held_until_ns +
                                 (entry->n_jobs > (entry->whole_sighting.binary != NULL) ? HOLD_FOR_JOBS_NS : 0);
}

/* The last descriptor of a deleted file or a detached mount takes long to close. */
static void release_job_run(struct job *job)
{
        struct binaries *binaries = JOB_OWNER(job, struct binaries, release_job);
        uint64_t now_ns = clock_now_ns();
        int fds[4 * HELD_MAX];
        size_t n_fds = 0;

        pthread_mutex_lock(&binaries->lock);
        for (struct file_entry *entry = TAILQ_FIRST(&binaries->holding), *next; entry; entry = next) {
                next = TAILQ_NEXT(entry, hold_link);
                if (!hold_is_over(entry, now_ns))
                        continue;

                TAILQ_REMOVE(&binaries->holding, entry, hold_link);
                binaries->n_holding--;
                binaries->early_bytes -= TAKE_STRUCT(entry->early_names.n_bytes);
                binaries->early_bytes -= TAKE_STRUCT(entry->early_table.n_bytes);
                entry->held_until_ns = 0;
                fds[n_fds++] = TAKE_FD(entry->held.path_fd);
                fds[n_fds++] = TAKE_FD(entry->held.root_fd);
                fds[n_fds++] = TAKE_FD(entry->early_names.fd);
                fds[n_fds++] = TAKE_FD(entry->early_table.fd);
        }
        pthread_mutex_unlock(&binaries->lock);

        for (size_t i = 0; i < n_fds; i++)
                closep(&fds[i]);
}

int file_entry_open(struct file_entry *entry, const struct sighting *sighting, bool needs_process,
                    struct mapped_file *ret)
{
        struct binaries *binaries = entry->binaries;
        enum device_kind kind = device_kind_of(sighting->binary->device);

        if (kind != DEVICE_LOCAL)
                pool_set_timeout(binaries->setup.pool, SERVER_TIMEOUT_NS);

        pthread_mutex_lock(&binaries->lock);
        _cleanup_(mapped_file_done) struct mapped_file held =
                entry->is_ambiguous ? MAPPED_FILE_NONE : mapped_file_copy(&entry->held);
        needs_process |= entry->is_ambiguous;
        pthread_mutex_unlock(&binaries->lock);

        return mapped_file_open(&(struct file_search){ sighting, &held, kind == DEVICE_FUSE, needs_process }, ret);
}

int file_entry_open_identified(struct file_entry *entry, const struct sighting *sighting, bool needs_process,
                               struct mapped_file *ret, struct file_facts *ret_facts)
{
        uint64_t now_ns = clock_now_ns();

        pthread_mutex_lock(&entry->binaries->lock);
        *ret_facts = entry->facts;
        pthread_mutex_unlock(&entry->binaries->lock);

        /* However the file has changed since the sample, its id decides. */
        int r = file_entry_open(entry, sighting, needs_process, ret);
        if (r >= 0) {
                file_facts_update(ret_facts, ret, now_ns);
                r = file_facts_read_id(ret_facts, ret, &entry->binaries->helpers);
        }
        pool_set_timeout(entry->binaries->setup.pool, JOB_TIMEOUT_NS);
        if (r == -ESRCH || r == -ESTALE || (r >= 0 && !file_facts_match(ret_facts, sighting->binary)))
                return -ENOENT;
        ret_facts->id = sighting->binary->id;
        return r;
}

struct build_id_cache table_begin_caching(struct binaries *binaries)
{
        return (struct build_id_cache){ .helpers = &binaries->helpers,
                                        .store = binaries->setup.store,
                                        .settings = binaries->settings };
}

void table_end_caching(struct binaries *binaries, const struct build_id_cache *cache)
{
        binaries->counts.n_stored += cache->n_files_added;
        binaries->counts.n_stored_bytes += cache->n_bytes_added;
}

bool file_entry_set_outcome(struct file_entry *entry, int outcome)
{
        struct binaries_counts *counts = &entry->binaries->counts;
        bool is_news = outcome < 0 && outcome != entry->outcome;

        if (is_news)
                ++*(outcome == -ENOENT   ? &counts->n_gone
                    : outcome == -EACCES ? &counts->n_unreadable
                                         : &counts->n_failed);
        entry->outcome = outcome;
        entry->stored_ns = clock_now_ns();
        return is_news;
}

const char *names_failure_explain(int code)
{
        switch (-code) {
        case ENOENT:
                return "deleted or changed too soon";
        case EFBIG:
                return "a process has more than can be kept";
        case EACCES:
                return "execute-only for some users";
        case EDQUOT:
                return "no room in the budget; a larger keep gives more";
        case ENOSPC:
                return "no room on the disk, or under keep-free";
        case EPIPE:
                return "perfrecd-elf cannot be started, or has failed";
        case ENOTUNIQ:
                return "another user's file has its build-id";
        case ETIMEDOUT:
                return "its file system does not answer";
        default:
                return strerrordesc_np(-code) ?: "unknown error";
        }
}

void table_log_failure(struct binaries *binaries, const char *path, int code)
{
        /* A machine that compiles loses files all the time, which must not hide the other causes. */
        bool is_usual = code == -ENOENT || code == -EACCES;

        if (shared_limit_allows(&binaries->next_failure_warning_ns[is_usual],
                                is_usual ? NS_PER_HOUR : NS_PER_MINUTE))
                log_full(is_usual ? LOG_INFO : LOG_WARNING, 0, (struct log_fields){ NULL, "symbols-not-stored" },
                         "The names of %s were not stored: %s.", path, names_failure_explain(code));
}

int binaries_new(const struct binaries_setup *setup, struct binaries **ret, struct error *error)
{
        struct elf_reply vdso = { 0 };
        struct rlimit descriptors = { 0 };
        struct stat root = { 0 };

        _cleanup_(binaries_freep) struct binaries *binaries = malloc(sizeof(*binaries));
        if (!binaries)
                return error_no_memory(error);

        (void)getrlimit(RLIMIT_NOFILE, &descriptors);
        (void)stat("/", &root);
        *binaries = (struct binaries){
                .setup = *setup,
                .root_fd = open("/", O_PATH | O_CLOEXEC),
                .root_device = root.st_dev,
                /* Holding files is a convenience, and must leave the descriptors to the events. */
                .held_max = (size_t)MIN(HELD_MAX, descriptors.rlim_cur / 32),
                .release_job = { .run = release_job_run, .priority = JOB_NORMAL, .timeout_ns = SERVER_TIMEOUT_NS },
                .upgrade_job = { .run = upgrade_job_run, .key = (uintptr_t)binaries, .priority = JOB_NORMAL },
                .lock = PTHREAD_MUTEX_INITIALIZER,
                .by_use = TAILQ_HEAD_INITIALIZER(binaries->by_use),
                .holding = TAILQ_HEAD_INITIALIZER(binaries->holding),
        };
        if (getrandom(&binaries->salt, sizeof(binaries->salt), 0) < 0)
                return error_set(error, -errno, "Cannot get a random number: %m");
        (void)mounts_find_perf_cgroups(binaries->root_fd, binaries->cgroup_mount);
        binaries->jit = jit_new(binaries);
        binaries->kernel = kernel_symbols_new(binaries);
        binaries->unwind_tables = unwind_tables_new(binaries);
        if (!binaries->jit || !binaries->kernel || !binaries->unwind_tables)
                return error_no_memory(error);

        int r = helpers_start(&binaries->helpers, setup->helper_path, error);
        if (r < 0)
                return r;

        /* A kernel may lack either. */
        binaries->kernel_id = helpers_identify_notes(&binaries->helpers, "/sys/kernel/notes");
        if (helpers_ask(&binaries->helpers,
                        (struct helper_call){ { .kind = ELF_REQUEST_VDSO_ID }, .output_fd = -1 }, &vdso) >= 0)
                binaries->vdso_id = vdso.id;
        *ret = TAKE_PTR(binaries);
        return 0;
}

void binaries_stop(struct binaries *binaries)
{
        if (binaries)
                binaries->stopping = true;
}

void binaries_free(struct binaries *binaries)
{
        if (!binaries)
                return;

        helpers_stop(&binaries->helpers);
        unwind_tables_free(binaries->unwind_tables);
        free(binaries->kernel);
        jit_free(binaries->jit);
        U64MAP_FOREACH(slot, &binaries->entries)
                entry_free(u64map_pointer(slot->value));
        u64map_done(&binaries->entries);
        for (size_t i = 0; i < ELEMENTSOF(binaries->id_owners); i++)
                u64map_done(&binaries->id_owners[i]);
        strings_done(&binaries->selected_cgroups);
        array_done(&binaries->unnamed);
        closep(&binaries->root_fd);
        free(binaries);
}

void binaries_configure(struct binaries *binaries, struct symbol_settings settings)
{
        struct file_entry *entry;
        LOCK_SCOPE(&binaries->lock);

        binaries->settings = settings;
        TAILQ_FOREACH(entry, &binaries->by_use, use_link) {
                entry->outcome = entry->whole_outcome = 0;
                entry->stored_ns = 0;
                entry->has_sought_debug_file = false;
        }
        binaries->stores_symbols = settings.level != SYMBOLS_NONE;
        pool_submit(binaries->setup.pool, &binaries->upgrade_job, clock_now_ns() + NS_PER_S, TIME_NEVER);
        kernel_symbols_check(binaries->kernel);
}

void binaries_select(struct binaries *binaries, bool all, struct strings *cgroup_paths, bool unwinds)
{
        LOCK_SCOPE(&binaries->lock);

        binaries->selects_all = all;
        binaries->unwinds = unwinds;
        strings_done(&binaries->selected_cgroups);
        binaries->selected_cgroups = TAKE_STRUCT(*cgroup_paths);
}

void binaries_watch(struct binaries *binaries, uint64_t now_ns)
{
        char path[JOB_SUBJECT_BYTES];
        const struct file_entry *entry;

        uint64_t stuck_ns = pool_find_stuck(binaries->setup.pool, path);
        if (stuck_ns > binaries->logged_stuck_ns &&
            rate_limit_allows(&binaries->stuck_warning, now_ns, NS_PER_MINUTE)) {
                binaries->logged_stuck_ns = stuck_ns;
                log_event(LOG_WARNING, "file-system-stalled",
                          "Cannot read %s: its file system does not answer. Until it does, the programs there get "
                          "no names.",
                          path);
        }
        helpers_trim(&binaries->helpers, now_ns);

        LOCK_SCOPE(&binaries->lock);
        TAILQ_FOREACH(entry, &binaries->holding, hold_link)
                if (hold_is_over(entry, now_ns)) {
                        pool_submit(binaries->setup.pool, &binaries->release_job, 0, TIME_NEVER);
                        break;
                }
}

void binaries_check_modules(struct binaries *binaries)
{
        kernel_symbols_check(binaries->kernel);
}

void binaries_shed(struct binaries *binaries, enum shedding level)
{
        LOCK_SCOPE(&binaries->lock);

        binaries->shedding = level;
        pool_put_off_idle_jobs(binaries->setup.pool, level >= SHED_WHOLE_COPIES);
}

uint64_t binaries_helpers_cpu_ns(const struct binaries *binaries)
{
        return binaries->helpers.cpu_ns;
}

bool binaries_have_caught_up(struct binaries *binaries, uint64_t *since_ns)
{
        *since_ns = *since_ns ?: clock_now_ns();
        jit_hurry(binaries->jit, *since_ns);
        return pool_has_caught_up(binaries->setup.pool, *since_ns) || clock_now_ns() >= *since_ns + CATCH_UP_NS;
}

const struct build_id *binaries_kernel_id(const struct binaries *binaries)
{
        return &binaries->kernel_id;
}

const struct build_id *binaries_vdso_id(const struct binaries *binaries)
{
        return &binaries->vdso_id;
}

struct jit *binaries_jit(struct binaries *binaries)
{
        return binaries->jit;
}

struct unwind_tables *binaries_unwind_tables(struct binaries *binaries)
{
        return binaries->unwind_tables;
}

struct binaries_counts binaries_counts(struct binaries *binaries)
{
        LOCK_SCOPE(&binaries->lock);

        return binaries->counts;
}

static void add_failure(struct binaries_health *health, int code, const char *path)
{
        size_t i = 0;

        while (i < health->n_failures && health->failures[i].code != code)
                i++;
        if (i == NAMES_FAILURES_MAX)
                return;
        if (i == health->n_failures) {
                health->failures[health->n_failures++].code = code;
                text_copy(health->failures[i].path, sizeof(health->failures[i].path), path);
        }
        health->failures[i].count++;
}

void binaries_health(struct binaries *binaries, uint64_t since_ns, struct binaries_health *ret)
{
        char stuck_path[JOB_SUBJECT_BYTES];
        const struct file_entry *entry;
        LOCK_SCOPE(&binaries->lock);

        *ret = (struct binaries_health){ .jit_error = jit_error(binaries->jit),
                                         .kernel_error = kernel_symbols_error(binaries->kernel) };
        if (pool_find_stuck(binaries->setup.pool, stuck_path) > 0)
                add_failure(ret, -ETIMEDOUT, stuck_path);
        TAILQ_FOREACH(entry, &binaries->by_use, use_link)
                if (entry->outcome < 0 && entry->stored_ns >= since_ns)
                        add_failure(ret, entry->outcome, entry->first->path);
}

struct helpers *binaries_helpers(struct binaries *binaries)
{
        return &binaries->helpers;
}
