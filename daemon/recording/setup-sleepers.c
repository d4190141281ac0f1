#include "recording/setup-sleepers.h"
#include "events/call-graph.h"
#include <perfrec/mounts.h>
#include <perfrec/off-cpu.h>
#include <perfrec/text.h>

/* A note begins a new file, so it does not come and go quickly. */
#define MISSED_NOTE_NS (10 * NS_PER_MINUTE)

static bool has_missed_lately(uint64_t missed_ns, uint64_t now_ns)
{
        return missed_ns > 0 && now_ns < missed_ns + MISSED_NOTE_NS;
}

/* They go with a profile. A recording of tracepoints beside it would only find the same ones again. */
static bool wants_stalls(const struct setup *setup, const struct setup_context *context)
{
        bool has_rate = false;

        ARRAY_FOREACH(event, &setup->events)
                has_rate |= event_rate_hz(event) > 0;
        return setup->config.stalls && has_rate && !context->is_capture && !setup_times_sleeps(setup) &&
               setup->config.request.call_graph.mode != CALL_GRAPH_NONE;
}

/* It is that of the event which --off-cpu would add. No other reader could unwind its stacks. */
static int make_stall_attr(struct setup *setup, const struct host *host, struct error *error)
{
        struct event_request request = { .call_graph = setup->config.request.call_graph,
                                         .off_cpu_threshold_ns = 1 };
        _cleanup_(event_list_done) struct event_list events = { 0 };

        if (request.call_graph.mode == CALL_GRAPH_DWARF)
                request.call_graph.mode = CALL_GRAPH_UNWIND;
        int r = event_list_parse(&request, host->root_fd, &events, error);
        if (r < 0)
                return r;

        setup->sleepers->attr = events.items[events.count - 1].attr;
        if (host->reads_cgroups)
                setup->sleepers->attr.sample_type &= ~(uint64_t)PERF_SAMPLE_CGROUP;
        setup->finds_stalls = true;
        return 0;
}

static int make_scope(struct setup *setup, const struct setup_context *context)
{
        const struct host *host = context->host;
        const struct sleeper_scope *before = context->predecessor ? context->predecessor->sleepers : NULL;
        struct sleeper_scope *scope = setup->sleepers = malloc(sizeof(*scope));
        char mount[PATH_MAX];

        if (!scope)
                return -ENOMEM;
        *scope = (struct sleeper_scope){ .references = 1,
                                         .pool = host->pool,
                                         .runtimes = host->runtimes,
                                         .queue = host->queue,
                                         .attr = setup->events.items[setup->events.count - 1].attr,
                                         .cpus = setup_sampled_cpus(setup, host),
                                         .is_reading = setup_times_sleeps(setup),
                                         .missed_ns = before ? before->missed_ns : 0 };
        /* Threads that are read take no room in a ring. */
        if (context->has_overrun && before && attr_is_unwound(&before->attr) &&
            setup->config.request.call_graph.mode == CALL_GRAPH_AUTO)
                scope->attr = before->attr;
        if ((mounts_find_perf_cgroups(host->root_fd, mount) >= 0 &&
             text_replace(&scope->cgroup_mount, mount) < 0) ||
            (setup->cgroup_path && text_replace(&scope->cgroup_path, setup->cgroup_path) < 0))
                return -ENOMEM;

        /* Without them, a stall begins when it is first seen. */
        (void)thread_find_own(DRAIN_NAME_PREFIX, &scope->drain_tids);
        return 0;
}

static int add_notes(struct setup *setup)
{
        struct thread_times times;

        if (thread_read_times((uint32_t)getpid(), (uint32_t)getpid(), &times) < 0)
                return strings_add(&setup->notes, "threads that are already blocked cannot be read, which needs a "
                                                  "kernel with CONFIG_SCHED_INFO");
        setup->misses_stalls = setup->finds_stalls && has_missed_lately(setup->sleepers->missed_ns, clock_now_ns());
        return setup->misses_stalls
                       ? strings_add(&setup->notes,
                                     "some stalls are missing, since there are too many threads to follow")
                       : 0;
}

int setup_add_sleepers(struct setup *setup, const struct setup_context *context, struct error *error)
{
        if (!wants_stalls(setup, context) && !setup_times_sleeps(setup))
                return 0;
        if (make_scope(setup, context) < 0)
                return error_no_memory(error);

        int r = wants_stalls(setup, context) ? make_stall_attr(setup, context->host, error) : 0;
        if (r < 0)
                return r;

        /* Whoever records a whole machine with frame pointers wants no process's memory read. */
        setup->sleepers->reads_memory = (setup->sleepers->attr.sample_type & PERF_SAMPLE_STACK_USER) ||
                                        setup->cgroup_path || setup->config.n_pids > 0;
        return add_notes(setup) < 0 ? error_no_memory(error) : 0;
}

void setup_watch_stalls(struct setup *setup, uint64_t now_ns)
{
        setup->notes_are_stale |= setup->finds_stalls &&
                                  has_missed_lately(setup->sleepers->missed_ns, now_ns) != setup->misses_stalls;
}
