/* What the verbs that read recordings share: the flags that select samples, and the search for their files. */
#pragma once

#include "bundle/bundle.h"
#include "cli.h"
#include "query/when.h"

#include <perfrec/profile.h>

enum folded_input {
        FOLDED_NEVER,
        FOLDED_IF_TEXT,
        FOLDED_ALWAYS, /* and without operands, from standard input */
};

/* All zeroes is a query for everything. */
struct query {
        struct selection selection;
        struct when when;
        struct inputs inputs;
        char **operands; /* borrowed */
        size_t n_operands;
        ARRAY(struct bundle) bundles;
        enum folded_input takes_folded; /* for the verb to set */
        struct folded_files folded;
        struct strings symbol_folders; /* of the bundles and the stores that the inputs are from */
        uint64_t now_wall_ns;          /* one instant for all relative times */
        bool flushed;                  /* a daemon has written everything up to that instant */
};

/* For a group whose context is the struct query. */
extern const struct flag query_flags[];

/* The operands are files, bundles, folders, or "-" for standard input. Without any, it is the store. */
int query_find_inputs(struct query *query, const struct cli *cli, char **operands, size_t n_operands,
                      struct error *error);
/* Fails as that would if the store lacks the recording, or has several and none is chosen. Reads no file. */
int query_check_recording(const struct query *query, const struct cli *cli, struct error *error);
/* -EINVAL if writing there would replace an input, even one that was left out, or a part of a recording. */
int query_check_target(const struct query *query, const char *target, struct error *error);
void query_done(struct query *query);

static inline struct replay_part query_part(const struct query *query)
{
        return (struct replay_part){ query->inputs.items, query->inputs.count, &query->selection };
}

/* Says why nothing was found, for which it may read the inputs again. Returns a negative errno. */
int query_explain_missing(const struct query *query, const char *if_some_match, struct error *error);

/* The same where any sample that matches would have been found. */
static inline int query_explain_nothing(const struct query *query, struct error *error)
{
        return query_explain_missing(query, NULL, error);
}

/* Adds the symbols of the store at this path, if it has any. */
int symbol_folders_add(struct strings *folders, const char *parent);
