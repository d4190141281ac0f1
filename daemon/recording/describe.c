#include "recording/describe.h"
#include "events/call-graph.h"
#include "events/refusal.h"
#include "stream/unwinder.h"
#include <perfrec/off-cpu.h>
#include <perfrec/own-record.h>
#include <systemd/sd-id128.h>

/* The ids are our own, so they stay the same when events are reopened. */
static int add_event(struct description *description, const struct event *event, const struct setup *setup)
{
        uint64_t first_id = 1 + description->events.count * description->n_cpus;
        struct file_event *added = file_events_add(&description->events, &event->attr, event->name);
        if (!added)
                return -ENOMEM;

        /* The sink fills it in where the kernel does not. quipper, which reads only uncompressed files, refuses it.
         */
        added->attr.sample_type |= PERF_SAMPLE_CGROUP;
        if (setup->config.compression_level == COMPRESSION_NONE && !setup->config.all_cgroups)
                added->attr.sample_type &= ~(uint64_t)PERF_SAMPLE_CGROUP;

        if (attr_is_unwound(&added->attr)) {
                added->attr.sample_max_stack = unwind_depth_limit(added->attr.sample_max_stack);
                attr_drop_stack_copy(&added->attr);
        }

        added->group_size = event->group_size > 1 ? event->group_size : 0;
        added->group_name = event->group_name ? strdup(event->group_name) : NULL;
        if (event->group_name && !added->group_name)
                return -ENOMEM;
        for (uint32_t cpu = 0; cpu < description->n_cpus; cpu++)
                if (array_append(&added->ids, first_id + cpu) < 0)
                        return -ENOMEM;
        return 0;
}

/* One event of the kernel feeds both this one and the one before it. */
static int add_preempted_event(struct description *description, const struct event *of_sleeps,
                               const struct setup *setup)
{
        char name[] = PREEMPTED_EVENT_NAME;
        struct event event = *of_sleeps;

        event.name = name;
        return add_event(description, &event, setup);
}

static int add_stall_event(struct description *description, const struct setup *setup)
{
        char name[] = STALL_EVENT_NAME;

        return add_event(description, &(struct event){ .name = name, .attr = setup->sleepers->attr }, setup);
}

/* Only with the limit can a reader tell a stack that was cut. */
static void state_depth_limits(struct file_events *events, const struct host *host)
{
        int64_t limit = open_limits_read(host->root_fd).max_stack_frames;

        ARRAY_FOREACH(event, events)
                if ((event->attr.sample_type & PERF_SAMPLE_CALLCHAIN) && event->attr.sample_max_stack == 0)
                        event->attr.sample_max_stack = (uint16_t)MIN(limit, UINT16_MAX);
}

/* A machine that has no such id, as in some containers, goes without the fact. */
static int add_id_fact(struct strings *facts, const char *key, int (*get)(sd_id128_t *))
{
        sd_id128_t id;
        return get(&id) < 0 ? 0 : strings_addf(facts, "%s=%s", key, SD_ID128_TO_STRING(id));
}

static int add_facts(struct strings *facts, const struct setup *setup)
{
        if (strings_addf(facts, FACT_RECORDING "=%s", setup->config.name) < 0 ||
            add_id_fact(facts, FACT_MACHINE_ID, sd_id128_get_machine) < 0 ||
            add_id_fact(facts, FACT_BOOT_ID, sd_id128_get_boot) < 0 ||
            (setup->paused && strings_add(facts, FACT_PAUSED "=1") < 0))
                return -ENOMEM;
        ARRAY_FOREACH(label, &setup->config.labels)
                if (strings_addf(facts, FACT_LABEL "%s", *label) < 0)
                        return -ENOMEM;
        ARRAY_FOREACH(note, &setup->notes)
                if (strings_addf(facts, FACT_NOTE "=%s", *note) < 0)
                        return -ENOMEM;
        return 0;
}

/* The command line is the one place where other readers show labels and notes. */
static int make_command_line(struct strings *words, const struct setup *setup, const struct host *host)
{
        if (strings_extend(words, &host->command_line) < 0)
                return -ENOMEM;
        ARRAY_FOREACH(label, &setup->config.labels)
                if (!strings_contain(&host->command_line, *label) &&
                    (strings_add(words, "--label") < 0 || strings_add(words, *label) < 0))
                        return -ENOMEM;
        ARRAY_FOREACH(note, &setup->notes)
                if (strings_addf(words, "# %s", *note) < 0)
                        return -ENOMEM;
        return 0;
}

int describe_setup(const struct setup *setup, const struct host *host, struct description **ret,
                   struct error *error)
{
        _cleanup_(description_unrefp) struct description *description = description_new();
        _cleanup_(strings_done) struct strings command_line = { 0 };
        if (!description)
                return error_no_memory(error);

        description->n_cpus = host->n_present_cpus;
        description->compression_level = setup->config.compression_level;
        ARRAY_FOREACH(event, &setup->events)
                if (add_event(description, event, setup) < 0 ||
                    (event->times_sleeps && add_preempted_event(description, event, setup) < 0))
                        return error_no_memory(error);
        if (setup->finds_stalls && add_stall_event(description, setup) < 0)
                return error_no_memory(error);
        state_depth_limits(&description->events, host);
        if (add_facts(&description->facts, setup) < 0 || make_command_line(&command_line, setup, host) < 0 ||
            build_id_list_add(&description->build_ids, binaries_kernel_id(host->binaries), true, KERNEL_NAME) < 0 ||
            build_id_list_add(&description->build_ids, binaries_vdso_id(host->binaries), false, VDSO_NAME) < 0)
                return error_no_memory(error);

        struct feature_input input = {
                .root_fd = host->root_fd,
                .n_cpus = description->n_cpus,
                .events = &description->events,
                .command_line = &command_line,
                .clock_id = CLOCK_MONOTONIC,
        };
        int r = feature_set_build(&description->features, FEATURES_OF_HOST | FEATURES_OF_HARDWARE, &input, error);
        if (r < 0)
                return r;
        *ret = TAKE_PTR(description);
        return 0;
}
