/* Stacks merged into a tree for each group: from their outermost frames down, or from some functions up. */
#pragma once

#include "report/ranking.h"

/* A branch with less than this of its tree is small. perf report leaves out the same. */
#define SMALL_BRANCH_PERCENT 0.5

struct call_tree_options {
        const struct profile *profiles[SIDE_COUNT]; /* the second is NULL without a comparison */
        uint32_t events[SIDE_COUNT];
        const struct comparison *comparison;
        /* Patterns. If there are any, a stack is followed outwards from its innermost function that matches, and
         * every self is that function's. */
        const struct strings *callers_of;
        uint64_t limit; /* of groups, and of branches in each place */
        bool by_total, keeps_small;
};

static inline bool function_matches(const struct strings *patterns, const struct profile_function *function)
{
        return function_patterns_match(patterns, function->name) ||
               function_patterns_match(patterns, function->system_name);
}

/* Fills an empty ranking, whose keys do not include the binary. Each group comes before its tree, and each rank
 * before its branches. A function that calls itself is one rank. Adds up how many groups were past the limit. */
int call_tree_build(struct ranking *ranking, const struct call_tree_options *options, uint64_t *n_hidden);
