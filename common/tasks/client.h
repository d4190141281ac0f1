/* What the parts of the task table have in common. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/tasks.h>

/* How long what is gone is remembered: a task is still sampled after its EXIT. */
#define GRACE_NS (3 * NS_PER_S)

/* False if there is nobody to ask. */
static inline bool client_ask(const struct task_table_client *client, enum snapshot_kind kind, uint32_t pid)
{
        if (client->request)
                client->request(client->context, kind, pid);
        return client->request;
}
