/* The thread that looks after the store, so that no writer waits for a sync or for retention. A folder is a
 * recording's or a trigger's, and is named relative to the store. */
#pragma once

#include <limits.h>
#include <perfrec/build-id.h>
#include <perfrec/retention.h>
#include <perfrec/store.h>

struct store;

/* Creates the store's folder if need be, and locks it. -EBUSY if another daemon has it. */
int store_start(const char *store_path, struct store **ret, struct error *error);
/* Finishes its queue, but gives up at the deadline. Every output must have stopped. */
void store_stop(struct store *store, uint64_t deadline_ns);

/* For a thread that may outlast the stop. */
struct store *store_ref(struct store *store);
void store_unref(struct store *store);

/* As it was given. */
const char *store_location(const struct store *store);

/* None of these four waits for the disk. Until limits are set, nothing is deleted. A folder's limits hold while it
 * has a writer; after that it is left alone, except that keep-free may recycle a recording's files. */
void store_set_retention(struct store *store, const char *folder, struct retention retention);
void store_set_reserve(struct store *store, struct reserve reserve);

/* As of the store's last round, with the open file as of its last write. */
struct store_usage {
        uint64_t n_bytes, n_files;
        uint64_t oldest_start_wall_ns; /* 0 without files */
        uint64_t n_deleted;
        uint64_t max_capture_bytes; /* how large keep-free lets a capture in this folder be */
        uint64_t unsynced_ns;       /* since when some of what was written has awaited a sync, or 0 */
        int sync_error;             /* of the last attempt */
};

struct store_usage store_usage(struct store *store, const char *folder);

/* As of its last round. */
struct store_health {
        bool is_short;             /* a file system is down to keep-free */
        char folder[NAME_MAX + 1]; /* one that is on it, or empty for the store itself */
        struct disk_space space;
        uint64_t evicted_ns, symbols_limit_bytes; /* when a file last lost symbols to the limit in force, or 0 */
};

struct store_health store_health(struct store *store);
/* What its thread has used so far. Until the stop. */
uint64_t store_cpu_ns(const struct store *store);

/* The rest is for a writer, whose thread may outlast both stops on a stalled disk. The store and its lock on the
 * store last until every writer has left. */
int store_join(struct store *store, const char *folder);
void store_leave(struct store *store, const char *folder);

/* Returns a descriptor of the folder. If the store was removed, it is made and locked again. This waits
 * for the disk. */
int store_open_for_writing(struct store *store, const char *folder, struct error *error);
/* Since when such a call has been waiting, or TIME_NEVER. */
uint64_t store_waiting_since_ns(const struct store *store);

/* Tells of the file being written: before it gets its open name, and whenever it has grown. NULL if there is none.
 * A recording's is synced within a few seconds of that. */
void store_report_open(struct store *store, const char *folder, const struct store_file *file, uint64_t n_bytes);
/* Tells of a write that found no room. */
void store_report_full(struct store *store, const char *folder);
/* Queues a file that its writer has let go of. An open one is finalized, and either kind is synced. */
void store_hand_over(struct store *store, const char *folder, struct store_file file);
/* The same for a file of an earlier run. A closed one is finalized again if a power cut has torn it. */
void store_take_leftover(struct store *store, const char *folder, struct store_file file);
