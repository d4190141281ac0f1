/* Which events of a file a profile counts, and as what. */
#pragma once

#include <perfrec/profile.h>

/* What becomes of the samples of one event of one file. */
struct event_use {
        bool counted;
        enum profile_state state;
        uint64_t ns_each;         /* the weight of a sample; 0 for its period */
        struct profile_event sum; /* what it is added to. The name is borrowed, or the one below */
        char name_on_any_core[EVENT_NAME_BYTES];
};

enum profile_state profile_event_state(const struct file_event *event);
enum profile_sleeps profile_sleeps_of(const struct file_events *events);
/* Fills one use for each of the file's events. -ENODATA if the file cannot give the time that is asked for. */
int profile_plan_events(const struct replay_source *source, const struct profile_options *options,
                        struct event_use *uses, struct error *error);
