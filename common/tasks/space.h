/* An address space as the task table keeps it: what records showed, over what a snapshot is yet to show. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/view.h>
#include <sys/queue.h>

/* Twice what a kernel allows by default, since no record tells of an unmapping. */
#define SPACE_MAX_MAPPINGS 131072U
#define BUILD_ID_WAIT_NS (250 * NS_PER_MS)
#define ID_RETRY_NS NS_PER_MS
#define ID_REQUESTS_MAX 4U
/* From the sample's time. So much of it is left however late the sample is seen. */
#define SNAPSHOT_WAIT_NS (750 * NS_PER_MS)
#define SNAPSHOT_WAIT_MIN_NS (250 * NS_PER_MS)

struct backfill {
        uint32_t references;
        uint64_t deadline_ns; /* views wait until then; 0 if none has missed it yet, or once it is closed */
        bool closed;          /* filled, or not worth waiting for */
        struct maps *maps;
        uint32_t parent_pid;
        char leader_name[COMM_BYTES];
        struct u64map names; /* by thread serial */
        bool filled;

        /* A child may be gone before it can be read, and then makes do with its ancestor's backfill. It holds a
         * reference to that, which has no ancestor itself. */
        struct backfill *ancestor;
        uint64_t creator_serial, leader_serial; /* the ancestor's thread whose name the child has, and the child */
        bool is_heir;                           /* it will not be read, and is in its ancestor's list */
        LIST_HEAD(, backfill) heirs;
        LIST_ENTRY(backfill) coheirs;
};

/* Lets a new child's backfill be filled from its parent's, should it be closed unfilled. */
void backfill_inherit(struct backfill *child, uint64_t child_serial, struct backfill *parent,
                      uint64_t creator_serial);

/* Notes that a view needs the backfill. */
void backfill_miss(struct backfill *backfill, uint64_t time_ns);
/* Ends the waiting, once no ancestor is left to wait for. Takes NULL, as does the next. */
void backfill_close(struct backfill *backfill);
void backfill_unref(struct backfill *backfill);

/* All zeroes is a space that is known to be empty. */
struct live_space {
        struct space now;
        uint32_t most_mappings; /* there are no more than these */
};

/* Gives the space a new backfill. Views keep the old one, which nothing fills from here on. */
int live_space_open(struct live_space *space);
/* Takes the mappings, and not the backfill. */
void live_space_inherit(struct live_space *space, const struct live_space *parent);
/* After a failure, -ENOSPC among them, the space lacks mappings and has to be read again. */
int live_space_insert(struct live_space *space, const struct mapping *mapping);
/* Slips what a snapshot showed under the space's own mappings, and fills the backfill with it. Empties 'shown'.
 * After a failure the space keeps its mappings and its backfill. */
int live_space_fill(struct live_space *space, struct live_space *shown);
void live_space_done(struct live_space *space);
