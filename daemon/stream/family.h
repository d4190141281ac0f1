/* Finds the processes that descend from some. */
#pragma once

#include <perfrec/tasks.h>
#include <perfrec/u64map.h>

/* Adds to a set of pids their living descendants. Without memory, some are missing. */
void family_add_descendants(struct task_table *tasks, struct u64map *pids);
