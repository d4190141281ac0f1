/* What the parts of the table of binaries share. */
#pragma once

#include "binaries/binaries.h"
#include "binaries/build-id-cache.h"
#include "work/thread.h"
#include <perfrec/log.h>
#include <perfrec/runtime.h>

/* The merge sees a sample up to a second after it was taken, and a whole binary is copied a second later. */
#define HOLD_NS (3 * NS_PER_S)
/* What is read of a file before its first sample is kept for so long. */
#define EARLY_KEPT_NS (10 * NS_PER_S)
/* How long a job may take before its file system counts as not answering. A large file takes its time. */
#define JOB_TIMEOUT_NS (20 * NS_PER_S)
/* Memory is compared in jobs whose keys go by the pid, so that one process that stalls holds up few others. */
#define COMPARISON_KEYS 64U

struct sightings {
        struct sighting *items;
        size_t count, capacity;
};

/* One mapped file. Its jobs read the fields under the table's lock, and release that for all that may block. */
struct file_entry {
        struct binaries *binaries;
        struct binary *first; /* for its device, inode and path */
        uint64_t key;
        TAILQ_ENTRY(file_entry) use_link, hold_link;
        uint32_t n_jobs; /* queued or running; it stays for as long */

        struct job identify_job;
        struct sightings unidentified;
        struct file_facts facts;
        uint64_t mapped_ns[4]; /* when last, by a hash of the pid */
        bool is_ambiguous;     /* files of different content have its device, inode and path */

        /* In case a sample needs the file when it is gone: its descriptor or, where that could keep a file system
         * from being unmounted, its names and its unwind table. */
        struct mapped_file held;
        struct names early_names, early_table;
        uint64_t held_until_ns; /* 0 if it has none of them */
        uint64_t names_checked_ns;
        struct build_id unwound_id; /* whose table a sample has asked for */

        struct job names_job, whole_job;
        struct sightings touches; /* by samples, since the last look at the store */
        struct sighting whole_sighting;
        uint64_t stored_ns;
        int outcome, whole_outcome; /* of the last attempts */
        bool has_sought_debug_file;
};

TAILQ_HEAD(file_entries, file_entry);

struct new_files {
        uint64_t second, haste_until_ns;
        uint32_t n_processes, pids[16]; /* in that second, and the latest of them */
        _Atomic(uint64_t) flood_until_ns, vanishing_until_ns;
};

struct binaries {
        struct binaries_setup setup;
        struct helpers helpers;
        struct build_id kernel_id, vdso_id;
        int root_fd;
        uint64_t root_device, salt;
        size_t held_max;
        char cgroup_mount[PATH_MAX];
        struct jit *jit;
        struct kernel_symbols *kernel;
        struct unwind_tables *unwind_tables;
        atomic_bool stopping, stores_symbols, selects_all, unwinds;
        _Atomic(uint64_t) next_failure_warning_ns[2], next_whole_notice_ns, next_runtime_ns;
        uint64_t logged_stuck_ns; /* the manager's, as is the next */
        struct rate_limit stuck_warning;

        struct job release_job, upgrade_job;
        struct build_ids unnamed; /* the upgrade job's */

        pthread_mutex_t lock;
        struct symbol_settings settings;
        enum shedding shedding;
        struct strings selected_cgroups;
        struct u64map entries;
        struct new_files new_files;
        struct file_entries by_use, holding; /* the first has the least recently used in front */
        size_t n_holding, n_identify_jobs, n_whole_jobs;
        uint8_t n_comparisons[COMPARISON_KEYS];
        uint64_t early_bytes;
        struct u64map id_owners[2]; /* who has each id that may not be stored yet: a young generation, and an old */
        struct binaries_counts counts;
};

/* All of these need the lock. */

/* Finds or adds the binary's entry. NULL if there is no room. */
struct file_entry *table_enter(struct binaries *binaries, struct binary *binary);
/* Returns true if the job was not queued yet. Each run ends with file_entry_end_job(). */
bool file_entry_submit(struct file_entry *entry, struct job *job, uint64_t due_ns, uint64_t asked_ns);
static inline void file_entry_end_job(struct file_entry *entry)
{
        entry->n_jobs--;
}
/* False if too much is held. */
bool file_entry_hold_until(struct file_entry *entry, uint64_t until_ns);
bool table_has_room_for_early(const struct binaries *binaries);
/* Swaps what was made with what the entry has in this place, unless too much is held. */
void file_entry_keep_early(struct file_entry *entry, struct names *place, struct names *made);
/* Gives up what the entry has in this place, if it is this binary's. */
struct names file_entry_take_early(struct file_entry *entry, struct names *place, const struct binary *binary);
struct build_id_cache table_begin_caching(struct binaries *binaries);
void table_end_caching(struct binaries *binaries, const struct build_id_cache *cache);
/* Counts it, and keeps it for the status. Returns true if it is news, which is then to be logged. */
bool file_entry_set_outcome(struct file_entry *entry, int outcome);

/* These take the lock themselves, and may block. */

/* From the disk, with no wait for the store's thread. */
struct stored_symbols table_read_stored(struct binaries *binaries, const struct build_id *id);
void table_log_failure(struct binaries *binaries, const char *path, int code);
/* The one way to a mapped file. Fails as mapped_file_open() does. */
int file_entry_open(struct file_entry *entry, const struct sighting *sighting, bool needs_process,
                    struct mapped_file *ret);
/* The same for an identified binary: -ENOENT unless it finds a file that may name it. */
int file_entry_open_identified(struct file_entry *entry, const struct sighting *sighting, bool needs_process,
                               struct mapped_file *ret, struct file_facts *ret_facts);

/* Has the request for a sighting's copy answered, given the result of identifying the file. */
void moved_text_check(struct file_entry *entry, const struct sighting *sighting, int identified);

/* Compiles and keeps the unwind table of an open file, if it is small and no sample has asked for that yet. */
void file_entry_compile_early(struct file_entry *entry, struct mapped_file *file, const struct file_facts *facts);

void identify_job_run(struct job *job);
void names_job_run(struct job *job);
void whole_job_run(struct job *job);
void upgrade_job_run(struct job *job);

static inline struct sighting sighting_of(const struct view *view, const struct mapping *mapping, uint64_t time_ns)
{
        return (struct sighting){
                mapping->binary, view->pid, view->tid, view_parent_pid(view), mapping->start, mapping->end,
                time_ns,         true,      NULL
        };
}

/* It takes a reference to the binary, and to the copy. */
int sightings_add(struct sightings *sightings, struct sighting sighting);
void sightings_done(struct sightings *sightings);
