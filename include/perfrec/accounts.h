/* What became of every event, by CPU and by cause. */
#pragma once

#include <perfrec/own-record.h>

/* These numbers are in the files. */
enum account {
        ACCOUNT_WRITTEN = 0,
        ACCOUNT_LOST_IN_KERNEL = 1, /* for a full ring, or before any ring */
        ACCOUNT_DROPPED_QUEUE = 2,  /* the recording's share of the buffers was spent */
        ACCOUNT_DROPPED_DISK = 3,   /* the disk stalled or refused */
        ACCOUNT_THROTTLED =
                4,        /* how often the kernel paused an event; it does not say how many samples that cost */
        ACCOUNT_LATE = 5, /* written, with a later time than the kernel's */
        ACCOUNT_UNRESOLVED = 6,     /* written after waiting in vain for a build-id or for /proc */
        ACCOUNT_SIDE_BAND_LOST = 7, /* records about tasks and mappings, not samples */
        ACCOUNT_COUNT,
};

struct account_row {
        uint64_t of[ACCOUNT_COUNT];
};

/* All zeroes is empty. */
struct accounts {
        ARRAY(struct account_row) cpus;
};

/* "written", "lost_in_kernel", and so on. */
const char *account_name(enum account account);
/* Samples that were produced and not written. */
uint64_t account_row_lost(const struct account_row *row);

/* -ERANGE from CPUS_MAX on. */
int accounts_add(struct accounts *accounts, uint32_t cpu, enum account account, uint64_t count);
int accounts_add_all(struct accounts *accounts, const struct accounts *more);
struct account_row accounts_total(const struct accounts *accounts);
void accounts_clear(struct accounts *accounts);
void accounts_done(struct accounts *accounts);

/* Appends the counters that are not zero as OWN_ACCOUNTS records; nothing if all are. */
void accounts_append_records(const struct accounts *accounts, struct buffer *records);
int accounts_add_record(struct accounts *accounts, const struct own_record *record);
/* For a sink's records that never reached the disk: their samples count as dropped, and the losses that they
 * reported count again, to be reported by another file. */
int accounts_add_unwritten(struct accounts *accounts, const struct buffer *records);
