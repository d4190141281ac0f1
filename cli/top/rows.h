/* The rows of top's screens, and their sums over timelines and profiles. */
#pragma once

#include <perfrec/timeline.h>

enum row_kind {
        ROW_ALL,
        ROW_UNIT,
        ROW_CGROUP, /* one that is no unit, and is in trouble; its name is the path */
        ROW_PROCESS,
        ROW_MORE, /* the processes of a unit that have no row */
        ROW_FUNCTION,
        ROW_CALLER,
        ROW_CALLEE,
};

/* Its texts are untrusted and borrowed, and empty where they do not apply. */
struct row {
        enum row_kind kind;
        uint32_t pid;
        const char *name; /* of a process or a function */
        const char *unit, *host, *binary;
        uint64_t key; /* a hash of all the above */
        uint64_t self_ns, total_ns;

        bool lacks_name;
        uint32_t n_processes; /* of ROW_MORE */
        uint32_t signs;       /* their number plus one; see signs.h */
        /* To sort by: its CPU time or, if that is more, what its trouble ranks like; and the most in its unit. */
        uint64_t rank_ns, unit_ns;
};

/* All zeroes is empty. */
struct top_rows {
        struct row *items;
        size_t count, capacity;
        struct u64map numbers; /* plus one, by key */
        struct strings units;
};

/* Fills in the key, and the texts that are NULL. */
struct row row_make(struct row row);

/* A row that owns its texts. */
struct kept_row {
        struct row row;
        struct strings texts;
};

/* The target is empty, or another kept row. Without memory it stays as it was. */
int row_keep(struct kept_row *target, const struct row *row);

/* A scope is the row of everything, of a unit or of a process. */
bool scope_has_task(const struct row *scope, const struct profile_task *task);
/* The same for each of these, in new memory. NULL without it. */
bool *scope_mark_tasks(const struct row *scope, const struct profile_task *tasks, size_t count);

/* Adds its times to the row with the same key, or else appends it. */
int top_rows_add(struct top_rows *rows, struct row row);
/* Adds a row and that of its unit, or only the latter. It keeps a copy of the unit's name. */
int top_rows_add_in_unit(struct top_rows *rows, struct row row);
/* NULL unless there is one. It holds only before the sorting. */
struct row *top_rows_find(const struct top_rows *rows, struct row row);
/* The rows of the scope, of its units and of their processes. */
int top_rows_add_tasks(struct top_rows *rows, const struct row *scope, const struct timeline *timeline);
/* The rows of the scope, and of its functions or, given one, of that and its callers and callees. */
int top_rows_add_functions(struct top_rows *rows, const struct row *scope, const struct row *function,
                           const struct profile *profile);
void top_rows_done(struct top_rows *rows);
