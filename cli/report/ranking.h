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

/* How a rank of a tree hangs on its parent. */
enum joint {
        JOINT_NONE, /* it is the only branch that is shown */
        JOINT_FORK,
        JOINT_LAST,
};

/* A function in a group or, without a function, the group itself. Two builds of a binary count as one. The texts
 * are the profiles'. */
struct rank {
        const struct profile_task *task; /* only of a group: one of its tasks */
        const char *function, *binary;   /* a group has a binary only if that is a key */
        const char *file;                /* NULL unless lines are asked for, and this one is known */
        uint32_t line;
        bool known;
        bool lacks_name; /* its binary's names are missing, and it is known by an address at most */
        struct weight self[SIDE_COUNT], total[SIDE_COUNT];
        uint32_t head;                       /* the number of the group's own rank */
        double score, head_score;            /* what they are sorted by */
        const struct profile_entry *counted; /* so that recursion counts once */
        /* Of the recorded time, the part in which its host recorded; 0 unless the group is of one host. */
        double recorded_part[SIDE_COUNT];

        /* Only in a tree. */
        uint32_t depth, level; /* how many ranks are above it, and how many forks */
        enum joint joint;
        uint32_t n_summed; /* if not 0, it is no function but the sum of so many branches */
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
        struct buffer key;
        struct u64map heads[SIDE_COUNT]; /* by task, and by binary if that is a key: a group's number plus one */
};

/* Borrows the profile. Each side is added once. */
int ranking_add(struct ranking *ranking, enum side side, const struct profile *profile, uint32_t event);
/* Ends the additions. Each group then comes before its functions, the heaviest or most changed first. */
void ranking_sort(struct ranking *ranking, const struct comparison *comparison, bool by_total);
/* After the sorting, keeps so many groups, and functions in each. Returns how many functions went or, of groups
 * alone, how many of those. */
uint64_t ranking_limit(struct ranking *ranking, uint64_t limit);
void ranking_done(struct ranking *ranking);

/* What a group is called by one of its keys, as group_of_task() has it. */
const char *rank_group(const struct rank *group, enum group_key key, char text[static PATH_MAX]);
#define RANK_GROUP(group, key) rank_group(group, key, (char[PATH_MAX]){ 0 })

/* The comparison over the rank's own recorded time. */
struct comparison rank_comparison(const struct rank *rank, const struct comparison *comparison);

/* The steps of the above, for a tree. */
int ranking_find_group(struct ranking *ranking, enum side side, const struct profile *profile, uint32_t task,
                       uint32_t *ret);
int ranking_end_side(struct ranking *ranking, enum side side, const struct profile *profile, uint32_t event);
struct rank rank_of_frame(const struct profile *profile, const struct profile_frame *frame, bool lines);
void rank_make_key(const struct rank *rank, struct grouping grouping, struct buffer *key);
void rank_count(struct rank *rank, enum side side, const struct profile_entry *entry, bool innermost);
void rank_set_percents(struct rank *rank, enum side side, const struct profile_event *event);
void rank_set_score(struct rank *rank, const struct comparison *comparison, bool by_total);
int ranks_compare(const void *left, const void *right);
void weight_add(struct weight *sum, const struct weight *weight);

static inline struct change weights_change(const struct comparison *comparison,
                                           const struct weight sides[static SIDE_COUNT])
{
        return comparison_judge(comparison, sides[SIDE_PROFILE].period, sides[SIDE_BASELINE].period);
}
