#include <perfrec/attrs.h>
#include <perfrec/off-cpu.h>

struct file_event *file_events_add(struct file_events *events, const struct perf_event_attr *attr, const char *name)
{
        _cleanup_free_ char *copy = strdup(name);
        struct file_event *event = copy ? array_push(events) : NULL;
        if (!event)
                return NULL;

        memcpy(&event->attr, attr, ATTR_BYTES);
        event->attr.size = ATTR_BYTES;
        event->name = TAKE_PTR(copy);
        /* A file needs a first event, so one of stalls alone lists them. */
        event->is_unlisted = streq(name, STALL_EVENT_NAME) && !streq(events->items[0].name, STALL_EVENT_NAME);
        return event;
}

int file_events_copy(const struct file_events *events, struct file_events *ret)
{
        _cleanup_(file_events_done) struct file_events copies = { 0 };

        ARRAY_FOREACH(event, events) {
                struct file_event *copy = file_events_add(&copies, &event->attr, event->name);
                if (!copy)
                        return -ENOMEM;

                copy->group_size = event->group_size;
                copy->group_name = event->group_name ? strdup(event->group_name) : NULL;
                if (event->group_name && !copy->group_name)
                        return -ENOMEM;
                ARRAY_FOREACH(id, &event->ids)
                        if (array_append(&copy->ids, *id) < 0)
                                return -ENOMEM;
        }
        *ret = TAKE_STRUCT(copies);
        return 0;
}

void file_events_done(struct file_events *events)
{
        ARRAY_FOREACH(event, events) {
                free(event->name);
                free(event->group_name);
                array_done(&event->ids);
        }
        array_done(events);
}
