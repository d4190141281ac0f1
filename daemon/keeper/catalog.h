/* The store's folders as the keeper's thread knows them: it scans them, and deletes what the policy picks. Every
 * call may wait for the disk. */
#pragma once

#include <perfrec/shelf.h>

struct catalog_folder {
        char name[NAME_MAX + 1]; /* relative to the store */
        struct shelf shelf;
        bool in_use; /* one that is not is dropped once it is empty */
        uint64_t n_deleted;
        uint64_t room_bytes; /* after catalog_enforce(): how much it may grow before the next is due */

        uint64_t next_scan_steady_ns;
        size_t n_added; /* since the last scan */
        bool scan_failed;
        int logged_error;
        dev_t device;
        uint64_t short_bytes; /* of the reserve on its file system */
};

struct catalog {
        const char *path;
        ARRAY(struct catalog_folder) folders;
        uint64_t next_scan_steady_ns, next_warning_steady_ns;
        bool discovery_failed;   /* there may be folders that it does not know */
        uint64_t incoming_bytes; /* of symbols that are about to be written */
};

void catalog_done(struct catalog *catalog);

/* Finds a folder or adds it, without limits. Earlier folders may move. NULL without memory. */
struct catalog_folder *catalog_get_folder(struct catalog *catalog, const char *name);
/* At the start of a round. The file being written no longer counts, until it is charged again. */
void catalog_folder_configure(struct catalog_folder *folder, bool in_use, struct retention retention);

/* Reads again whatever is due. */
void catalog_scan(struct catalog *catalog, struct shelf_time now);
/* Enters a file that nobody is writing, or its new name and size. One that has just ended gets the age of 0. */
void catalog_add(struct catalog *catalog, const char *name, struct store_file file, bool just_ended,
                 struct shelf_time now);
/* Deletes for every limit. "Full" tells of a write that found no room, whatever the file system's figures say.
 * Returns how long the next call can wait if nothing is written. */
uint64_t catalog_enforce(struct catalog *catalog, struct reserve reserve, bool full, struct shelf_time now);
