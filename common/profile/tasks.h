/* The part of a profile that says whose the samples are: tasks, and the machines, boots and labels of their files.
 */
#pragma once

#include <perfrec/interner.h>
#include <perfrec/profile.h>

/* All zeroes but for the first two fields is empty. */
struct profile_tasks {
        struct profile *profile;
        const struct profile_options *options;
        struct interner keys, origin_keys;
        struct u64map input_origins; /* the index plus one, by the input */
        struct u64map by_thread;     /* the index plus one of the task of each thread's last sample */

        /* Of the sample before. */
        struct view last_view; /* of which only the names and numbers last */
        const struct input *last_input;
        uint32_t last_task;
};

/* Before the input's first sample. */
int profile_tasks_add_input(struct profile_tasks *tasks, const struct input *input);
/* The index of a sample's task. */
int profile_tasks_find(struct profile_tasks *tasks, const struct input *input, const struct view *view,
                       uint32_t *ret);
void profile_tasks_done(struct profile_tasks *tasks);
