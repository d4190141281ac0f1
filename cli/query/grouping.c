#include "query/grouping.h"

#include <inttypes.h>
#include <perfrec/workload.h>

const char *const group_key_names[GROUP_COUNT] = {
        [GROUP_NONE] = "none", [GROUP_PROCESS] = "process",     [GROUP_PID] = "pid", [GROUP_THREAD] = "thread",
        [GROUP_UNIT] = "unit", [GROUP_CONTAINER] = "container", [GROUP_POD] = "pod", [GROUP_CGROUP] = "cgroup",
        [GROUP_HOST] = "host", [GROUP_BINARY] = "binary",
};

static int add_key(struct grouping *grouping, const char *word, size_t length, struct error *error)
{
        size_t count = grouping_count(*grouping);
        enum group_key key = GROUP_NONE;

        while (key < GROUP_COUNT &&
               (strlen(group_key_names[key]) != length || strncasecmp(word, group_key_names[key], length) != 0))
                key++;
        if (key == GROUP_COUNT)
                return error_set(error, -EINVAL, "'%.*s' is not one of " GROUP_KEYS_HELP, (int)length, word);
        if (key == GROUP_NONE)
                *grouping = (struct grouping){ 0 };
        else if (grouping_has(*grouping, key))
                return 0;
        else if (count == GROUP_KEYS_MAX)
                return error_set(error, -EINVAL, "'%s' is a third key, and two are the most", group_key_names[key]);
        else
                grouping->keys[count] = key;
        return 0;
}

int grouping_extend(struct grouping *grouping, const char *text, struct error *error)
{
        for (;;) {
                text += strspn(text, " ");
                size_t length = strcspn(text, ", ");

                int r = add_key(grouping, text, length, error);
                text += length + strspn(text + length, " ");
                if (r < 0 || !*text)
                        return r;
                text += *text == ',';
        }
}

size_t grouping_count(struct grouping grouping)
{
        size_t count = 0;

        while (count < GROUP_KEYS_MAX && grouping.keys[count] != GROUP_NONE)
                count++;
        return count;
}

bool grouping_has(struct grouping grouping, enum group_key key)
{
        for (size_t i = 0; i < grouping_count(grouping); i++)
                if (grouping.keys[i] == key)
                        return true;
        return false;
}

const char *group_of_task(enum group_key key, const struct profile_task *task, char text[static PATH_MAX])
{
        if (key == GROUP_PID) {
                snprintf(text, PATH_MAX, "%" PRIu32 " %s", task->pid, task->process);
                return text;
        }
        if (key == GROUP_UNIT || key == GROUP_CONTAINER || key == GROUP_POD) {
                struct workload workload = workload_from_cgroup(task->cgroup);

                snprintf(text, PATH_MAX, "%s",
                         key == GROUP_UNIT  ? workload.unit
                         : key == GROUP_POD ? workload.pod
                                            : workload.container);
                return text;
        }

        const char *const names[GROUP_COUNT] = { [GROUP_PROCESS] = task->process,
                                                 [GROUP_THREAD] = task->thread,
                                                 [GROUP_CGROUP] = task->cgroup,
                                                 [GROUP_HOST] = task->host };
        return names[key] ?: "";
}
