/* What --focus and --ignore left of a selection, in words. */
#pragma once

#include "query/query.h"

/* For each event, the share that was kept. Adds nothing without those flags. */
int filtered_add_notes(struct strings *notes, const struct selection *selection, const struct profile *profile);
/* The same for a verb that only counts samples. */
int filtered_add_count(struct strings *notes, const struct selection *selection, uint64_t n_kept,
                       uint64_t n_selected);

/* Says why they left nothing of a profile that had samples. Returns a negative errno. */
int filtered_explain(const struct selection *selection, const struct profile *profile, struct error *error);
/* The same without a profile at hand. Returns 0 if they are not to blame. */
int filtered_explain_query(const struct query *query, struct error *error);
