/* The file systems that the store has folders on, and how it stands with keep-free on each. Calls that take a
 * descriptor or a path may wait for the disk. */
#pragma once

#include <limits.h>
#include <perfrec/retention.h>

struct file_system {
        dev_t device;
        char folder[NAME_MAX + 1]; /* the first that was found on it, or empty for the store itself */
        struct disk_space space;
        int64_t grown_bytes, symbols_grown_bytes; /* since the last round: the files, and the symbols */
        uint64_t earlier_credit_bytes;            /* before the files' growth was counted */
        struct recycling recycling;
        bool is_measured, is_loaded, has_deleted, has_link;
};

struct file_systems {
        struct file_system *items;
        size_t count, capacity;
};

/* A round begins, measures the file system of each folder, adds the store's figures to what that returns, and
 * finishes. */
void file_systems_begin(struct file_systems *systems);
/* NULL if keep-free does not apply to it. Earlier ones may move. */
struct file_system *file_systems_measure(struct file_systems *systems, int fd, const char *folder,
                                         struct reserve reserve);
void file_systems_finish(struct file_systems *systems, const char *store_path, uint64_t now_ns);

/* NULL if there is none. */
struct file_system *file_systems_find(const struct file_systems *systems, dev_t device);
void file_system_count_deletion(struct file_system *system, uint64_t n_bytes, bool is_history);
/* After the deletions of a round: leaves the next start what it needs to keep the store at the same size. */
void file_system_save(struct file_system *system, const char *store_path);
