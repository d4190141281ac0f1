/* The files of one folder, and which of them its limits want gone. Nothing here touches a disk or reads a clock. */
#pragma once

#include <perfrec/retention.h>

/* Ages run on a steady clock, which never steps. The wall clock only dates the files that a scan discovers. */
struct file_list_time {
        uint64_t wall_ns, steady_ns;
};

struct listed_file {
        struct store_file file;
        uint64_t n_bytes, modified_wall_ns;
        uint64_t age_ns, aged_steady_ns; /* its age at that instant */
        bool read;                       /* for the symbols that it needs */
};

struct listed_files {
        struct listed_file *items;
        size_t count, capacity;
};

/* The files of one folder that nobody is writing, oldest first. */
struct file_list {
        struct retention retention;
        uint64_t other_bytes;    /* what else counts against the budget, such as the open file */
        uint64_t headroom_bytes; /* what is about to be added to that */
        uint64_t symbols_bytes;  /* its part of the symbol store */
        uint64_t unread_wall_ns; /* all files that start earlier are read */

        struct listed_files files; /* those before the first have left */
        size_t first;
        uint64_t n_bytes;
};

/* Empties it, and keeps its settings. */
void file_list_clear(struct file_list *file_list);
/* Takes the result of a scan, oldest first. Files that were on the list keep their ages. */
void file_list_replace(struct file_list *file_list, struct listed_files *found, struct file_list_time now);
/* Adds a file, or replaces the one with the same start. */
int file_list_put(struct file_list *file_list, struct listed_file file);
void file_list_remove(struct file_list *file_list, const struct listed_file *file);

/* The files that these return last until the list changes. NULL if there is none. */
const struct listed_file *file_list_find(const struct file_list *file_list, uint64_t start_wall_ns);
const struct listed_file *file_list_oldest(const struct file_list *file_list);
const struct listed_file *file_list_newest(const struct file_list *file_list);
/* The oldest that is not marked as read. */
struct listed_file *file_list_next_unread(struct file_list *file_list);
/* The oldest file that may go for age or for free space: neither the newest, nor the newest closed one. */
const struct listed_file *file_list_oldest_spare(const struct file_list *file_list);
/* The next file that the list's own limits want gone. */
const struct listed_file *file_list_next_excess(const struct file_list *file_list, uint64_t now_steady_ns);

size_t file_list_count(const struct file_list *file_list);
/* How much other_bytes may grow before the budget wants a file gone. */
uint64_t file_list_room_bytes(const struct file_list *file_list);
/* How long until age wants a file gone, or UINT64_MAX. */
uint64_t file_list_time_left_ns(const struct file_list *file_list, uint64_t now_steady_ns);
