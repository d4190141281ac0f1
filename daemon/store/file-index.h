/* The store's folders as the store's thread knows them: it scans them, and deletes what the policy picks. Every
 * call may wait for the disk. */
#pragma once

#include "store/file-system.h"
#include <perfrec/file-list.h>
#include <perfrec/log.h>

enum folder_kind {
        FOLDER_RECORDING,
        FOLDER_TRIGGER,
        FOLDER_TEMPORARY, /* of a running capture */
};

enum folder_kind folder_kind_of(const char *name);

struct folder {
        char name[NAME_MAX + 1]; /* relative to the store */
        enum folder_kind kind;
        struct file_list file_list;
        bool in_use; /* one that is not is dropped once it is empty */
        uint64_t n_deleted;

        /* For file_index_measure_space(). */
        uint64_t closed_bytes; /* of the files that were written and let go since the last */
        bool refused;          /* a write has found no room since then */

        /* After file_index_enforce(). */
        uint64_t room_bytes;        /* how much it may grow before the next is due */
        uint64_t max_capture_bytes; /* how large keep-free lets a capture in it be */

        uint64_t next_scan_steady_ns;
        size_t n_added; /* since the last scan */
        bool scan_failed, cannot_delete;
        int logged_error;
        dev_t device;
        uint64_t charged_open_bytes; /* the open file, when the space was last measured */
};

struct file_index {
        const char *path;
        ARRAY(struct folder) folders;
        uint64_t next_scan_steady_ns;
        struct rate_limit recycling_warning;
        bool discovery_failed; /* there may be folders that it does not know */
        struct file_systems file_systems;
        dev_t device; /* of the store's own folder, and so of the symbols */
};

void file_index_done(struct file_index *file_index);

/* Finds a folder or adds it, without limits. Earlier folders may move. NULL without memory. */
struct folder *file_index_get_folder(struct file_index *file_index, const char *name);
/* At the start of a round. The file being written no longer counts, until it is charged again. */
void folder_configure(struct folder *folder, bool in_use, struct retention retention);

/* Reads again whatever is due. */
void file_index_scan(struct file_index *file_index, struct file_list_time now);
/* Enters a file that nobody is writing, or its new name and size. One that has just ended gets the age of 0, and
 * counts as growth. */
void file_index_add(struct file_index *file_index, const char *name, struct store_file file, bool just_ended,
                    struct file_list_time now);

/* Learns how the store stands with keep-free, given the size of its symbols and how much we have changed that. */
void file_index_measure_space(struct file_index *file_index, struct reserve reserve, uint64_t symbols_bytes,
                              int64_t symbols_grown_bytes, struct file_list_time now);
/* The rest follows that. */
uint64_t file_index_symbols_room_bytes(const struct file_index *file_index);
/* Whether so much can be written with no deletion for keep-free. */
bool file_index_has_room(const struct file_index *file_index, uint64_t n_bytes);
/* Deletes for every limit, and for symbols: the incoming ones are allowed in this round, and the reserved ones are
 * still being copied. Returns how long the next call can wait if nothing is written. */
uint64_t file_index_enforce(struct file_index *file_index, uint64_t incoming_bytes, uint64_t reserved_bytes,
                            struct file_list_time now);
