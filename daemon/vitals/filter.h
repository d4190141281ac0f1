/* Whose vital signs a recording takes. */
#pragma once

#include "vitals/news.h"
#include <perfrec/vital-input.h>

struct vital_filter {
        struct selection selection;
        struct vital_scope scope;
        uint64_t since_ns; /* when the recording began to take them; a reading that reaches further back is not its
                              own */
};

/* The cgroup is a path as samples have it, or NULL. NULL without memory. */
struct vital_filter *vital_filter_new(const char *cgroup);
void vital_filter_free(struct vital_filter *filter);
/* Limits it to some processes, of which this is one, and their cgroups. */
int vital_filter_add_process(struct vital_filter *filter, uint32_t pid, const char *cgroup);

/* A copy of what passes, or NULL. The members are those processes and their descendants. */
struct vital_news *vital_filter_apply(const struct vital_filter *filter, const struct u64map *members,
                                      const struct vital_news *news);
