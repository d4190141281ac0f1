/* Finds out what this kernel grants by opening events. Version numbers tell little, since distributions backport.
 */
#include "events/call-graph.h"
#include "events/event.h"
#include "events/open.h"
#include "events/refusal.h"
#include "events/sampling.h"

#include <inttypes.h>
#include <stdarg.h>

/* The timer behind the two clocks never fires more often, whatever the attr says. */
#define CLOCK_PERIOD_MIN_NS 10000U

struct negotiation {
        const struct cpuset *online;
        struct open_limits limits;
        struct strings *notes;
        struct error *error;
};

struct descriptors {
        int *items;
        size_t count, capacity;
};

static void descriptors_done(struct descriptors *descriptors)
{
        ARRAY_FOREACH(fd, descriptors)
                closep(fd);
        array_done(descriptors);
}

_printf_(2, 3) static int note(struct negotiation *negotiation, const char *format, ...)
{
        char text[1024];
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        if (!strings_contain(negotiation->notes, text) && strings_add(negotiation->notes, text) < 0)
                return error_no_memory(negotiation->error);
        return 0;
}

static int refuse(struct negotiation *negotiation, const struct event *event, int code)
{
        return refusal_explain(event, code, &negotiation->limits, negotiation->error);
}

static int attr_probe(const struct perf_event_attr *attr, uint32_t cpu)
{
        _cleanup_close_ int fd = attr_open(attr, cpu, -1, -1);
        return MIN(fd, 0);
}

/* The first CPU of both sets that takes an event, since one may have gone offline by now. -ENODEV if there is none.
 */
static int find_cpu(const struct cpuset *online, const struct cpuset *allowed)
{
        const struct perf_event_attr dummy = attr_new_dummy();

        CPUSET_FOREACH(cpu, online) {
                int r = cpuset_allows(allowed, cpu) ? attr_probe(&dummy, cpu) : -ENODEV;
                if (r != -ENODEV)
                        return r < 0 ? r : (int)cpu;
        }
        return -ENODEV;
}

static int drop_missing_features(struct negotiation *negotiation, struct event_list *list, uint32_t cpu)
{
        struct perf_event_attr with_cgroups = attr_new_dummy(), with_lost = attr_new_dummy();

        with_cgroups.sample_type |= PERF_SAMPLE_CGROUP;
        with_cgroups.cgroup = true;
        with_lost.read_format |= PERF_FORMAT_LOST;

        int r = attr_probe(&with_cgroups, cpu);
        if (r < 0 && r != -EINVAL)
                return refuse(negotiation, list->items, r);
        if (r < 0)
                ARRAY_FOREACH(event, list) {
                        event->attr.sample_type &= ~(uint64_t)PERF_SAMPLE_CGROUP;
                        event->attr.cgroup = false;
                }

        r = attr_probe(&with_lost, cpu);
        if (r != -EINVAL)
                return r < 0 ? refuse(negotiation, list->items, r) : 0;
        ARRAY_FOREACH(event, list)
                event->attr.read_format &= ~(uint64_t)PERF_FORMAT_LOST;
        return note(negotiation,
                    "records lost just before an event is closed are not counted, which needs Linux 6.0");
}

static int clamp_rate(struct negotiation *negotiation, struct event *event)
{
        struct perf_event_attr *attr = &event->attr;
        uint64_t wanted = attr->sample_period, max_hz = (uint64_t)negotiation->limits.max_sample_rate_hz;

        if (attr->freq && wanted > max_hz) {
                attr->sample_freq = max_hz;
                return note(negotiation,
                            "sampling at %" PRIu64 " Hz instead of %" PRIu64
                            " Hz, the limit that kernel.perf_event_max_sample_rate sets",
                            max_hz, wanted);
        }
        if (!attr->freq && attr_is_clock(attr) && wanted > 0 && wanted < CLOCK_PERIOD_MIN_NS) {
                attr->sample_period = CLOCK_PERIOD_MIN_NS;
                return note(negotiation,
                            "sampling %s every %u ns instead of %" PRIu64
                            " ns, the shortest period that the kernel has",
                            event->name, CLOCK_PERIOD_MIN_NS, wanted);
        }
        return 0;
}

/* PMU drivers do not agree on how to say that they cannot do something. */
static bool is_unsupported(int code)
{
        return code == -ENOENT || code == -EINVAL || code == -EOPNOTSUPP || code == -ENODEV || code == -ENXIO;
}

/* Opens the attr, if need be without the parts that the user did not ask for, and keeps the form that worked. */
static int open_leniently(struct perf_event_attr *attr, bool may_include_guests, uint32_t cpu, int leader_fd)
{
        int first = attr_open(attr, cpu, -1, leader_fd);
        struct perf_event_attr plainer = *attr;

        /* Arm takes a PMU's type in a generic event only since Linux 6.6. Before, the CPU picks the PMU. */
        if (is_unsupported(first) && type_is_generic_hardware(attr->type) && attr->config > PERF_HW_EVENT_MASK)
                plainer.config &= PERF_HW_EVENT_MASK;
        /* Some PMUs, such as AMD's IBS, cannot tell guests from the host. */
        else if (is_unsupported(first) && may_include_guests)
                plainer.exclude_guest = false;
        else
                return first;

        int fd = attr_open(&plainer, cpu, -1, leader_fd);
        if (fd >= 0)
                *attr = plainer;
        return is_unsupported(fd) ? first : fd;
}

static int open_most_precise(struct event *event, uint32_t cpu, int leader_fd)
{
        for (;;) {
                int fd = open_leniently(&event->attr, event->may_include_guests, cpu, leader_fd);
                if (!is_unsupported(fd) || !event->highest_precision || event->attr.precise_ip == 0)
                        return fd;
                event->attr.precise_ip--;
        }
}

static bool opens_without_stack_copy(const struct event *event, uint32_t cpu, int leader_fd)
{
        struct event plain = *event;

        _cleanup_close_ int fd = event_drop_stack_copy(&plain) ? open_most_precise(&plain, cpu, leader_fd) : -1;
        return fd >= 0;
}

static int fall_back_to_clock(struct negotiation *negotiation, struct event *event)
{
        _cleanup_free_ char *wanted = event->name;

        event->name = TAKE_PTR(event->fallback_name);
        event->attr.type = PERF_TYPE_SOFTWARE;
        event->attr.config = PERF_COUNT_SW_CPU_CLOCK;
        event->attr.read_format &= ~(uint64_t)READ_FORMAT_TIMES;
        sampling_filter_idle(event, event->idle_filter);
        event->highest_precision = false;

        int r = note(negotiation, "this machine cannot sample %s; using cpu-clock instead", wanted);
        return r < 0 ? r : clamp_rate(negotiation, event);
}

static int note_concessions(struct negotiation *negotiation, const struct event *event)
{
        int r = 0;

        if (event->highest_precision && event->attr.precise_ip < PRECISION_MAX)
                r = note(negotiation, "%s has precision %u of %u, the highest that its PMU grants", event->name,
                         (unsigned)event->attr.precise_ip, PRECISION_MAX);
        if (r >= 0 && event->may_include_guests && !event->attr.exclude_guest)
                r = note(negotiation, "%s includes guests, which its PMU cannot leave out", event->name);
        return r;
}

/* Adds the event's descriptor to those of its group. */
static int probe_event(struct negotiation *negotiation, struct event *event, uint32_t cpu,
                       struct descriptors *group)
{
        int leader_fd = group->count > 0 ? group->items[0] : -1;

        _cleanup_close_ int fd = open_most_precise(event, cpu, leader_fd);
        if (is_unsupported(fd) && opens_without_stack_copy(event, cpu, leader_fd)) {
                /* Members that only count follow their leader, so a group gives up as a whole. */
                for (uint32_t i = 0; i < MAX(event->group_size, 1); i++)
                        if (event_stop_unwinding(&event[i], "where the kernel refuses to copy stacks",
                                                 negotiation->notes) < 0)
                                return error_no_memory(negotiation->error);
                event->attr.precise_ip = event->highest_precision ? PRECISION_MAX : event->attr.precise_ip;
                fd = open_most_precise(event, cpu, leader_fd);
        }
        /* With lbr it may be just the call graph that was refused, and a clock has none of that kind either. */
        if (is_unsupported(fd) && event->fallback_name && !(event->attr.sample_type & PERF_SAMPLE_BRANCH_STACK)) {
                int r = fall_back_to_clock(negotiation, event);
                if (r < 0)
                        return r;
                fd = open_most_precise(event, cpu, leader_fd);
        }
        /* The CPU has just taken a dummy, so it is not the device that is missing. */
        if (fd < 0)
                return refuse(negotiation, event, fd == -ENODEV ? -ENOENT : fd);

        if (array_append(group, fd) < 0)
                return error_no_memory(negotiation->error);
        TAKE_FD(fd);
        return note_concessions(negotiation, event);
}

static int probe_together(struct negotiation *negotiation, struct event *leader, uint32_t cpu)
{
        _cleanup_(descriptors_done) struct descriptors group = { 0 };
        int r = 0;

        for (uint32_t i = 0; r >= 0 && i < leader->group_size; i++)
                r = probe_event(negotiation, &leader[i], cpu, &group);
        return r;
}

/* Under :S the members take no samples, so they would be of no use alone. */
static bool group_may_split(const struct event *leader)
{
        return leader->group_size > 1 && leader->weak_group && !(leader->attr.sample_type & PERF_SAMPLE_READ);
}

static int probe_group(struct negotiation *negotiation, struct event *leader, uint32_t cpu)
{
        uint32_t n_events = leader->group_size;

        int r = probe_together(negotiation, leader, cpu);
        if (!is_unsupported(r) || !group_may_split(leader))
                return r;

        r = note(negotiation, "the weak group of %s does not fit its PMU; its events are sampled separately",
                 leader->name);
        free(TAKE_PTR(leader->group_name));
        for (uint32_t i = 0; r >= 0 && i < n_events; i++) {
                leader[i].group_size = 1;
                if (leader[i].highest_precision)
                        leader[i].attr.precise_ip = PRECISION_MAX;
                r = probe_together(negotiation, &leader[i], cpu);
        }
        return r;
}

/* Closing a tracepoint waits for an RCU grace period, so of a run of like ones only the first is tried. */
static bool repeats_tracepoint(const struct event *event, const struct event *previous)
{
        struct perf_event_attr attr = event->attr;

        attr.config = previous->attr.config;
        return attr.type == PERF_TYPE_TRACEPOINT && event->group_size == 1 &&
               memcmp(&attr, &previous->attr, sizeof(attr)) == 0;
}

static int probe_groups(struct negotiation *negotiation, struct event_list *list)
{
        const struct event *previous = NULL;

        for (size_t i = 0, n_events; i < list->count; i += n_events) {
                struct event *leader = &list->items[i];
                int r;

                n_events = leader->group_size;
                if (previous && repeats_tracepoint(leader, previous))
                        continue;

                int cpu = find_cpu(negotiation->online, &leader->cpus);
                if (cpu == -ENODEV)
                        r = note(negotiation, "%s counts on none of the CPUs in use", leader->name);
                else
                        r = cpu < 0 ? refuse(negotiation, leader, cpu)
                                    : probe_group(negotiation, leader, (uint32_t)cpu);
                if (r < 0)
                        return r;
                if (cpu >= 0)
                        previous = leader;
        }
        return previous ? 0 : error_set(negotiation->error, -ENODEV, "no event counts on any of the CPUs in use");
}

int event_list_negotiate(struct event_list *list, const struct cpuset *online, int root_fd, struct strings *notes,
                         struct error *error)
{
        struct negotiation negotiation = { online, open_limits_read(root_fd), notes, error };

        if (list->count == 0)
                return 0;

        int cpu = find_cpu(online, online);
        if (cpu == -ENODEV)
                return error_set(error, cpu, "none of the CPUs to record is online");
        if (cpu < 0)
                return refuse(&negotiation, list->items, cpu);

        int r = drop_missing_features(&negotiation, list, (uint32_t)cpu);
        for (size_t i = 0; r >= 0 && i < list->count; i++)
                r = clamp_rate(&negotiation, &list->items[i]);
        return r < 0 ? r : probe_groups(&negotiation, list);
}
