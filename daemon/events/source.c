#include "events/source.h"

/* Longer than a jiffy, the coarsest step of the clock that times events. */
#define ALIVE_PATIENCE_NS (12 * NS_PER_MS)

#define RELEASE_PATIENCE_NS (500 * NS_PER_MS)

struct member {
        struct group *group;
        uint32_t first_route;
};

/* What a source has on one CPU. */
struct station {
        struct outlet *outlet; /* NULL if it has nothing */
        ARRAY(struct member) members;
        uint64_t enabled_ns; /* the outlet's, when last asked */
        bool is_sampled;     /* else it is not interrupted to ask for losses, unless its ring was full */
};

struct source {
        uint32_t recording, n_cpus;
        struct station stations[];
};

#define STATION_FOREACH(station, source)                                                                           \
        for (__typeof__(*(source)->stations) *station = (source)->stations;                                        \
             station < (source)->stations + (source)->n_cpus; station++)                                           \
                if ((station)->outlet)

static const struct station *find_station(const struct source *source, uint32_t cpu)
{
        return source && cpu < source->n_cpus && source->stations[cpu].outlet ? &source->stations[cpu] : NULL;
}

static void station_done(struct station *station)
{
        ARRAY_FOREACH(member, &station->members)
                group_unref(member->group);
        array_done(&station->members);
        outlet_unref(TAKE_PTR(station->outlet));
}

static bool station_has(const struct station *station, const struct group *group)
{
        ARRAY_FOREACH(member, &station->members)
                if (member->group == group)
                        return true;
        return false;
}

/* The same event may be asked for twice, so each of the predecessor's is handed down once. */
static struct group *inherit_group(const struct station *station, const struct station *predecessor,
                                   const struct outlet *outlet, uint64_t key)
{
        if (predecessor)
                ARRAY_FOREACH(member, &predecessor->members)
                        if (member->group->key == key && member->group->outlet == outlet &&
                            !station_has(station, member->group))
                                return group_ref(member->group);
        return NULL;
}

static int add_member(struct station *station, const struct station *predecessor,
                      const struct source_request *request, const struct event *leader, struct outlet *outlet,
                      uint32_t first_route, struct error *error)
{
        bool in_cgroup = leader != request->switches;
        uint64_t cgroup_id = in_cgroup ? request->cgroup_id : 0;
        _cleanup_(group_unrefp) struct group *group =
                inherit_group(station, predecessor, outlet, group_key(leader, cgroup_id));
        if (!group) {
                int r = group_open(leader, outlet, in_cgroup ? request->cgroup_fd : -1, cgroup_id, &group, error);
                if (r < 0)
                        return r;
        }
        if (array_append(&station->members, (struct member){ group, first_route }) < 0)
                return error_no_memory(error);
        group = NULL;
        return 0;
}

static int station_open(struct station *station, const struct station *predecessor,
                        const struct source_request *request, uint32_t cpu, struct error *error)
{
        const struct station *side_band = find_station(request->side_band, cpu);
        int r = 0;

        if (predecessor && predecessor->outlet->tap->ring.size_bytes == request->ring_bytes)
                station->outlet = outlet_ref(predecessor->outlet);
        else
                r = outlet_open(request->owner, cpu, request->ring_bytes, request->recording, request->share,
                                crew_drain(request->crew, cpu), &station->outlet, error);

        if (r >= 0 && request->switches)
                r = add_member(station, predecessor, request, request->switches, station->outlet, ROUTE_WITNESS,
                               error);
        station->is_sampled = cpuset_has(&request->cpus, cpu);
        if (!station->is_sampled)
                return r;

        for (uint32_t i = 0; r >= 0 && i < request->events->count; i++) {
                const struct event *event = &request->events->items[i];
                if (event->group_size > 0 && cpuset_allows(&event->cpus, cpu))
                        r = add_member(station, predecessor, request, event, station->outlet, i + 1, error);
        }
        if (r >= 0 && side_band)
                r = add_member(station, predecessor, request, request->witness, side_band->outlet, ROUTE_WITNESS,
                               error);
        return r;
}

static const struct cpuset *cpus_with_rings(const struct source_request *request)
{
        return request->switches ? &request->switch_cpus : &request->cpus;
}

/* A ring counts as locked memory until its drain lets go, and would crowd out the smaller ones that are tried next.
 */
static void await_release_of_rings(const struct source_request *request)
{
        uint64_t deadline_ns = clock_now_ns() + RELEASE_PATIENCE_NS;

        CPUSET_FOREACH(cpu, cpus_with_rings(request))
                drain_await_removals(crew_drain(request->crew, cpu), deadline_ns);
}

int source_open(const struct source_request *request, const struct source *predecessor, struct source **ret,
                struct error *error)
{
        uint32_t n_cpus = cpuset_end(cpus_with_rings(request));
        _cleanup_(source_freep) struct source *source =
                calloc(1, sizeof(*source) + n_cpus * sizeof(struct station));
        if (!source)
                return error_no_memory(error);
        source->recording = request->recording;
        source->n_cpus = n_cpus;

        CPUSET_FOREACH(cpu, cpus_with_rings(request)) {
                int r = station_open(&source->stations[cpu], find_station(predecessor, cpu), request, cpu, error);
                if (r == -ENOBUFS) {
                        source_free(TAKE_PTR(source));
                        await_release_of_rings(request);
                        return r;
                }
                if (r == -ENODEV)
                        station_done(&source->stations[cpu]);
                else if (r < 0)
                        return r;
        }
        *ret = TAKE_PTR(source);
        return 0;
}

void source_free(struct source *source)
{
        if (!source)
                return;
        STATION_FOREACH(station, source)
                station_done(station);
        free(source);
}

int source_enable(struct source *source, struct error *error)
{
        STATION_FOREACH(station, source) {
                int r = source->recording == SIDE_BAND ? outlet_enable(station->outlet) : 0;
                ARRAY_FOREACH(member, &station->members)
                        if (r >= 0)
                                r = group_set_enabled(member->group, true);
                if (r < 0)
                        return error_set(error, r, "Cannot enable the events of CPU %u: %m",
                                         station->outlet->tap->cpu);
        }
        return 0;
}

void source_disable(struct source *source)
{
        STATION_FOREACH(station, source)
                ARRAY_FOREACH(member, &station->members)
                        (void)group_set_enabled(member->group, false);
}

int source_add_routes(const struct source *source, struct u64map *routes)
{
        STATION_FOREACH(station, source)
                ARRAY_FOREACH(member, &station->members)
                        for (uint32_t i = 0; i < member->group->n_events; i++)
                                if (u64map_put(routes, member->group->events[i].id, member->first_route + i) < 0)
                                        return -ENOMEM;
        return 0;
}

static uint64_t station_read_lost(const struct station *station)
{
        uint64_t n_lost = outlet_read_lost(station->outlet) + station->outlet->n_lost_by_closed_events;

        ARRAY_FOREACH(member, &station->members)
                if (member->group->outlet == station->outlet)
                        n_lost += group_read_lost(member->group);
        return n_lost;
}

void source_post_losses(const struct source *source, struct stream *stream, bool all)
{
        STATION_FOREACH(station, source) {
                struct tap *tap = station->outlet->tap;
                uint64_t n_lost = atomic_exchange(&tap->was_full, false) || (all && station->is_sampled)
                                          ? station_read_lost(station)
                                          : 0;
                if (n_lost > 0)
                        (void)stream_post(
                                stream,
                                (struct command){ .kind = COMMAND_LOST, .tap = tap_ref(tap), .n_lost = n_lost });
        }
}

void source_unthrottle(const struct source *source)
{
        STATION_FOREACH(station, source)
                if (atomic_exchange(&station->outlet->tap->was_throttled, false))
                        ARRAY_FOREACH(member, &station->members)
                                group_unthrottle(member->group);
}

enum running source_judge_running(const struct source *source, uint32_t event)
{
        enum running running = RUNNING_UNKNOWN;

        STATION_FOREACH(station, source)
                ARRAY_FOREACH(member, &station->members)
                        if (member->first_route == event + 1)
                                running = running_join(running, group_judge_running(member->group));
        return running;
}

struct cpuset source_cpus(const struct source *source)
{
        struct cpuset cpus = { 0 };

        STATION_FOREACH(station, source)
                cpuset_add(&cpus, station->outlet->tap->cpu);
        return cpus;
}

static struct cpuset ticking_cpus(const struct source *source, const struct cpuset *stayed)
{
        struct cpuset cpus = { 0 };

        STATION_FOREACH(station, source)
                if (cpuset_has(stayed, station->outlet->tap->cpu) ||
                    outlet_read_enabled_ns(station->outlet) != station->enabled_ns)
                        cpuset_add(&cpus, station->outlet->tap->cpu);
        return cpus;
}

struct cpuset source_living_cpus(struct source *source, const struct cpuset *stayed)
{
        const struct timespec patience = timespec_from_ns(ALIVE_PATIENCE_NS);

        STATION_FOREACH(station, source)
                if (!cpuset_has(stayed, station->outlet->tap->cpu))
                        station->enabled_ns = outlet_read_enabled_ns(station->outlet);
        struct cpuset all = source_cpus(source), living = ticking_cpus(source, stayed);
        if (cpuset_equal(&living, &all))
                return living;
        nanosleep(&patience, NULL);
        return ticking_cpus(source, stayed);
}

void source_keep_cpus(struct source *source, const struct cpuset *cpus)
{
        STATION_FOREACH(station, source)
                if (!cpuset_has(cpus, station->outlet->tap->cpu))
                        station_done(station);
}
