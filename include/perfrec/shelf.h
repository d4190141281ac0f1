/* The files of one folder, and which of them its limits want gone. Nothing here touches a disk or reads a clock. */
#pragma once

#include <perfrec/retention.h>

/* Ages run on a steady clock, which never steps. The wall clock only dates the files that a scan discovers. */
struct shelf_time {
        uint64_t wall_ns, steady_ns;
};

struct shelf_file {
        struct store_file file;
        uint64_t n_bytes, modified_wall_ns;
        uint64_t age_ns, aged_steady_ns; /* its age at that instant */
        bool read;                       /* for the symbols that it needs */
};

struct shelf_files {
        struct shelf_file *items;
        size_t count, capacity;
};

/* The files of one folder that nobody is writing, oldest first. */
struct shelf {
        struct retention retention;
        uint64_t other_bytes;    /* what else counts against the budget, such as the open file */
        uint64_t headroom_bytes; /* what is about to be added to that */
        uint64_t symbols_bytes;  /* its part of the symbol store */
        uint64_t unread_wall_ns; /* all files that start earlier are read */

        struct shelf_files files; /* those before the first have left */
        size_t first;
        uint64_t n_bytes;
};

/* Empties it, and keeps its settings. */
void shelf_clear(struct shelf *shelf);
/* Takes the result of a scan, oldest first. Files that were on the shelf keep their ages. */
void shelf_restock(struct shelf *shelf, struct shelf_files *found, struct shelf_time now);
/* Adds a file, or replaces the one with the same start. */
int shelf_put(struct shelf *shelf, struct shelf_file file);
void shelf_remove(struct shelf *shelf, const struct shelf_file *file);

/* The files that these return last until the shelf changes. NULL if there is none. */
const struct shelf_file *shelf_find(const struct shelf *shelf, uint64_t start_wall_ns);
const struct shelf_file *shelf_oldest(const struct shelf *shelf);
const struct shelf_file *shelf_newest(const struct shelf *shelf);
/* The oldest that is not marked as read. */
struct shelf_file *shelf_next_unread(struct shelf *shelf);
/* The oldest file that may go for age or for free space: neither the newest, nor the newest closed one. */
const struct shelf_file *shelf_oldest_spare(const struct shelf *shelf);
/* The next file that the shelf's own limits want gone. */
const struct shelf_file *shelf_next_excess(const struct shelf *shelf, uint64_t now_steady_ns);

size_t shelf_count(const struct shelf *shelf);
/* How much other_bytes may grow before the budget wants a file gone. */
uint64_t shelf_room_bytes(const struct shelf *shelf);
/* How long until age wants a file gone, or UINT64_MAX. */
uint64_t shelf_time_left_ns(const struct shelf *shelf, uint64_t now_steady_ns);
