#include "tasks.h"

#include <perfrec/own-record.h>

/* A key is this, and then the path of the cgroup. */
struct task_head {
        uint32_t pid, tid;
        char process[COMM_BYTES], thread[COMM_BYTES];
};

static const char *cgroup_of(const struct profile_options *options, const struct view *view)
{
        return !options->ignores_cgroups && view->cgroup && view->cgroup->path ? view->cgroup->path : "";
}

static struct task_head head_of(const struct profile_options *options, const struct view *view)
{
        const struct profile_task named = profile_task_of_view(view, !options->ignores_thread_names);
        struct task_head head = { .pid = options->pids || options->threads ? view->pid : 0,
                                  .tid = options->threads ? view->tid : 0 };

        memcpy(head.process, named.process, strnlen(named.process, COMM_BYTES - 1));
        memcpy(head.thread, named.thread, strnlen(named.thread, COMM_BYTES - 1));
        return head;
}

int task_keys_find(struct task_keys *tasks, const struct view *view, uint32_t *ret)
{
        const struct task_head head = head_of(tasks->options, view);
        const char *cgroup = cgroup_of(tasks->options, view);
        uint64_t last = u64map_get(&tasks->by_thread, view->tid);
        const char *key = last > 0 ? interner_key(&tasks->keys, (uint32_t)(last - 1), &(size_t){ 0 }) : NULL;

        if (key && memcmp(key, &head, sizeof(head)) == 0 && streq(key + sizeof(head), cgroup)) {
                *ret = (uint32_t)(last - 1);
                return 0;
        }

        buffer_clear(&tasks->scratch);
        buffer_append(&tasks->scratch, &head, sizeof(head));
        buffer_append_string(&tasks->scratch, cgroup);
        int r = buffer_status(&tasks->scratch)
                        ?: interner_add(&tasks->keys, tasks->scratch.data, tasks->scratch.size, ret);
        return r < 0 ? r : u64map_put(&tasks->by_thread, view->tid, *ret + UINT64_C(1));
}

void task_keys_done(struct task_keys *tasks)
{
        interner_done(&tasks->keys);
        u64map_done(&tasks->by_thread);
        buffer_done(&tasks->scratch);
}

static bool tells_origin(const char *fact)
{
        return startswith(fact, FACT_MACHINE_ID "=") || startswith(fact, FACT_BOOT_ID "=") ||
               startswith(fact, FACT_LABEL);
}

static int intern_origin(struct profile_tasks *tasks, const struct input *input, uint32_t *ret)
{
        _cleanup_(strings_done) struct strings origin = { 0 };
        _cleanup_(buffer_done) struct buffer key = { 0 };

        buffer_append_string(&key, "");
        ARRAY_FOREACH(fact, &input->facts)
                if (tells_origin(*fact)) {
                        if (strings_add(&origin, *fact) < 0)
                                return -ENOMEM;
                        buffer_append_string(&key, *fact);
                }

        int r = buffer_status(&key) ?: interner_add(&tasks->origin_keys, key.data, key.size, ret);
        if (r > 0 && (r = array_append(&tasks->profile->origins, origin)) >= 0)
                origin = (struct strings){ 0 };
        return r;
}

static int intern_task(struct profile_tasks *tasks, const char *key, const char *host, uint32_t origin,
                       uint32_t *ret)
{
        struct profile *profile = tasks->profile;
        struct task_head head;

        memcpy(&head, key, sizeof(head));
        const struct profile_task task = {
                .process = profile_text(profile, head.process),
                .thread = profile_text(profile, head.thread),
                .cgroup = profile_text(profile, key + sizeof(head)),
                .host = host,
                .origin = origin,
                .pid = head.pid,
                .tid = head.tid,
        };
        if (!task.process || !task.thread || !task.cgroup)
                return -ENOMEM;

        int r = interner_add(&tasks->keys, &task, sizeof(task), ret);
        return r > 0 ? array_append(&profile->tasks, task) : r;
}

int profile_tasks_add(struct profile_tasks *tasks, const struct input *input, const struct task_keys *more,
                      uint32_t *ret_indexes)
{
        const char *host = profile_text(tasks->profile, input->host);
        uint32_t origin = 0;

        int r = host ? intern_origin(tasks, input, &origin) : -ENOMEM;
        for (uint32_t i = 0; r >= 0 && i < task_keys_count(more); i++)
                r = intern_task(tasks, interner_key(&more->keys, i, &(size_t){ 0 }), host, origin, &ret_indexes[i]);
        return r;
}

void profile_tasks_done(struct profile_tasks *tasks)
{
        interner_done(&tasks->keys);
        interner_done(&tasks->origin_keys);
}
