/* The functions of one event, by weight, in groups. */
#pragma once

#include "query/comparison.h"
#include "query/grouping.h"

#include <perfrec/interner.h>

struct weight {
        uint64_t samples, period;
        uint64_t period_by_state[STATE_COUNT];
        double percent; /* of the event's period, whatever the subset */
};

/* A function in a group or, without a function, the group itself. Two builds of a binary count as one. The texts
 * are the profiles'. */
struct rank {
        const struct profile_task *task; /* only of a group: one of its tasks */
        const char *function, *binary;   /* a group has a binary only if that is a key */
        const char *file;                /* NULL unless lines are asked for, and this one is known */
        uint32_t line;
        bool known;
        struct weight self[SIDE_COUNT], total[SIDE_COUNT];
        uint32_t head;                       /* the number of the group's own rank */
        double score, head_score;            /* what they are sorted by */
        const struct profile_entry *counted; /* so that recursion counts once */
};

/* Some of a profile's entries. All zeroes is all of them. */
struct subset {
        bool (*has)(const void *context, const struct profile *profile, const struct profile_entry *entry);
        const void *context;
};

enum ranked {
        RANKED_FUNCTIONS,
        RANKED_GROUPS, /* and no functions */
        /* Those next to one function. A total is the weight of the stacks that have that call, each once, and a
         * self is the part in which the callee itself ran. A function is not its own caller. */
        RANKED_CALLERS,
        RANKED_CALLEES,
};

/* All zeroes is empty, and ranks all functions in one group. */
struct ranking {
        struct grouping grouping;
        struct subset subset;
        enum ranked ranked;
        const char *function, *binary; /* whose callers or callees, as a rank names it */
        bool lines;                    /* a rank for each line of a function */
        bool no_inline;                /* inlined frames are passed over */

        ARRAY(struct rank) ranks;
        struct interner keys;
};

/* Borrows the profile. Each side is added once. */
int ranking_add(struct ranking *ranking, enum side side, const struct profile *profile, uint32_t event);
/* Ends the additions. Each group then comes before its functions, the heaviest or most changed first. */
void ranking_sort(struct ranking *ranking, const struct comparison *comparison, bool by_total);
/* After the sorting, keeps so many groups, and functions in each. Returns how many functions went. */
uint64_t ranking_limit(struct ranking *ranking, uint64_t limit);
void ranking_done(struct ranking *ranking);

/* What a group is called by one of its keys, as group_of_task() has it. */
const char *rank_group(const struct rank *group, enum group_key key, char text[static PATH_MAX]);
#define RANK_GROUP(group, key) rank_group(group, key, (char[PATH_MAX]){ 0 })

static inline struct change weights_change(const struct comparison *comparison,
                                           const struct weight sides[static SIDE_COUNT])
{
        return comparison_judge(comparison, sides[SIDE_PROFILE].period, sides[SIDE_BASELINE].period);
}
