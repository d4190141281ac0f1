#include <perfrec/cpu-time.h>
#include <perfrec/off-cpu.h>
#include <perfrec/own-record.h>
#include <perfrec/text.h>

/* How well an event tells time on the CPU. */
enum fitness {
        UNFIT,
        BY_FREQUENCY,
        BY_PERIOD,
};

static bool is_off_cpu(const struct file_event *event)
{
        return streq(event->name, OFF_CPU_EVENT_NAME) || streq(event->name, PREEMPTED_EVENT_NAME);
}

bool event_is_clock(const struct perf_event_attr *attr)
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
static enum fitness fitness_of(const struct selection *selection, const struct file_event *event)
{
        const struct perf_event_attr *attr = &event->attr;

        if (attr->sample_period == 0 || is_off_cpu(event) || !selection_has_event(selection, event->name))
                return UNFIT;
        if (event_is_clock(attr))
                return BY_PERIOD;
        return is_cycles(event) && attr->freq && attr->sample_freq <= NS_PER_S ? BY_FREQUENCY : UNFIT;
}

/* The kinds of core of a hybrid CPU each have an event, as user and kernel code may. */
static bool see_same_time(const struct perf_event_attr *a, const struct perf_event_attr *b)
{
        return a->type == b->type && a->config >> 32 == b->config >> 32 &&
               ((!a->exclude_user && !b->exclude_user) || (!a->exclude_kernel && !b->exclude_kernel));
}

static int refuse_events(const struct file_events *events, const struct selection *selection, struct error *error)
{
        ARRAY_FOREACH(event, events)
                if (!is_off_cpu(event) && !is_dummy(&event->attr) && selection_has_event(selection, event->name))
                        return error_set(error, -ENODATA,
                                         "Samples of %s cannot be turned into time on the CPU; that takes "
                                         "cpu-clock, task-clock, or cycles sampled by frequency",
                                         TEXT_ESCAPED(event->name));
        return error_set(error, -ENODATA, "No selected event tells the time on the CPU; cpu-clock would");
}

int cpu_time_plan(const struct file_events *events, const struct strings *facts, const struct selection *selection,
                  struct cpu_time_use **ret, struct error *error)
{
        enum fitness best = UNFIT;

        ARRAY_FOREACH(event, events)
                best = MAX(best, fitness_of(selection, event));
        if (best == UNFIT)
                return refuse_events(events, selection, error);
        if (best == BY_FREQUENCY && strings_value(facts, FACT_MIXED_RATES))
                return error_set(error, -ENODATA,
                                 "Cycles cannot be turned into time in a file that joins several sampling rates; "
                                 "read the files that it was made of");

        struct cpu_time_use *uses = calloc(events->count, sizeof(*uses));
        if (!uses)
                return error_no_memory(error);
        for (size_t i = 0; i < events->count; i++) {
                const struct perf_event_attr *attr = &events->items[i].attr;
                bool counted = fitness_of(selection, &events->items[i]) == best;

                for (size_t j = 0; counted && j < i; j++)
                        counted = !uses[j].counted || !see_same_time(attr, &events->items[j].attr);
                uses[i].counted = counted;
                uses[i].ns_each = counted && best == BY_FREQUENCY ? NS_PER_S / attr->sample_freq : 0;
        }
        *ret = uses;
        return 0;
}
