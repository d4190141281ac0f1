/* The events of one perf.data file. */
#pragma once

#include <linux/perf_event.h>
#include <perfrec/array.h>

/* The size of the attrs that we open and write. perf 6.1 refuses longer ones, even with a zero tail. */
#define ATTR_BYTES 128U

/* A copy of the stack that is taken beside the frame pointers' chain is one that the daemon unwinds and discards.
 */
static inline bool attr_is_unwound(const struct perf_event_attr *attr)
{
        return (attr->sample_type & PERF_SAMPLE_STACK_USER) && (attr->sample_type & PERF_SAMPLE_CALLCHAIN) &&
               !attr->exclude_callchain_user;
}

struct file_event {
        struct perf_event_attr attr;
        char *name;
        ARRAY(uint64_t) ids;
        uint32_t group_size; /* on the leader of a group of two or more, which counts too; members follow it */
        char *group_name;    /* may be NULL */
        bool is_unlisted;    /* it is in own records, as its samples are; see STALL_EVENT_NAME */
};

/* All zeroes is an empty list. */
struct file_events {
        struct file_event *items;
        size_t count, capacity;
};

/* Appends an event with no ids. NULL without memory. */
struct file_event *file_events_add(struct file_events *events, const struct perf_event_attr *attr,
                                   const char *name);
int file_events_copy(const struct file_events *events, struct file_events *ret);
void file_events_done(struct file_events *events);
