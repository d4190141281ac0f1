/* Sees to it that the binaries which samples touch are in the symbol store. Any thread may call, and no call but
 * the stop waits for a file system. */
#pragma once

#include "symbols/settings.h"
#include <perfrec/error.h>
#include <perfrec/mapping.h>

struct archivist;
struct keeper;

/* It stores nothing until it is configured. */
int archivist_start(const char *store_path, struct keeper *keeper, struct archivist **ret, struct error *error);
/* Drops what is pending. The calls of those who still have a reference do nothing. */
void archivist_stop(struct archivist *archivist);
struct archivist *archivist_ref(struct archivist *archivist);
void archivist_unref(struct archivist *archivist);

void archivist_configure(struct archivist *archivist, struct symbol_settings settings);
/* To be called at each tick, so that no thread needs a timer to close held files or to relieve a slow one. */
void archivist_watch(struct archivist *archivist, uint64_t now_ns);

/* Holds a copy of the O_PATH descriptor of a file that the thread has mapped for a few seconds, in case a
 * sample needs it when the process is gone. */
void archivist_offer(struct archivist *archivist, const struct build_id *id, int path_fd, uint32_t tid);
/* An O_PATH descriptor of the file with this id, as it was offered or as it is stored; or a negative errno. This
 * one may wait for the store's file system. */
int archivist_lend(struct archivist *archivist, const struct build_id *id);
/* For a touch_listener, whose context is the archivist. */
void archivist_need(void *context, uint32_t pid, uint32_t tid, const struct mapping *mapping, bool first_in_file);

/* All zeroes before the first call. */
struct archivist_wait {
        uint64_t ticket, deadline_ns;
};

/* To be polled. Hurries what was needed before the first call, and says whether that is done or has had its time.
 */
bool archivist_has_caught_up(struct archivist *archivist, struct archivist_wait *wait);

/* Since the start. Binaries that could not be stored count once for each cause in a row. */
struct archivist_counts {
        uint64_t n_stored, n_stored_bytes, n_pending;
        uint64_t n_gone, n_too_large, n_unreadable, n_failed;
};

struct archivist_counts archivist_counts(struct archivist *archivist);

#define ARCHIVIST_CAUSES_MAX 8U

/* The binaries whose last copy failed for one cause. */
struct archivist_failure {
        int code;
        uint64_t count;
        char path[256]; /* of one of them */
};

/* Gives those that failed after this time, and returns the number of causes. */
size_t archivist_failures(struct archivist *archivist, uint64_t since_ns,
                          struct archivist_failure ret[static ARCHIVIST_CAUSES_MAX]);
