/* What --group-by divides samples by. */
#pragma once

#include <perfrec/profile.h>

enum group_key {
        GROUP_NONE,
        GROUP_PROCESS,
        GROUP_PID,
        GROUP_THREAD,
        GROUP_UNIT,
        GROUP_CONTAINER,
        GROUP_POD,
        GROUP_CGROUP,
        GROUP_HOST,
        GROUP_BINARY,
        GROUP_COUNT,
};

#define GROUP_KEYS_MAX 2U
#define GROUP_KEYS_HELP "process, pid, thread, unit, container, pod, cgroup, host or binary"

/* All zeroes is one group of everything. */
struct grouping {
        enum group_key keys[GROUP_KEYS_MAX];
};

extern const char *const group_key_names[GROUP_COUNT];

/* Adds a key, or two with a comma or blanks between, to those that are there. */
int grouping_extend(struct grouping *grouping, const char *text, struct error *error);
size_t grouping_count(struct grouping grouping);
bool grouping_has(struct grouping grouping, enum group_key key);

/* The task's group, which is untrusted text, and empty if it is in none. The key is not GROUP_BINARY.
 * For GROUP_PID it is as "812 nginx", and tasks on different hosts are different groups even if that is equal. */
const char *group_of_task(enum group_key key, const struct profile_task *task, char text[static PATH_MAX]);
