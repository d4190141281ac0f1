#include "recording/setup.h"
#include "events/call-graph.h"
#include "events/cgroup.h"
#include "recording/describe.h"
#include "recording/governor.h"
#include "recording/ring-size.h"
#include "recording/setup-sleepers.h"
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/generic-events.h>
#include <perfrec/quantity.h>
#include <sys/stat.h>

#define RING_SHRUNK_MIN_BYTES (16 * KIB)

void setup_free(struct setup *setup)
{
        if (!setup)
                return;
        event_set_free(setup->event_set);
        sleeper_scope_unref(setup->sleepers);
        description_unref(setup->description);
        free(setup->cgroup_path);
        strings_done(&setup->notes);
        event_list_done(&setup->events);
        recording_config_done(&setup->config);
        free(setup);
}

static int parse_events(const struct recording_config *config, const struct host *host, struct event_list *ret,
                        struct error *error)
{
        uint32_t absent_cpu = cpuset_next(&config->cpus, host->n_possible_cpus);

        if (absent_cpu < CPUS_MAX)
                return error_set(error, -EINVAL, "There is no CPU %u: this machine's go up to %u", absent_cpu,
                                 host->n_possible_cpus - 1);
        return event_list_parse(&config->request, host->root_fd, ret, error);
}

/* The scheduler's tracepoints name tasks in their payload, where a sink does not look. */
static bool wants_all_side_band(const struct setup *setup)
{
        if (setup->config.side_band != SIDE_BAND_AUTOMATIC)
                return setup->config.side_band == SIDE_BAND_ALL;
        ARRAY_FOREACH(event, &setup->events)
                if (event->attr.type == PERF_TYPE_TRACEPOINT && startswith(event->name, "sched:"))
                        return true;
        return false;
}

/* Each sample carries its period, so the weights stay right. */
static int apply_budget(struct setup *setup, uint32_t halvings, struct error *error)
{
        setup->halvings = halvings;
        ARRAY_FOREACH(event, &setup->events) {
                uint64_t wanted_hz = event->attr.freq ? event->attr.sample_freq : 0;
                uint64_t rate_hz = governor_rate_hz(wanted_hz, halvings);

                setup->highest_wanted_hz = MAX(setup->highest_wanted_hz, wanted_hz);
                if (rate_hz == wanted_hz)
                        continue;
                event->attr.sample_freq = rate_hz;
                setup->is_slowed = true;
                if (strings_addf(&setup->notes,
                                 "%s is sampled at %" PRIu64 " Hz instead of %" PRIu64
                                 ", to stay within the CPU budget",
                                 event->name, rate_hz, wanted_hz) < 0)
                        return error_no_memory(error);
        }
        return 0;
}

/* The CPUs that are online, less the isolated ones that the recording does not name. */
static struct cpuset cpus_in_reach(const struct setup *setup, const struct host *host)
{
        struct cpuset cpus = { 0 };

        CPUSET_FOREACH(cpu, &host->cpus)
                if (!cpuset_has(&host->isolation.cpus, cpu) || cpuset_has(&setup->config.cpus, cpu))
                        cpuset_add(&cpus, cpu);
        return cpus;
}

struct cpuset setup_sampled_cpus(const struct setup *setup, const struct host *host)
{
        struct cpuset in_reach = cpus_in_reach(setup, host), cpus = { 0 };

        CPUSET_FOREACH(cpu, &in_reach)
                if (cpuset_allows(&setup->config.cpus, cpu))
                        cpuset_add(&cpus, cpu);
        return cpus;
}

static int note_isolation(struct setup *setup, const struct host *host, struct error *error)
{
        const struct isolation *isolation = &host->isolation;

        if (cpuset_count(&isolation->cpus) > 0 && cpuset_count(&setup->config.cpus) == 0) {
                _cleanup_free_ char *list = cpuset_format(&isolation->cpus);

                if (!list ||
                    strings_addf(&setup->notes,
                                 "isolated and nohz_full CPUs are not sampled unless -C names them: %s", list) < 0)
                        return error_no_memory(error);
        }

        /* The kernel adjusts such an event's period at each tick. A clock's frequency is just a fixed period. */
        ARRAY_FOREACH(event, &setup->events)
                if (cpuset_count(&isolation->nohz_full) > 0 && event->attr.freq && !attr_is_clock(&event->attr) &&
                    strings_addf(&setup->notes, "%s is sampled by frequency, which turns nohz_full off on all CPUs",
                                 event->name) < 0)
                        return error_no_memory(error);
        return 0;
}

/* An event that stays takes along what is known of it. */
static int note_multiplexing(struct setup *setup, const struct setup *predecessor, struct error *error)
{
        ARRAY_FOREACH(before, &predecessor->events) {
                const char *note = multiplexing_note(before->multiplexing);
                if (!note)
                        continue;

                ARRAY_FOREACH(event, &setup->events) {
                        if (event->group_size != before->group_size || !streq(event->name, before->name))
                                continue;
                        event->multiplexing = before->multiplexing;

                        const char *text = PATH_FORMAT("%s%s %s", event->group_size > 1 ? "the group of " : "",
                                                       event->name, note);
                        if (!strings_contain(&setup->notes, text) && strings_add(&setup->notes, text) < 0)
                                return error_no_memory(error);
                }
        }
        return 0;
}

void setup_watch_multiplexing(struct setup *setup, uint64_t now_ns)
{
        for (uint32_t i = 0; i < setup->events.count; i++) {
                struct event *event = &setup->events.items[i];
                if (event->group_size == 0 || !(event->attr.read_format & READ_FORMAT_TIMES))
                        continue;

                const char *before = multiplexing_note(event->multiplexing);
                event->multiplexing = multiplexing_step(event->multiplexing,
                                                        event_set_judge_running(setup->event_set, i), now_ns);
                setup->notes_are_stale |= multiplexing_note(event->multiplexing) != before;
        }
}

/* The owner of the rings, the witness, and the reporter of switches. */
static int make_dummies(const struct setup *setup, const struct host *host, struct event_list *dummies,
                        struct error *error)
{
        _cleanup_(strings_done) struct strings notes = { 0 };

        if (event_list_add_dummy(dummies, false, ring_wakeup_bytes(&setup->events, setup->ring_bytes)) < 0 ||
            event_list_add_dummy(dummies, false, 1) < 0 || event_list_add_dummy(dummies, false, 1) < 0)
                return error_no_memory(error);
        dummies->items[1].attr.comm = dummies->items[1].attr.task = true;
        dummies->items[2].attr.context_switch = setup_times_sleeps(setup);
        dummies->items[2].attr.read_format = PERF_FORMAT_ID | PERF_FORMAT_LOST;

        struct cpuset cpus = cpus_in_reach(setup, host);
        return event_list_negotiate(dummies, &cpus, host->root_fd, &notes, error);
}

static int open_event_set(struct setup *setup, const struct setup_context *context, int cgroup_fd,
                          struct error *error)
{
        const struct host *host = context->host;
        _cleanup_(event_list_done) struct event_list dummies = { 0 };

        int r = make_dummies(setup, host, &dummies, error);
        if (r < 0)
                return r;

        struct event_set_request request = {
                .recording = context->recording,
                .events = &setup->events,
                .owner = &dummies.items[0],
                .ring_bytes = setup->ring_bytes,
                .cgroup_fd = cgroup_fd,
                .cgroup_id = setup->cgroup_id,
                .share = context->share,
                .drains = host->drains,
                .witness = &dummies.items[1],
                .side_band = setup->all_side_band && cgroup_fd >= 0 ? host->side_band : NULL,
        };
        if (cgroup_fd >= 0 || !setup->cgroup_path)
                request.cpus = setup_sampled_cpus(setup, host);
        if (setup_times_sleeps(setup) && cpuset_count(&request.cpus) > 0) {
                request.switches = &dummies.items[2];
                request.switch_cpus = host->cpus;
        }
        return event_set_open(&request, context->predecessor ? context->predecessor->event_set : NULL,
                              &setup->event_set, error);
}

/* Rings whose size was left to us shrink until they can be locked in memory. */
static int open_fitting_event_set(struct setup *setup, const struct setup_context *context, int cgroup_fd,
                                  struct error *error)
{
        const struct setup *predecessor = context->predecessor;
        int r;

        setup->ring_bytes = setup->wanted_ring_bytes =
                setup->config.ring_bytes ?: default_ring_bytes(&setup->events);

        /* A new ring would disturb the events that stay. Only copies of stacks cannot do with a small one. */
        if (setup->config.ring_bytes == 0 && predecessor && predecessor->config.ring_bytes == 0 &&
            ring_bytes_for_stacks(&setup->events) <= predecessor->wanted_ring_bytes) {
                setup->wanted_ring_bytes = predecessor->wanted_ring_bytes;
                setup->ring_bytes = predecessor->ring_bytes;
        }

        for (;; setup->ring_bytes /= 2) {
                if (limit_unwinding_by_ring(&setup->events, setup->ring_bytes, &setup->notes) < 0)
                        return error_no_memory(error);

                r = open_event_set(setup, context, cgroup_fd, error);
                if (r != -ENOBUFS || setup->config.ring_bytes > 0 ||
                    setup->ring_bytes / 2 < MAX(RING_SHRUNK_MIN_BYTES, (size_t)getpagesize()))
                        break;
        }
        if (r >= 0 && setup->ring_bytes < setup->wanted_ring_bytes &&
            strings_addf(&setup->notes,
                         "The rings have %s instead of %s, since no more memory may be locked: grant CAP_IPC_LOCK "
                         "or raise the memlock limit.",
                         FORMAT_SIZE(setup->ring_bytes), FORMAT_SIZE(setup->wanted_ring_bytes)) < 0)
                return error_no_memory(error);
        return r;
}

static int locate_cgroup(struct setup *setup, const struct setup_context *context, struct error *error)
{
        const struct setup *predecessor = context->predecessor;
        const char *name = setup->config.cgroup;
        int root_fd = context->host->root_fd;

        if (endswith(name, ".slice") && cgroup_units_are_apart(root_fd) &&
            strings_addf(&setup->notes,
                         "with cgroup v1, only the containers in %s are sampled, and not its services", name) < 0)
                return error_no_memory(error);
        if (!predecessor || !streq(predecessor->config.cgroup ?: "", name))
                return cgroup_locate(root_fd, name, &setup->cgroup_path, error);

        /* Looking again might catch a container that starts or stops in only one of the hierarchies. */
        setup->cgroup_path = strdup(predecessor->cgroup_path);
        return setup->cgroup_path ? 0 : error_no_memory(error);
}

/* Gives -1 if the recording has no cgroup, or that does not exist now. */
static int open_cgroup(struct setup *setup, const struct setup_context *context, int *ret_fd, struct error *error)
{
        const struct host *host = context->host;
        struct stat status;

        if (!setup->config.cgroup)
                return 0;
        int r = locate_cgroup(setup, context, error);
        if (r < 0)
                return r;
        /* One recording that can have no samples is no reason to do without the others. */
        if (cgroup_check_reach(host->root_fd, setup->config.cgroup, setup->cgroup_path, error) < 0 &&
            strings_add(&setup->notes, error->text) < 0)
                return error_no_memory(error);

        *ret_fd = openat(host->root_fd, setup->cgroup_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (*ret_fd < 0 && errno == ENOENT)
                return 0;
        if (*ret_fd < 0 || fstat(*ret_fd, &status) < 0)
                return error_set(error, -errno, "Cannot open cgroup /%s: %m", setup->cgroup_path);
        setup->cgroup_id = status.st_ino;
        return 0;
}

int setup_new(const struct recording_config *config, const struct setup_context *context, struct setup **ret,
              struct error *error)
{
        const struct host *host = context->host;
        _cleanup_(setup_freep) struct setup *setup = calloc(1, sizeof(*setup));
        _cleanup_close_ int cgroup_fd = -1;

        if (!setup || recording_config_copy(config, &setup->config) < 0)
                return error_no_memory(error);

        int r = parse_events(config, host, &setup->events, error);
        if (r < 0)
                return r;
        setup->paused = context->paused;
        setup->all_side_band = wants_all_side_band(setup);
        if (host->reads_cgroups)
                ARRAY_FOREACH(event, &setup->events)
                        event->attr.sample_type &= ~(uint64_t)PERF_SAMPLE_CGROUP;

        struct cpuset cpus = cpus_in_reach(setup, host);
        r = event_list_negotiate(&setup->events, &cpus, host->root_fd, &setup->notes, error);
        if (r >= 0 && limit_unwinding_by_rate(&setup->events, context->has_overrun, &setup->notes) < 0)
                r = error_no_memory(error);
        if (r >= 0)
                r = apply_budget(setup, context->halvings, error);
        if (r >= 0 && context->predecessor)
                r = note_multiplexing(setup, context->predecessor, error);
        if (r >= 0)
                r = note_isolation(setup, host, error);
        if (r >= 0)
                r = open_cgroup(setup, context, &cgroup_fd, error);
        if (r >= 0)
                r = open_fitting_event_set(setup, context, cgroup_fd, error);
        if (r >= 0)
                r = setup_add_sleepers(setup, context, error);
        if (r >= 0)
                r = describe_setup(setup, host, &setup->description, error);
        if (r < 0)
                return r;
        *ret = TAKE_PTR(setup);
        return 0;
}

void setup_attach_bpf(struct setup *setup, const struct host *host)
{
        ARRAY_FOREACH(event, &setup->events)
                if (attr_is_unwound(&event->attr)) {
                        runtimes_note_bpf_error(host->runtimes,
                                                event_set_set_bpf(setup->event_set, runtimes_bpf(host->runtimes)));
                        return;
                }
}

static struct plan_off_cpu plan_off_cpu(const struct setup *setup)
{
        const struct recording_config *config = &setup->config;
        uint32_t event = (uint32_t)setup->events.count - 1;
        struct cpuset watched = event_set_cpus(setup->event_set);
        struct event plain = setup->events.items[event];

        /* Sleeps go on when unwinding begins or ends. */
        if (attr_is_unwound(&plain.attr))
                attr_drop_stack_copy(&plain.attr);
        uint64_t key = group_key(&plain, setup->cgroup_id);

        return (struct plan_off_cpu){
                .threshold_ns = config->request.off_cpu_threshold_ns,
                .sums_short_sleeps = config->sums_short_sleeps,
                .event = event,
                .preempted_event = event + 1,
                .key = hash_bytes(key, &config->cpus, sizeof(config->cpus)),
                .cpus_key = hash_bytes(0, &watched, sizeof(watched)),
                .scope = sleeper_scope_ref(setup->sleepers),
        };
}

static struct plan_off_cpu plan_stalls(const struct setup *setup)
{
        const struct sleeper_scope *scope = setup->sleepers;
        uint64_t key = hash_bytes(setup->cgroup_id, &scope->attr, sizeof(scope->attr));

        return (struct plan_off_cpu){
                .event = (uint32_t)setup->events.count,
                .key = hash_bytes(key, &scope->cpus, sizeof(scope->cpus)),
                .finds_stalls = true,
                .scope = sleeper_scope_ref(setup->sleepers),
        };
}

struct plan *setup_make_plan(const struct setup *setup, const struct host *host)
{
        _cleanup_(plan_freep) struct plan *plan = plan_new(setup->description);
        if (!plan || event_set_add_routes(setup->event_set, &plan->routes) < 0)
                return NULL;

        ARRAY_FOREACH(event, &setup->events)
                if (array_append(&plan->events, (struct plan_event){ event->attr, event->idle_filter }) < 0)
                        return NULL;
        if (setup_times_sleeps(setup))
                plan->off_cpu = plan_off_cpu(setup);
        if (setup->finds_stalls) {
                plan->off_cpu = plan_stalls(setup);
                if (array_append(&plan->events, (struct plan_event){ .attr = setup->sleepers->attr }) < 0)
                        return NULL;
        }
        plan->rotate_ns = setup->config.rotate_ns;
        plan->rotate_bytes = MIN(setup->config.rotate_bytes, retention_file_limit_bytes(setup->config.keep));
        plan->all_side_band = setup->all_side_band;
        plan->descendants_only = setup->config.n_pids > 0;
        plan->members_only = plan->descendants_only || (setup->all_side_band && setup->cgroup_path);
        for (size_t i = 0; i < setup->config.n_pids; i++)
                if (u64map_put(&plan->members, setup->config.pids[i], true) < 0)
                        return NULL;
        if (plan->members_only && !plan->descendants_only &&
            cgroup_list_processes(host->root_fd, setup->cgroup_path, &plan->members) < 0)
                return NULL;
        return TAKE_PTR(plan);
}
