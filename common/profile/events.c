#include "events.h"

#include <perfrec/off-cpu.h>
#include <perfrec/own-record.h>
#include <perfrec/text.h>

/* How well an event tells time on the CPU. */
enum fitness {
        UNFIT,
        BY_FREQUENCY,
        BY_PERIOD,
};

static enum profile_state state_of(const struct file_event *event)
{
        if (streq(event->name, OFF_CPU_EVENT_NAME))
                return STATE_BLOCKED;
        return streq(event->name, PREEMPTED_EVENT_NAME) ? STATE_PREEMPTED : STATE_RUNNING;
}

static bool is_clock(const struct perf_event_attr *attr)
{
        return attr->type == PERF_TYPE_SOFTWARE &&
               (attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

static bool is_dummy(const struct perf_event_attr *attr)
{
        return attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY;
}

/* A CPU's own PMU has its own number for them, and only the name tells. */
static bool is_cycles(const struct file_event *event)
{
        uint32_t generic = (uint32_t)event->attr.config;

        if (event->attr.type == PERF_TYPE_HARDWARE)
                return generic == PERF_COUNT_HW_CPU_CYCLES || generic == PERF_COUNT_HW_REF_CPU_CYCLES;
        return strstr(event->name, "/cycles/") || strstr(event->name, "/cpu-cycles/") ||
               strstr(event->name, "/cpu_cycles/");
}

/* Cycles pass whenever a task runs, so the kernel can keep to their frequency. With other events it cannot. */
static enum fitness fitness_of(const struct replay_source *source, const struct file_event *event)
{
        const struct perf_event_attr *attr = &event->attr;

        if (attr->sample_period == 0 || state_of(event) != STATE_RUNNING ||
            !selection_has_event(source->selection, event->name))
                return UNFIT;
        if (is_clock(attr))
                return BY_PERIOD;
        return is_cycles(event) && attr->freq && attr->sample_freq <= NS_PER_S ? BY_FREQUENCY : UNFIT;
}

/* The kinds of core of a hybrid CPU each have an event, as user and kernel code may. */
static bool see_same_time(const struct perf_event_attr *a, const struct perf_event_attr *b)
{
        return a->type == b->type && a->config >> 32 == b->config >> 32 &&
               ((!a->exclude_user && !b->exclude_user) || (!a->exclude_kernel && !b->exclude_kernel));
}

static int refuse_events(const struct replay_source *source, struct error *error)
{
        ARRAY_FOREACH(event, &source->file->events)
                if (state_of(event) == STATE_RUNNING && !is_dummy(&event->attr) &&
                    selection_has_event(source->selection, event->name))
                        return error_set(error, -ENODATA,
                                         "Samples of %s cannot be turned into time on the CPU; that takes "
                                         "cpu-clock, task-clock, or cycles sampled by frequency",
                                         TEXT_ESCAPED(event->name));
        return error_set(error, -ENODATA, "No selected event tells the time on the CPU; cpu-clock would");
}

static int plan_on_cpu(const struct replay_source *source, struct event_use *uses, struct error *error)
{
        const struct file_events *events = &source->file->events;
        enum fitness best = UNFIT;

        ARRAY_FOREACH(event, events)
                best = MAX(best, fitness_of(source, event));
        if (best == UNFIT)
                return refuse_events(source, error);
        if (best == BY_FREQUENCY && strings_value(&source->input->facts, FACT_MIXED_RATES))
                return error_set(error, -ENODATA,
                                 "Cycles cannot be turned into time in a file that joins several sampling rates; "
                                 "read the files that it was made of");

        for (size_t i = 0; i < events->count; i++) {
                const struct perf_event_attr *attr = &events->items[i].attr;
                bool counted = fitness_of(source, &events->items[i]) == best;

                for (size_t j = 0; counted && j < i; j++)
                        counted = !uses[j].counted || !see_same_time(attr, &events->items[j].attr);
                uses[i].counted = counted;
                uses[i].ns_each = counted && best == BY_FREQUENCY ? NS_PER_S / attr->sample_freq : 0;
        }
        return 0;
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
                return error_set(error, -ENODATA,
                                 "--event leaves out both " OFF_CPU_EVENT_NAME " and " PREEMPTED_EVENT_NAME);
        return 0;
}

/* A file that states no limit most likely had the kernel's default. A limit of 1 asks for no stack. Frames
 * from a copy of the stack know no such limit. */
static uint32_t max_frames_of(const struct perf_event_attr *attr)
{
        if (attr->sample_type & PERF_SAMPLE_STACK_USER)
                return 0;
        return attr->sample_max_stack == 1 ? 0 : attr->sample_max_stack ?: PERF_MAX_STACK_DEPTH;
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

int profile_plan_events(const struct replay_source *source, enum profile_time time, struct event_use *uses,
                        struct error *error)
{
        for (size_t i = 0; i < source->file->events.count; i++) {
                const struct file_event *event = &source->file->events.items[i];
                struct event_use *use = &uses[i];
                bool off_cpu = state_of(event) != STATE_RUNNING;

                *use = (struct event_use){
                        .state = state_of(event),
                        .max_frames = max_frames_of(&event->attr),
                        .sum = { .name = profile_time_names[time], .nanoseconds = true, .time = time }
                };
                if (time != PROFILE_EVENTS)
                        continue;
                use->counted = !off_cpu || source->selection->events.count > 0;
                use->sum = (struct profile_event){ .name = name_of(source, event, use),
                                                   .nanoseconds = off_cpu || is_clock(&event->attr),
                                                   .time = off_cpu ? PROFILE_OFF_CPU : PROFILE_EVENTS };
        }

        int r = time == PROFILE_ON_CPU || time == PROFILE_WALL ? plan_on_cpu(source, uses, error) : 0;
        return r >= 0 && profile_time_has_sleeps(time) ? plan_off_cpu(source, uses, error) : r;
}
