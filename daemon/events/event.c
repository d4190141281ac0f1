/* Builds the list of events, group by group. */
#include "events/event.h"

#include "events/call-graph.h"
#include "events/lookup.h"
#include "events/sampling.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/memory.h>
#include <perfrec/off-cpu.h>

#define DEFAULT_EVENT "cpu-clock"
/* Filling a megabyte takes some 50 µs, and the clock has to meet that within a few seconds. */
#define MEMORY_CLOCK_HZ 3989U
#define MEMORY_STACKS_HZ 997U

struct builder {
        const struct event_request *request;
        struct pmus pmus;
        struct event_list list;
        /* Trouble with tracefs waits here, so that a mistake later in the request is reported first. */
        int tracefs_code;
        struct error tracefs_error;
};

/* One event as it was typed, and all that it stands for. */
struct member {
        const struct event_spec *spec;
        struct sampling sampling;
        struct matches matches;
};

struct members {
        struct member *items;
        size_t count, capacity;
};

static void builder_done(struct builder *builder)
{
        pmus_done(&builder->pmus);
        event_list_done(&builder->list);
}

static void members_done(struct members *members)
{
        ARRAY_FOREACH(member, members)
                matches_done(&member->matches);
        array_done(members);
}

void event_list_done(struct event_list *list)
{
        ARRAY_FOREACH(event, list) {
                free(event->name);
                free(event->group_name);
                free(event->fallback_name);
        }
        array_done(list);
}

static int builder_add_event(struct builder *builder, const struct member *member, const struct match *match,
                             size_t leader_index, struct error *error)
{
        struct event_list *list = &builder->list;

        if (list->count == EVENTS_MAX)
                return error_set(error, -EINVAL, "a recording has at most %u events", EVENTS_MAX);
        struct event *event = array_push(list);
        if (!event)
                return error_no_memory(error);

        struct event *leader = &list->items[leader_index];
        leader->group_size++;
        if (match->pmu && cpuset_count(&leader->cpus) == 0)
                leader->cpus = match->pmu->cpus;

        event->name = strdup(member->sampling.name ? member->sampling.name : match->name);
        if (!event->name)
                return error_no_memory(error);
        int r = sampling_apply(&member->sampling, &match->counted, leader == event ? NULL : leader, event, error);

        /* The kernel refuses to walk user stacks from the function tracer, where it cannot take a page fault. */
        if (streq(match->name, "ftrace:function")) {
                event_drop_stack_copy(event);
                event->attr.exclude_callchain_user = true;
        }
        return r;
}

/* Whoever names a PMU, asks for precision or builds a group wants the hardware and nothing else. */
static int allow_fallback(const struct member *member, struct event *event, struct error *error)
{
        const struct event_spec *spec = member->spec;
        struct event_code code;

        if (!generic_event_find(spec->name, &code) || !code_counts_cycles(&code) || spec->modifiers.precision > 0)
                return 0;

        const char *name = member->sampling.name;
        if (asprintf(&event->fallback_name, "%s%s", name ? name : "cpu-clock",
                     name ? "" : spec->text + strlen(spec->name)) < 0) {
                event->fallback_name = NULL;
                return error_no_memory(error);
        }
        return 0;
}

static int builder_add_singles(struct builder *builder, const struct member *member, struct error *error)
{
        ARRAY_FOREACH(match, &member->matches) {
                size_t index = builder->list.count;

                int r = builder_add_event(builder, member, match, index, error);
                if (r >= 0)
                        r = allow_fallback(member, &builder->list.items[index], error);
                if (r < 0)
                        return r;
        }
        return 0;
}

static bool match_fits_core(const struct match *match, const struct pmu *core)
{
        return !match->pmu || !match->pmu->is_core || match->pmu == core;
}

/* Whether every member can count beside this core PMU, or, for NULL, needs none. */
static bool members_fit_core(const struct members *members, const struct pmu *core)
{
        ARRAY_FOREACH(member, members) {
                bool fits = member->matches.count == 0;

                ARRAY_FOREACH(match, &member->matches)
                        fits = fits || match_fits_core(match, core);
                if (!fits)
                        return false;
        }
        return true;
}

static int builder_add_group_on(struct builder *builder, const char *name, const struct members *members,
                                const struct pmu *core, struct error *error)
{
        struct event_list *list = &builder->list;
        size_t first = list->count;

        ARRAY_FOREACH(member, members)
                ARRAY_FOREACH(match, &member->matches) {
                        int r = match_fits_core(match, core)
                                        ? builder_add_event(builder, member, match, first, error)
                                        : 0;
                        if (r < 0)
                                return r;
                }

        for (size_t i = first + 1; i < list->count; i++)
                list->items[i].cpus = list->items[first].cpus;
        if (name[0] && list->count > first) {
                list->items[first].group_name = strdup(name);
                if (!list->items[first].group_name)
                        return error_no_memory(error);
        }
        return 0;
}

/* The kernel keeps a group on one PMU, so a hybrid machine gets a copy of it for each kind of core. */
static int builder_add_group(struct builder *builder, const char *name, const struct members *members,
                             struct error *error)
{
        bool added = false;

        if (members_fit_core(members, NULL))
                return builder_add_group_on(builder, name, members, NULL, error);

        ARRAY_FOREACH(pmu, &builder->pmus)
                if (pmu->is_core && members_fit_core(members, pmu)) {
                        int r = builder_add_group_on(builder, name, members, pmu, error);
                        if (r < 0)
                                return r;
                        added = true;
                }
        return added ? 0 : error_set(error, -EINVAL, "a group cannot hold events of different kinds of core");
}

static int builder_look_up(struct builder *builder, const struct event_spec *spec, struct member *member,
                           struct error *error)
{
        member->spec = spec;
        int r = sampling_parse(builder->request, spec, &member->sampling, error);
        if (r < 0)
                return r;

        r = matches_find(&builder->pmus, spec, &member->matches, error);
        if (r >= 0 || r == -EINVAL || !spec->tracepoint[0])
                return r;

        if (builder->tracefs_code == 0) {
                builder->tracefs_code = error_prefix(error, r, "event '%s'", spec->text);
                builder->tracefs_error = *error;
        }
        return 0;
}

static int builder_take_item(struct builder *builder, const char **cursor, struct error *error)
{
        _cleanup_(group_spec_done) struct group_spec group = { 0 };
        _cleanup_(members_done) struct members members = { 0 };
        size_t n_matches = 0;

        int r = group_spec_take(cursor, &group, error);
        if (r < 0)
                return r;

        ARRAY_FOREACH(spec, &group.events) {
                struct member *member = array_push(&members);
                if (!member)
                        return error_no_memory(error);

                r = builder_look_up(builder, spec, member, error);
                if (r < 0)
                        return r;
                n_matches += member->matches.count;
                if (n_matches > EVENTS_MAX)
                        return error_set(error, -EINVAL, "a recording has at most %u events", EVENTS_MAX);
        }

        if (!group.has_braces && members.count == 1)
                return builder_add_singles(builder, &members.items[0], error);
        return builder_add_group(builder, group.name, &members, error);
}

static int builder_add_list(struct builder *builder, const char *text, struct error *error)
{
        enum {
                SHOWN_BYTES = 200
        };

        for (const char *cursor = text; cursor;) {
                char shown[SHOWN_BYTES];

                int r = builder_take_item(builder, &cursor, error);
                if (r < 0)
                        return error_prefix(error, r, "event '%s'", text_escape(text, shown, sizeof(shown)));
        }
        return 0;
}

/* Its samples need a user frame, which is how the stream knows a thread that will run again. A software event has
 * no branch records. */
static int builder_add_off_cpu(struct builder *builder, struct error *error)
{
        const struct event_request *asked = builder->request;
        struct event_request request = { .period = 1, .call_graph = asked->call_graph };

        if (asked->call_graph.mode == CALL_GRAPH_LBR)
                request.call_graph = (struct call_graph){ .mode = CALL_GRAPH_FP };
        else if (asked->call_graph.mode == CALL_GRAPH_NONE)
                request.call_graph = (struct call_graph){ .mode = CALL_GRAPH_FP, .max_frames = 1 };

        builder->request = &request;
        int r = builder_add_list(builder, "context-switches/name='" OFF_CPU_EVENT_NAME "'/", error);
        builder->request = asked;
        if (r < 0)
                return r;

        struct event *event = &builder->list.items[builder->list.count - 1];
        event->times_sleeps = true;
        event->attr.sample_type |= PERF_SAMPLE_PERIOD;
        event->attr.exclude_callchain_kernel = asked->call_graph.mode == CALL_GRAPH_NONE;
        return 0;
}

static int check_memory(const struct event_request *request, struct error *error)
{
        enum call_graph_mode mode = request->call_graph.mode;

        if (request->specs.count > 0 || request->period > 0 || request->idle || request->off_cpu_threshold_ns > 0)
                return error_set(error, -EINVAL,
                                 "a capture of memory has events of its own, so it takes no event, count, idle or "
                                 "off-cpu");
        if (mode != CALL_GRAPH_AUTO && mode != CALL_GRAPH_FP && mode != CALL_GRAPH_UNWIND)
                return error_set(error, -EINVAL,
                                 "a capture of memory needs the call graph mode auto, fp or unwind");
        return 0;
}

static int builder_add_memory(struct builder *builder, struct error *error)
{
        uint64_t clock_hz = builder->request->freq_hz ?: MEMORY_CLOCK_HZ;

        int r = check_memory(builder->request, error)
                        ?: builder_add_list(builder,
                                            PATH_FORMAT("minor-faults/name='" MEMORY_EVENT_NAME "',freq=%" PRIu64
                                                        "/,cpu-clock/freq=%" PRIu64
                                                        "/,page-faults/period=1,call-graph=none/",
                                                        MIN(clock_hz, MEMORY_STACKS_HZ), clock_hz),
                                            error);
        if (r < 0)
                return r;

        struct event *events = builder->list.items;
        events[MEMORY_EVENT_STACKS].attr.exclude_callchain_kernel = true;
        events[MEMORY_EVENT_CLOCK].attr.exclude_callchain_kernel = true;
        events[MEMORY_EVENT_FAULTS].attr.sample_type =
                SAMPLE_TYPE_COMMON | PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_PAGE_SIZE;
        return 0;
}

static bool needs_counter(const struct perf_event_attr *attr)
{
        return attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT;
}

/* A group runs as a whole or not at all, and its members share one read format. */
static void ask_for_times(struct event_list *list)
{
        ARRAY_FOREACH(leader, list) {
                bool competes = false;

                for (uint32_t i = 0; i < leader->group_size; i++)
                        competes |= needs_counter(&leader[i].attr);
                for (uint32_t i = 0; competes && i < leader->group_size; i++)
                        leader[i].attr.read_format |= READ_FORMAT_TIMES;
        }
}

int event_list_parse(const struct event_request *request, int root_fd, struct event_list *ret, struct error *error)
{
        _cleanup_(builder_done) struct builder builder = { .request = request };

        if (request->freq_hz > 0 && request->period > 0)
                return error_set(error, -EINVAL, "a frequency and a period exclude each other");
        if (request->period > INT64_MAX)
                return error_set(error, -EINVAL, "a period must be below 2^63");

        int r = pmus_read(root_fd, &builder.pmus, error);
        if (r >= 0 && request->memory)
                r = builder_add_memory(&builder, error);
        else if (r >= 0 && request->specs.count == 0)
                r = builder_add_list(&builder, DEFAULT_EVENT, error);
        for (size_t i = 0; r >= 0 && i < request->specs.count; i++)
                r = builder_add_list(&builder, request->specs.items[i], error);
        if (r >= 0 && request->off_cpu_threshold_ns > 0)
                r = builder_add_off_cpu(&builder, error);
        if (r < 0)
                return r;

        if (builder.tracefs_code < 0) {
                *error = builder.tracefs_error;
                return builder.tracefs_code;
        }
        ask_for_times(&builder.list);
        *ret = TAKE_STRUCT(builder.list);
        return 0;
}

int event_list_add_dummy(struct event_list *list, bool side_band, uint32_t wakeup_bytes)
{
        struct event event = { .name = strdup("dummy"), .attr = attr_new_dummy(), .group_size = 1 };
        struct perf_event_attr *attr = &event.attr;

        attr->read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_LOST;
        attr->watermark = true;
        attr->wakeup_watermark = wakeup_bytes;
        if (side_band) {
                /* mmap2 only picks the layout: it is mmap that makes the kernel report mappings. */
                attr->mmap = attr->mmap2 = true;
                attr->comm = attr->comm_exec = true;
                attr->task = attr->ksymbol = attr->cgroup = true;
        }

        int r = event.name ? array_append(list, event) : -ENOMEM;
        if (r < 0)
                free(event.name);
        return r;
}
