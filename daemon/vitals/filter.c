#include "vitals/filter.h"

struct vital_filter *vital_filter_new(const char *cgroup)
{
        _cleanup_free_ struct vital_filter *filter = calloc(1, sizeof(*filter));

        if (!filter || (cgroup && strings_add(&filter->selection.cgroups, cgroup) < 0))
                return NULL;
        filter->scope.selection = &filter->selection;
        return TAKE_PTR(filter);
}

void vital_filter_free(struct vital_filter *filter)
{
        if (!filter)
                return;
        selection_done(&filter->selection);
        vital_scope_done(&filter->scope);
        free(filter);
}

int vital_filter_add_process(struct vital_filter *filter, uint32_t pid, const char *cgroup)
{
        return array_append(&filter->selection.pids, pid) ?: vital_scope_add(&filter->scope, cgroup);
}

struct vital_news *vital_filter_apply(const struct vital_filter *filter, const struct u64map *members,
                                      const struct vital_news *news)
{
        struct vital_news *passed = NULL;

        if (news->since_ns > 0 && news->since_ns < filter->since_ns)
                return NULL;
        ARRAY_FOREACH(entry, &news->entries) {
                const struct vital_subject *subject = &entry->subject;

                if (subject->pid > 0 && filter->selection.pids.count > 0
                            ? u64map_get(members, subject->pid) &&
                                      selection_has_cgroup(&filter->selection, subject->cgroup)
                            : vital_scope_has(&filter->scope, subject, entry->vital))
                        vital_news_add(&passed, entry);
        }
        return passed;
}
