#include "stream/family.h"

/* Reused pids can make a cycle of parents. */
#define GENERATIONS_MAX 64U

static void note_parent(void *context, const struct view *view)
{
        uint32_t parent_pid = view->pid == view->tid ? view_parent_pid(view) : 0;

        if (parent_pid > 0)
                (void)u64map_put(context, view->pid, parent_pid);
}

void family_add_descendants(struct task_table *tasks, struct u64map *pids)
{
        _cleanup_(u64map_done) struct u64map parents = { 0 };

        task_table_visit(tasks, note_parent, &parents);
        U64MAP_FOREACH(child, &parents) {
                uint64_t ancestor = child->value;

                for (uint32_t i = 0; i < GENERATIONS_MAX && ancestor > 0 && !u64map_get(pids, ancestor); i++)
                        ancestor = u64map_get(&parents, ancestor);
                if (u64map_get(pids, ancestor))
                        (void)u64map_put(pids, child->key, true);
        }
}
