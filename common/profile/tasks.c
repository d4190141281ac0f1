#include "tasks.h"

#include <perfrec/own-record.h>

static bool tells_origin(const char *fact)
{
        return startswith(fact, FACT_MACHINE_ID "=") || startswith(fact, FACT_BOOT_ID "=") ||
               startswith(fact, FACT_LABEL);
}

int profile_tasks_add_input(struct profile_tasks *tasks, const struct input *input)
{
        _cleanup_(strings_done) struct strings origin = { 0 };
        _cleanup_(buffer_done) struct buffer key = { 0 };
        uint32_t index;

        buffer_append_string(&key, "");
        ARRAY_FOREACH(fact, &input->facts)
                if (tells_origin(*fact)) {
                        if (strings_add(&origin, *fact) < 0)
                                return -ENOMEM;
                        buffer_append_string(&key, *fact);
                }

        int r = buffer_status(&key) ?: interner_add(&tasks->origin_keys, key.data, key.size, &index);
        if (r > 0 && (r = array_append(&tasks->profile->origins, origin)) >= 0)
                origin = (struct strings){ 0 };
        return r < 0 ? r : u64map_put(&tasks->input_origins, (uintptr_t)input, index + UINT64_C(1));
}

static const char *cgroup_of(const struct view *view)
{
        return view->cgroup && view->cgroup->path ? view->cgroup->path : "";
}

static struct profile_task describe_task(const struct profile_tasks *tasks, const struct input *input,
                                         const struct view *view)
{
        const char *thread = view_name(view), *process = view_leader_name(view);

        if (!*thread)
                thread = view->pid == 0 ? "swapper" : PROFILE_UNKNOWN;
        return (struct profile_task){
                .process = *process ? process : thread,
                .thread = thread,
                .cgroup = cgroup_of(view),
                .host = input->host,
                .origin = u64map_get(&tasks->input_origins, (uintptr_t)input) - 1,
                .pid = tasks->options->pids || tasks->options->threads ? view->pid : 0,
                .tid = tasks->options->threads ? view->tid : 0,
        };
}

static bool task_equal(const struct profile_task *a, const struct profile_task *b)
{
        return a->pid == b->pid && a->origin == b->origin && streq(a->thread, b->thread) &&
               streq(a->process, b->process) && streq(a->cgroup, b->cgroup) && streq(a->host, b->host);
}

static int intern_task(struct profile_tasks *tasks, const struct input *input, const struct view *view,
                       uint32_t *ret)
{
        struct profile *profile = tasks->profile;
        struct profile_task task = describe_task(tasks, input, view);
        uint64_t last = u64map_get(&tasks->by_thread, view->tid);

        if (last != 0 && task_equal(&task, &profile->tasks.items[last - 1])) {
                *ret = (uint32_t)(last - 1);
                return 0;
        }

        task.process = profile_text(profile, task.process);
        task.thread = profile_text(profile, task.thread);
        task.cgroup = profile_text(profile, task.cgroup);
        task.host = profile_text(profile, task.host);
        if (!task.process || !task.thread || !task.cgroup || !task.host)
                return -ENOMEM;

        int r = interner_add(&tasks->keys, &task, sizeof(task), ret);
        if (r > 0)
                r = array_append(&profile->tasks, task);
        return r < 0 ? r : u64map_put(&tasks->by_thread, view->tid, *ret + UINT64_C(1));
}

/* Samples of one thread come in runs. */
int profile_tasks_find(struct profile_tasks *tasks, const struct input *input, const struct view *view,
                       uint32_t *ret)
{
        struct view *last = &tasks->last_view;

        if (input == tasks->last_input && view->pid == last->pid && view->tid == last->tid && view->name[0] &&
            view->leader_name[0] && memcmp(view->name, last->name, COMM_BYTES) == 0 &&
            memcmp(view->leader_name, last->leader_name, COMM_BYTES) == 0 &&
            streq(cgroup_of(view), tasks->profile->tasks.items[tasks->last_task].cgroup)) {
                *ret = tasks->last_task;
                return 0;
        }

        int r = intern_task(tasks, input, view, ret);
        if (r < 0)
                return r;
        *last = *view;
        tasks->last_input = input;
        tasks->last_task = *ret;
        return 0;
}

void profile_tasks_done(struct profile_tasks *tasks)
{
        interner_done(&tasks->keys);
        interner_done(&tasks->origin_keys);
        u64map_done(&tasks->input_origins);
        u64map_done(&tasks->by_thread);
}
