/* The functions of one event, by weight, in groups. */
#pragma once

#include "query/comparison.h"

#include <perfrec/interner.h>

enum grouping {
        GROUP_NONE,
        GROUP_PROCESS,
        GROUP_THREAD,
        GROUP_UNIT,
        GROUP_CONTAINER,
        GROUP_POD,
        GROUP_CGROUP,
        GROUP_HOST,
        GROUP_BINARY,
        GROUP_COUNT,
};

extern const char *const grouping_names[GROUP_COUNT];

struct weight {
        uint64_t samples, period;
        uint64_t period_by_state[STATE_COUNT];
        double percent; /* of the event's period */
};

/* A function in a group or, without a function, the group itself. Two builds of a binary count as one. */
struct rank {
        char *group;                   /* only of a group; empty for samples that are in none */
        const char *function, *binary; /* the profiles' texts */
        bool known;
        struct weight self[SIDE_COUNT], total[SIDE_COUNT];
        uint32_t head;                       /* the number of the group's own rank */
        double score, head_score;            /* what they are sorted by */
        const struct profile_entry *counted; /* so that recursion counts once */
};

/* All zeroes but for the first field is empty. */
struct ranking {
        enum grouping grouping;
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

static inline struct change weights_change(const struct comparison *comparison,
                                           const struct weight sides[static SIDE_COUNT])
{
        return comparison_judge(comparison, sides[SIDE_PROFILE].period, sides[SIDE_BASELINE].period);
}
