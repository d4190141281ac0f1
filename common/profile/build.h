/* What makes a profile, for those who go on using its tables. */
#pragma once

#include "entries.h"
#include "stack-copies.h"
#include "stacks.h"
#include "tasks.h"

struct profile_builder {
        const struct profile_options *options;
        struct profile profile;
        struct profile_code code;
        struct profile_stacks stacks;
        struct profile_tasks tasks;
        struct profile_entries entries;
        struct function_filter filter;
        struct unwind_tables tables;
        struct interner event_keys;
        struct account_row accounts;
        _Atomic uint64_t bucket_ns; /* the profile's, for other threads */
};

/* The selection gives the focus and ignore, and may be NULL. NULL without memory. */
struct profile_builder *profile_builder_new(const struct selection *selection,
                                            const struct profile_options *options, struct symbolizer *symbolizer);
void profile_builder_free(struct profile_builder *builder);
DEFINE_CLEANUP(struct profile_builder *, profile_builder_free)

/* Adds all samples, and names their code. */
int profile_builder_read(struct profile_builder *builder, const struct replay_part *parts, size_t n_parts,
                         struct error *error);
