#include "rings/event-set.h"
#include <perfrec/generic-events.h>
#include <perfrec/quantity.h>

/* Longer than a jiffy, the coarsest step of the clock that times events. */
#define ALIVE_PATIENCE_NS (12 * NS_PER_MS)
/* The samples of an event may still be in the ring when it has been replaced more than once. */
#define RECENT_IDS_MAX (4 * (size_t)EVENTS_MAX)

struct member {
        struct group *group;
        uint32_t first_route;
};

/* What an event set has on one CPU. */
struct cpu_events {
        struct ring_owner *ring_owner; /* NULL if it has nothing */
        ARRAY(struct member) members;
        uint64_t enabled_ns; /* the ring's owner's, when last asked */
        bool is_sampled;     /* else it is not interrupted to ask for losses, unless its ring was full */
};

struct event_set {
        uint32_t recording, n_cpus;
        struct cpu_events cpus[];
};

#define CPU_EVENTS_FOREACH(on_cpu, set)                                                                            \
        for (__typeof__(*(set)->cpus) *on_cpu = (set)->cpus; on_cpu < (set)->cpus + (set)->n_cpus; on_cpu++)       \
                if ((on_cpu)->ring_owner)

static const struct cpu_events *find_on_cpu(const struct event_set *set, uint32_t cpu)
{
        return set && cpu < set->n_cpus && set->cpus[cpu].ring_owner ? &set->cpus[cpu] : NULL;
}

static void on_cpu_done(struct cpu_events *on_cpu)
{
        ARRAY_FOREACH(member, &on_cpu->members)
                group_unref(member->group);
        array_done(&on_cpu->members);
        ring_owner_unref(TAKE_PTR(on_cpu->ring_owner));
}

static bool on_cpu_has(const struct cpu_events *on_cpu, const struct group *group)
{
        ARRAY_FOREACH(member, &on_cpu->members)
                if (member->group == group)
                        return true;
        return false;
}

/* The same event may be asked for twice, so each of the predecessor's is handed down once. */
static struct group *inherit_group(const struct cpu_events *on_cpu, const struct cpu_events *predecessor,
                                   const struct ring_owner *ring_owner, uint64_t key)
{
        if (predecessor)
                ARRAY_FOREACH(member, &predecessor->members)
                        if (member->group->key == key && member->group->ring_owner == ring_owner &&
                            !on_cpu_has(on_cpu, member->group))
                                return group_ref(member->group);
        return NULL;
}

static int add_member(struct cpu_events *on_cpu, const struct cpu_events *predecessor,
                      const struct event_set_request *request, const struct event *leader,
                      struct ring_owner *ring_owner, uint32_t first_route, struct error *error)
{
        bool in_cgroup = leader != request->switches;
        uint64_t cgroup_id = in_cgroup ? request->cgroup_id : 0;
        _cleanup_(group_unrefp) struct group *group =
                inherit_group(on_cpu, predecessor, ring_owner, group_key(leader, cgroup_id));
        if (!group) {
                int r = group_open(leader, ring_owner, in_cgroup ? request->cgroup_fd : -1, cgroup_id, &group,
                                   error);
                if (r < 0)
                        return r;
        }
        if (array_append(&on_cpu->members, (struct member){ group, first_route }) < 0)
                return error_no_memory(error);
        group = NULL;
        return 0;
}

static int on_cpu_open(struct cpu_events *on_cpu, const struct cpu_events *predecessor,
                       const struct event_set_request *request, uint32_t cpu, struct error *error)
{
        const struct cpu_events *side_band = find_on_cpu(request->side_band, cpu);
        int r = 0;

        if (predecessor && predecessor->ring_owner->ring->buffer.size_bytes == request->ring_bytes)
                on_cpu->ring_owner = ring_owner_ref(predecessor->ring_owner);
        else
                r = ring_owner_open(request->owner, cpu, request->ring_bytes, request->recording, request->share,
                                    drain_threads_drain(request->drains, cpu), &on_cpu->ring_owner, error);

        if (r >= 0 && request->switches)
                r = add_member(on_cpu, predecessor, request, request->switches, on_cpu->ring_owner, ROUTE_WITNESS,
                               error);
        on_cpu->is_sampled = cpuset_has(&request->cpus, cpu);
        if (!on_cpu->is_sampled)
                return r;

        for (uint32_t i = 0; r >= 0 && i < request->events->count; i++) {
                const struct event *event = &request->events->items[i];
                if (event->group_size > 0 && cpuset_allows(&event->cpus, cpu))
                        r = add_member(on_cpu, predecessor, request, event, on_cpu->ring_owner, i + 1, error);
        }
        if (r >= 0 && side_band)
                r = add_member(on_cpu, predecessor, request, request->witness, side_band->ring_owner, ROUTE_WITNESS,
                               error);
        return r;
}

static const struct cpuset *cpus_with_rings(const struct event_set_request *request)
{
        return request->switches ? &request->switch_cpus : &request->cpus;
}

int event_set_open(const struct event_set_request *request, const struct event_set *predecessor,
                   struct event_set **ret, struct error *error)
{
        uint32_t n_cpus = cpuset_end(cpus_with_rings(request));
        _cleanup_(event_set_freep) struct event_set *set =
                calloc(1, sizeof(*set) + n_cpus * sizeof(struct cpu_events));
        if (!set)
                return error_no_memory(error);
        set->recording = request->recording;
        set->n_cpus = n_cpus;

        CPUSET_FOREACH(cpu, cpus_with_rings(request)) {
                int r = on_cpu_open(&set->cpus[cpu], find_on_cpu(predecessor, cpu), request, cpu, error);
                if (r == -ENODEV)
                        on_cpu_done(&set->cpus[cpu]);
                else if (r < 0)
                        return r;
        }
        *ret = TAKE_PTR(set);
        return 0;
}

void event_set_free(struct event_set *set)
{
        if (!set)
                return;
        CPU_EVENTS_FOREACH(on_cpu, set)
                on_cpu_done(on_cpu);
        free(set);
}

/* Only a clock keeps to its frequency. A sample's chain has room to spare here. */
static uint64_t most_bytes_per_s(const struct perf_event_attr *attr)
{
        return attr->freq && attr_is_clock(attr) ? attr->sample_freq * (attr->sample_stack_user + 2 * KIB)
                                                 : UINT64_MAX;
}

static int remember_id(struct ring_owner *ring_owner, uint64_t id)
{
        if (ring_owner->recent_ids.count == RECENT_IDS_MAX)
                memmove(ring_owner->recent_ids.items, ring_owner->recent_ids.items + 1,
                        --ring_owner->recent_ids.count * sizeof(id));
        return array_append(&ring_owner->recent_ids, id);
}

/* Without memory, samples merely go untrimmed, and are not reclaimed. */
static void send_trim_rules(const struct cpu_events *on_cpu)
{
        struct trim_rules *rules = calloc(1, sizeof(*rules));
        bool shares_samples = false;
        int r = 0;

        if (!rules)
                return;
        rules->cpu = on_cpu->ring_owner->ring->cpu;
        ARRAY_FOREACH(member, &on_cpu->members)
                for (uint32_t i = 0; i < member->group->n_events; i++) {
                        const struct perf_event_attr *attr = &member->group->events[i].attr;

                        rules->bytes_per_s = saturating_add(rules->bytes_per_s, most_bytes_per_s(attr));
                        r = r < 0 ? r : remember_id(on_cpu->ring_owner, member->group->events[i].id);
                        shares_samples |= attr_shares_samples(attr);
                        if (attr_is_unwound(attr) || attr_shares_samples(attr))
                                (void)array_append(&rules->events,
                                                   (struct trim_event){ member->group->events[i].id, *attr });
                }
        if (shares_samples)
                ARRAY_FOREACH(id, &on_cpu->ring_owner->recent_ids)
                        r = r < 0 ? r : u64map_put(&rules->own_ids, *id, true);
        if (r < 0)
                u64map_done(&rules->own_ids);
        ring_set_trim_rules(on_cpu->ring_owner->ring, rules);
}

int event_set_enable(struct event_set *set, struct error *error)
{
        CPU_EVENTS_FOREACH(on_cpu, set) {
                send_trim_rules(on_cpu);

                int r = ring_owner_start(on_cpu->ring_owner);
                ARRAY_FOREACH(member, &on_cpu->members)
                        if (r >= 0)
                                r = group_set_enabled(member->group, true);
                if (r < 0)
                        return error_set(error, r, "Cannot enable the events of CPU %u: %m",
                                         on_cpu->ring_owner->ring->cpu);
        }
        return 0;
}

void event_set_disable(struct event_set *set)
{
        CPU_EVENTS_FOREACH(on_cpu, set)
                ARRAY_FOREACH(member, &on_cpu->members)
                        (void)group_set_enabled(member->group, false);
}

int event_set_set_bpf(struct event_set *set, struct runtime_bpf *bpf)
{
        int r = 0;

        CPU_EVENTS_FOREACH(on_cpu, set)
                ARRAY_FOREACH(member, &on_cpu->members)
                        r = group_set_bpf(member->group, bpf) ?: r;
        return r;
}

int event_set_add_routes(const struct event_set *set, struct u64map *routes)
{
        CPU_EVENTS_FOREACH(on_cpu, set)
                ARRAY_FOREACH(member, &on_cpu->members)
                        for (uint32_t i = 0; i < member->group->n_events; i++)
                                if (u64map_put(routes, member->group->events[i].id, member->first_route + i) < 0)
                                        return -ENOMEM;
        return 0;
}

static uint64_t on_cpu_read_lost(const struct cpu_events *on_cpu)
{
        uint64_t n_lost = ring_owner_read_lost(on_cpu->ring_owner) + on_cpu->ring_owner->n_lost_by_closed_events;

        ARRAY_FOREACH(member, &on_cpu->members)
                if (member->group->ring_owner == on_cpu->ring_owner)
                        n_lost += group_read_lost(member->group);
        return n_lost;
}

void event_set_read_losses(const struct event_set *set, bool all,
                           void (*report)(void *context, struct ring *ring, uint64_t n_lost), void *context)
{
        CPU_EVENTS_FOREACH(on_cpu, set) {
                struct ring *ring = on_cpu->ring_owner->ring;
                uint64_t n_lost = atomic_exchange(&ring->was_full, false) || (all && on_cpu->is_sampled)
                                          ? on_cpu_read_lost(on_cpu)
                                          : 0;
                if (n_lost > 0)
                        report(context, ring, n_lost);
        }
}

void event_set_unthrottle(const struct event_set *set)
{
        CPU_EVENTS_FOREACH(on_cpu, set)
                if (atomic_exchange(&on_cpu->ring_owner->ring->was_throttled, false))
                        ARRAY_FOREACH(member, &on_cpu->members)
                                group_unthrottle(member->group);
}

enum running event_set_judge_running(const struct event_set *set, uint32_t event)
{
        enum running running = RUNNING_UNKNOWN;

        CPU_EVENTS_FOREACH(on_cpu, set)
                ARRAY_FOREACH(member, &on_cpu->members)
                        if (member->first_route == event + 1)
                                running = running_join(running, group_judge_running(member->group));
        return running;
}

struct cpuset event_set_cpus(const struct event_set *set)
{
        struct cpuset cpus = { 0 };

        CPU_EVENTS_FOREACH(on_cpu, set)
                cpuset_add(&cpus, on_cpu->ring_owner->ring->cpu);
        return cpus;
}

static struct cpuset ticking_cpus(const struct event_set *set, const struct cpuset *stayed)
{
        struct cpuset cpus = { 0 };

        CPU_EVENTS_FOREACH(on_cpu, set)
                if (cpuset_has(stayed, on_cpu->ring_owner->ring->cpu) ||
                    ring_owner_read_enabled_ns(on_cpu->ring_owner) != on_cpu->enabled_ns)
                        cpuset_add(&cpus, on_cpu->ring_owner->ring->cpu);
        return cpus;
}

struct cpuset event_set_living_cpus(struct event_set *set, const struct cpuset *stayed)
{
        const struct timespec patience = timespec_from_ns(ALIVE_PATIENCE_NS);

        CPU_EVENTS_FOREACH(on_cpu, set)
                if (!cpuset_has(stayed, on_cpu->ring_owner->ring->cpu))
                        on_cpu->enabled_ns = ring_owner_read_enabled_ns(on_cpu->ring_owner);
        struct cpuset all = event_set_cpus(set), living = ticking_cpus(set, stayed);
        if (cpuset_equal(&living, &all))
                return living;
        nanosleep(&patience, NULL);
        return ticking_cpus(set, stayed);
}

void event_set_keep_cpus(struct event_set *set, const struct cpuset *cpus)
{
        CPU_EVENTS_FOREACH(on_cpu, set)
                if (!cpuset_has(cpus, on_cpu->ring_owner->ring->cpu))
                        on_cpu_done(on_cpu);
}
