/* What the verbs that read recordings share: the flags that select samples, and the search for their files. */
#pragma once

#include "bundle/bundle.h"
#include "cli.h"

#include <perfrec/inputs.h>

/* All zeroes is a query for everything. */
struct query {
        struct selection selection;
        const char *since, *until; /* as typed, since each can bear on the other's day */
        struct inputs inputs;
        char **operands; /* borrowed */
        size_t n_operands;
        ARRAY(struct bundle) bundles;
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

/* Says why nothing was found, and what is covered. Returns -ENODATA. */
int query_explain_nothing(const struct query *query, struct error *error);
/* Warns where the window reaches beyond the time that was read. */
void query_warn_uncovered(const struct query *query, uint64_t first_wall_ns, uint64_t last_wall_ns);

/* Adds the symbols of the store at this path, if it has any. */
int symbol_folders_add(struct strings *folders, const char *parent);
