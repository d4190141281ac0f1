/* The part of a profile that says whose the samples are: tasks, and the machines, boots and labels of their files.
 */
#pragma once

#include <perfrec/interner.h>
#include <perfrec/profile.h>

/* The tasks of one tally. All zeroes but for the first field is empty. */
struct task_keys {
        const struct profile_options *options;
        struct interner keys;
        struct u64map by_thread; /* the index plus one of the task of each thread's last sample */
        struct buffer scratch;
};

/* The index of a sample's task. */
int task_keys_find(struct task_keys *tasks, const struct view *view, uint32_t *ret);
void task_keys_done(struct task_keys *tasks);

static inline size_t task_keys_count(const struct task_keys *tasks)
{
        return tasks->keys.ends.count;
}

/* All zeroes but for the first field is empty. */
struct profile_tasks {
        struct profile *profile;
        struct interner keys, origin_keys;
};

/* Gives the profile's index of each. */
int profile_tasks_add(struct profile_tasks *tasks, const struct input *input, const struct task_keys *more,
                      uint32_t *ret_indexes);
void profile_tasks_done(struct profile_tasks *tasks);
