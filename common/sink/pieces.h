/* The mappings that a reader of the file has been told of, for one process or for the kernel. */
#pragma once

#include "emitter.h"

#include <perfrec/view.h>

#define PIECES_RANGES 8U

struct range {
        uint64_t start, length;
};

/* All zeroes is empty. */
struct pieces {
        /* The ranges are where the reader is known to agree with this space. Holding it keeps it from changing, so
         * that comparing pointers is enough. */
        struct space checked;
        struct range ranges[PIECES_RANGES];
        uint32_t next_range;
        bool complete;             /* the reader agrees everywhere */
        bool has_implied;          /* and has the implied mappings too */
        bool has_text, lacks_text; /* the kernel's: the reader has it; the space has none to give */
        bool doubtful;             /* readers differ in what they have */
        size_t n_synthesized;
        struct maps *synthesized;
};

/* A result of the functions below: the file in question has no build-id yet. */
#define PIECES_PENDING 1

void pieces_follow_slow(struct pieces *pieces, const struct space *space);

static inline bool pieces_are_about(const struct pieces *pieces, const struct space *space)
{
        return pieces->checked.maps == space->maps && pieces->checked.backfill == space->backfill;
}

/* Says which space the calls that follow are about. */
static inline void pieces_follow(struct pieces *pieces, const struct space *space)
{
        if (!pieces_are_about(pieces, space))
                pieces_follow_slow(pieces, space);
}

static inline bool range_has(const struct range *range, uint64_t address)
{
        return address - range->start < range->length;
}

/* NULL if the address needs a closer look. */
static inline const struct range *pieces_recall(const struct pieces *pieces, uint64_t address)
{
        for (size_t i = 0; i < PIECES_RANGES; i++)
                if (range_has(&pieces->ranges[i], address))
                        return &pieces->ranges[i];
        return NULL;
}

/* Has each address looked at closely again. */
void pieces_forget_ranges(struct pieces *pieces);
/* For an exec, at which some readers drop the mappings and perf keeps them: none is relied on any more.
 * -E2BIG if there are too many to keep track of. */
int pieces_outdate(struct pieces *pieces);
/* For the EXIT of a leader, after which not even new mappings are sure to reach its threads. */
void pieces_doubt(struct pieces *pieces);

/* Make the reader agree on one address, or on all. -ESTALE if that takes a FORK, as when it has a mapping where
 * none is known. */
int pieces_synthesize_user(struct pieces *pieces, struct emitter *emitter, const struct view *view,
                           uint64_t address, bool sampled);
int pieces_synthesize_all_user(struct pieces *pieces, struct emitter *emitter, const struct view *view,
                               bool with_implied);
/* For a sample's address in a space that is complete. */
void pieces_touch(struct pieces *pieces, struct emitter *emitter, const struct view *view, uint64_t address);
int pieces_synthesize_kernel(struct pieces *pieces, struct emitter *emitter, uint64_t address);
/* perf warns of a file without the kernel's text, even if no sample is there. */
int pieces_synthesize_kernel_text(struct pieces *pieces, struct emitter *emitter);
/* Takes back all of the kernel's but its text. */
int pieces_retract_kernel(struct pieces *pieces, struct emitter *emitter);
void pieces_done(struct pieces *pieces);
