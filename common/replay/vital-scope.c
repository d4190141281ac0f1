#include <perfrec/text.h>
#include <perfrec/vital-input.h>
#include <perfrec/workload.h>

enum relation {
        RELATION_ABOVE = 1, /* it holds something that is selected */
        RELATION_OWN,       /* a selected task is in it, and not further down */
};

static bool names_tasks(const struct selection *selection)
{
        return selection->pids.count + selection->names.count > 0;
}

static bool is_selected(const struct selection *selection, const struct vital_subject *subject)
{
        struct view view = { .pid = subject->pid, .tid = subject->pid };

        if (!selection_has_cgroup(selection, subject->cgroup[0] ? subject->cgroup : NULL))
                return false;
        if (subject->pid == 0)
                return !names_tasks(selection);
        text_copy(view.name, sizeof(view.name), subject->process);
        text_copy(view.leader_name, sizeof(view.leader_name), subject->process);
        return selection_has_task(selection, &view);
}

int vital_scope_add(struct vital_scope *scope, const char *cgroup)
{
        size_t length = strlen(cgroup);

        int r = u64map_put(&scope->cgroups, hash_bytes(0, cgroup, length), RELATION_OWN);
        while (r >= 0 && length-- > 1) {
                if (cgroup[length] != '/')
                        continue;

                uint64_t key = hash_bytes(0, cgroup, length);
                if (u64map_get(&scope->cgroups, key))
                        break;
                r = u64map_put(&scope->cgroups, key, RELATION_ABOVE);
        }
        return r;
}

int vital_scope_learn(struct vital_scope *scope, const struct vital_subject *subject)
{
        return selection_filters_tasks(scope->selection) && is_selected(scope->selection, subject)
                       ? vital_scope_add(scope, subject->cgroup)
                       : 0;
}

static bool holds_any(const struct strings *cgroups, const char *path)
{
        ARRAY_FOREACH(cgroup, cgroups)
                if (path_startswith(*cgroup, path))
                        return true;
        return false;
}

bool vital_scope_may_have(const struct selection *selection, const struct vital_subject *subject, enum vital vital)
{
        if (subject->pid > 0)
                return is_selected(selection, subject);
        return !subject->cgroup[0] || vital_is_of_quota(vital) || selection_has_cgroup(selection, subject->cgroup);
}

bool vital_scope_has(const struct vital_scope *scope, const struct vital_subject *subject, enum vital vital)
{
        const char *path = subject->cgroup;

        if (!vital_scope_may_have(scope->selection, subject, vital))
                return false;
        if (subject->pid > 0 || !path[0] || is_selected(scope->selection, subject))
                return true;

        uint64_t relation = u64map_get(&scope->cgroups, hash_text(0, path));
        if (vital_is_of_quota(vital))
                return relation || holds_any(&scope->selection->cgroups, path);
        if (relation != RELATION_ABOVE)
                return relation == RELATION_OWN;

        const struct workload workload = workload_from_cgroup(path);
        return workload.unit[0] || workload.container[0];
}

void vital_scope_done(struct vital_scope *scope)
{
        u64map_done(&scope->cgroups);
}
