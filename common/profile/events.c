#include "events.h"

#include <perfrec/cpu-time.h>
#include <perfrec/memory.h>
#include <perfrec/off-cpu.h>

enum profile_state profile_event_state(const struct file_event *event)
{
        if (streq(event->name, OFF_CPU_EVENT_NAME) || streq(event->name, STALL_EVENT_NAME))
                return STATE_BLOCKED;
        return streq(event->name, PREEMPTED_EVENT_NAME) ? STATE_PREEMPTED : STATE_RUNNING;
}

enum profile_sleeps profile_sleeps_of(const struct file_events *events)
{
        ARRAY_FOREACH(event, events)
                if (profile_event_state(event) != STATE_RUNNING)
                        return streq(event->name, STALL_EVENT_NAME) ? SLEEPS_STALLS : SLEEPS_ALL;
        return SLEEPS_NONE;
}

static int plan_on_cpu(const struct replay_source *source, struct event_use *uses, struct error *error)
{
        _cleanup_free_ struct cpu_time_use *plan = NULL;

        int r = cpu_time_plan(&source->file->events, &source->input->facts, source->selection, &plan, error);
        for (size_t i = 0; r >= 0 && i < source->file->events.count; i++) {
                uses[i].counted = plan[i].counted;
                uses[i].ns_each = plan[i].ns_each;
        }
        return r;
}

static int plan_off_cpu(const struct replay_source *source, struct event_use *uses, struct error *error)
{
        bool recorded = false, selected = false;

        for (size_t i = 0; i < source->file->events.count; i++)
                if (uses[i].state != STATE_RUNNING) {
                        recorded = uses[i].counted = true;
                        selected |= selection_has_event(source->selection, source->file->events.items[i].name);
                }
        if (!recorded)
                return error_set(error, -ENODATA,
                                 "A selected file has no time off the CPU; record with --off-cpu, or select only "
                                 "the time since then");
        if (!selected)
                return error_set(error, -ENODATA, "--event leaves out %s",
                                 profile_sleeps_of(&source->file->events) == SLEEPS_STALLS
                                         ? STALL_EVENT_NAME
                                         : "both " OFF_CPU_EVENT_NAME " and " PREEMPTED_EVENT_NAME);
        return 0;
}

/* One event that was opened on each kind of core is still one event. */
static const char *name_of(const struct replay_source *source, const struct file_event *event,
                           struct event_use *use)
{
        char name[EVENT_NAME_BYTES];

        if (event_name_on_any_core(event->name, use->name_on_any_core))
                ARRAY_FOREACH(other, &source->file->events)
                        if (!streq(other->name, event->name) && event_name_on_any_core(other->name, name) &&
                            streq(name, use->name_on_any_core) &&
                            selection_has_event(source->selection, other->name))
                                return use->name_on_any_core;
        return event->name;
}

int profile_plan_events(const struct replay_source *source, const struct profile_options *options,
                        struct event_use *uses, struct error *error)
{
        enum profile_time time = options->time;
        int tolerated = options->allows_missing_time ? -ENODATA : 0;

        for (size_t i = 0; i < source->file->events.count; i++) {
                const struct file_event *event = &source->file->events.items[i];
                struct event_use *use = &uses[i];
                bool off_cpu = profile_event_state(event) != STATE_RUNNING;

                *use = (struct event_use){
                        .state = profile_event_state(event),
                        .sum = { .name = profile_time_names[time], .nanoseconds = true, .time = time }
                };
                if (time != PROFILE_EVENTS)
                        continue;
                use->counted = !off_cpu || source->selection->events.count > 0;
                use->sum = (struct profile_event){ .name = name_of(source, event, use),
                                                   .nanoseconds = off_cpu || event_is_clock(&event->attr),
                                                   .bytes = streq(event->name, MEMORY_EVENT_NAME),
                                                   .time = off_cpu ? PROFILE_OFF_CPU : PROFILE_EVENTS };
        }

        int r = time == PROFILE_ON_CPU || time == PROFILE_WALL ? plan_on_cpu(source, uses, error) : 0;
        if ((r == 0 || r == tolerated) && profile_time_has_sleeps(time))
                r = plan_off_cpu(source, uses, error);
        return r == tolerated ? 0 : r;
}
