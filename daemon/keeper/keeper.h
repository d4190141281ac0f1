/* The thread that looks after the store, so that no writer waits for a sync or for retention. A folder is a
 * recording's or a trigger's, and is named relative to the store. */
#pragma once

#include <limits.h>
#include <perfrec/build-id.h>
#include <perfrec/retention.h>
#include <perfrec/store.h>

struct keeper;

/* Creates the store's folder if need be, and locks it. -EBUSY if another daemon has it. */
int keeper_start(const char *store_path, struct keeper **ret, struct error *error);
/* Finishes its queue, but gives up at the deadline. Every output must have stopped. */
void keeper_stop(struct keeper *keeper, uint64_t deadline_ns);

/* For a thread that may outlast the stop. */
struct keeper *keeper_ref(struct keeper *keeper);
void keeper_unref(struct keeper *keeper);

/* None of these four waits for the disk. Until limits are set, nothing is deleted. A folder's limits hold while it
 * has a writer; after that it is left alone, except that keep-free may recycle a recording's files. */
void keeper_set_retention(struct keeper *keeper, const char *folder, struct retention retention);
void keeper_set_reserve(struct keeper *keeper, struct reserve reserve);

/* As of the keeper's last round, with the open file as of its last write. */
struct keeper_usage {
        uint64_t n_bytes, n_files;
        uint64_t oldest_start_wall_ns; /* 0 without files */
        uint64_t n_deleted;
        uint64_t max_capture_bytes; /* how large keep-free lets a capture in this folder be */
        uint64_t unsynced_ns;       /* since when some of what was written has awaited a sync, or 0 */
        int sync_error;             /* of the last attempt */
};

struct keeper_usage keeper_usage(struct keeper *keeper, const char *folder);

/* As of its last round. */
struct keeper_health {
        bool is_short;             /* a file system is down to keep-free */
        char folder[NAME_MAX + 1]; /* one that is on it, or empty for the store itself */
        struct disk_space space;
        uint64_t evicted_ns, symbols_limit_bytes; /* when a file last lost symbols to the limit in force, or 0 */
};

struct keeper_health keeper_health(struct keeper *keeper);

/* The rest is for a writer, whose thread may outlast both stops on a stalled disk. The keeper and its lock on the
 * store last until every writer has left. */
int keeper_join(struct keeper *keeper, const char *folder);
void keeper_leave(struct keeper *keeper, const char *folder);

/* Returns a descriptor of the folder. If the store was removed, it is made and locked again. This waits
 * for the disk. */
int keeper_open_folder(struct keeper *keeper, const char *folder, struct error *error);
/* Since when such a call has been waiting, or TIME_NEVER. */
uint64_t keeper_waiting_since_ns(const struct keeper *keeper);

/* Tells of the file being written: before it gets its open name, and whenever it has grown. NULL if there is none.
 * A recording's is synced within a few seconds of that. */
void keeper_report_open(struct keeper *keeper, const char *folder, const struct store_file *file, uint64_t n_bytes);
/* Tells of a write that found no room. */
void keeper_report_full(struct keeper *keeper, const char *folder);
/* Queues a file that its writer has let go of. An open one is finalized, and either kind is synced. */
void keeper_hand_over(struct keeper *keeper, const char *folder, struct store_file file);
/* The same for a file of an earlier run. A closed one is finalized again if a power cut has torn it. */
void keeper_recover(struct keeper *keeper, const char *folder, struct store_file file);

/* For those who add to the symbol store. An entry is all that is stored under one id, and it stays while a file
 * lists that id in its BUILD_ID section. */

/* Tells that a file being written needs the entry, which holds it until that file is closed. To be called once for
 * each file, before looking whether the entry is there: it may have left since the last. Never waits for the disk.
 */
void keeper_want_symbols(struct keeper *keeper, const struct build_id *id);
/* Holds the entry for as long as the daemon runs. */
void keeper_pin_symbols(struct keeper *keeper, const struct build_id *id);
/* Before a copy: makes room in the budget, and waits for that. -EDQUOT or -ENOSPC if there is none for now. */
int keeper_reserve_symbols(struct keeper *keeper, const struct build_id *id, uint64_t n_bytes);
/* After each reservation that succeeded, with its size, whatever became of the copy. Counts what is there. */
void keeper_settle_symbols(struct keeper *keeper, const struct build_id *id, uint64_t n_bytes);
