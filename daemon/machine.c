#include "machine.h"
#include "resolve/scan-process-cgroup.h"
#include "unwind/unwinder.h"
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <sys/capability.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#define SIDE_BAND_RING_MAX_BYTES (512 * KIB)
#define SIDE_BAND_RING_MIN_BYTES (64 * KIB)
#define SIDE_BAND_SHARE_BYTES (16 * MIB)
#define DESCRIPTORS_BASE 48U
#define DESCRIPTORS_PER_CPU 3U
#define CPU_CHECK_PATIENCE_NS TICK_NS

static int read_cpus(const struct machine *machine, const char *which, struct cpuset *ret, struct error *error)
{
        int r = cpuset_read(machine->root_fd, PATH_FORMAT("sys/devices/system/cpu/%s", which), ret);
        return r < 0 ? error_set(error, r, "Cannot read /sys/devices/system/cpu/%s (is sysfs mounted?): %m", which)
                     : 0;
}

static int read_online_cpus(struct machine *machine, struct cpuset *ret, struct error *error)
{
        struct cpuset present;

        int r = read_cpus(machine, "online", ret, error);
        if (r >= 0)
                r = read_cpus(machine, "present", &present, error);
        if (r >= 0)
                machine->n_present_cpus = MAX(machine->n_present_cpus, MAX(cpuset_end(&present), cpuset_end(ret)));
        return r;
}

/* Where locked memory is short, three quarters of it are left to the samples. */
static size_t choose_side_band_ring_bytes(const struct machine *machine)
{
        cap_t capabilities = cap_get_proc();
        cap_flag_value_t unlimited = CAP_CLEAR;
        struct rlimit limit = { 0 };
        int64_t allowance_kib = 0;

        cap_get_flag(capabilities, CAP_IPC_LOCK, CAP_EFFECTIVE, &unlimited);
        cap_free(capabilities);
        getrlimit(RLIMIT_MEMLOCK, &limit);
        (void)file_read_i64(machine->root_fd, "proc/sys/kernel/perf_event_mlock_kb", &allowance_kib);

        uint64_t per_cpu_bytes =
                saturating_add((uint64_t)allowance_kib * KIB, limit.rlim_cur / cpuset_count(&machine->cpus));
        size_t ring_bytes = SIDE_BAND_RING_MAX_BYTES;
        while (unlimited == CAP_CLEAR && ring_bytes > per_cpu_bytes / 4 && ring_bytes > SIDE_BAND_RING_MIN_BYTES)
                ring_bytes /= 2;
        return ring_bytes;
}

/* The kernel numbers its announcements of devices, CPUs and modules among them. The number is all that we need of
 * them, and reading it takes no netlink socket. 0 if it cannot be read. */
static uint64_t count_uevents(const struct machine *machine)
{
        char text[32] = { 0 };

        return pread(machine->uevent_count_fd, text, sizeof(text) - 1, 0) > 0 ? strtoull(text, NULL, 10) : 0;
}

/* On the merge thread. Any uevent may be that of a CPU on which programs now come and go unseen, and a sample that
 * was merged before the manager has looked would get the symbols of what ran before. */
static void await_cpu_check(void *context)
{
        struct machine *machine = context;
        const struct timespec step = timespec_from_ns(NS_PER_MS);
        uint64_t count = count_uevents(machine);

        if (count <= MAX(machine->uevents_at_cpu_check, machine->uevents_awaited))
                return;
        machine->uevents_awaited = count;
        eventfd_write(machine->notify_fd, 1);

        uint64_t deadline_ns = clock_now_ns() + CPU_CHECK_PATIENCE_NS;
        while (machine->uevents_at_cpu_check < count && clock_now_ns() < deadline_ns)
                nanosleep(&step, NULL);
}

/* Below this, whichever file happened to be opened next would take the blame. */
static int check_descriptor_limit(struct error *error)
{
        uint64_t needed = DESCRIPTORS_BASE + DESCRIPTORS_PER_CPU * (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
        struct rlimit limit;

        if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur >= needed)
                return 0;
        return error_set(error, -EMFILE,
                         "The descriptor limit (ulimit -n, LimitNOFILE=) is %" PRIu64 "; it takes %" PRIu64
                         ", and one more for each event on each CPU",
                         (uint64_t)limit.rlim_cur, needed);
}

int machine_init(struct machine *machine, char *const *argv, struct error *error)
{
        struct cpuset possible;

        *machine = (struct machine){ .root_fd = open("/", O_PATH | O_CLOEXEC), .uevent_count_fd = -1 };
        if (machine->root_fd < 0)
                return error_set(error, -errno, "Cannot open /: %m");
        for (; *argv; argv++)
                if (strings_add(&machine->command_line, *argv) < 0)
                        return error_no_memory(error);

        machine->uevent_count_fd = openat(machine->root_fd, "sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC);
        machine->uevents_at_cpu_check = machine->uevents_at_module_check = count_uevents(machine);

        int r = check_descriptor_limit(error);
        if (r >= 0)
                r = read_cpus(machine, "possible", &possible, error);
        if (r < 0)
                return r;
        machine->n_possible_cpus = cpuset_end(&possible);
        isolation_read(machine->root_fd, &machine->isolation);
        return read_online_cpus(machine, &machine->cpus, error);
}

static int open_side_band(struct machine *machine, const struct cpuset *online, struct error *error)
{
        CPUSET_FOREACH(cpu, online) {
                int r = crew_staff(machine->crew, cpu);
                if (r < 0)
                        return error_set(error, r, "Cannot start the thread for CPU %u: %m", cpu);
        }

        struct source_request request = {
                .recording = SIDE_BAND,
                .events = &(struct event_list){ 0 },
                .owner = machine->side_band_events.items,
                .ring_bytes = machine->side_band_ring_bytes,
                .cpus = *online,
                .cgroup_fd = -1,
                .share = machine->side_band_share,
                .crew = machine->crew,
        };
        struct source *source;
        int r = source_open(&request, machine->side_band, &source, error);
        if (r < 0)
                return r;

        source_free(machine->side_band);
        machine->side_band = source;
        machine->cpus = source_cpus(source);
        return source_enable(source, error);
}

static int negotiate_side_band(struct machine *machine, struct error *error)
{
        _cleanup_(strings_done) struct strings notes = { 0 };

        machine->side_band_ring_bytes = choose_side_band_ring_bytes(machine);
        machine->side_band_share = share_new(SIDE_BAND_SHARE_BYTES);
        if (!machine->side_band_share || event_list_add_dummy(&machine->side_band_events, true, 1) < 0)
                return error_no_memory(error);

        int r = event_list_negotiate(&machine->side_band_events, &machine->cpus, machine->root_fd, &notes, error);
        if (r < 0)
                return r;

        struct perf_event_attr *attr = &machine->side_band_events.items[0].attr;
        machine->reads_cgroups = !attr->cgroup || scan_units_are_apart(machine->root_fd);
        attr->cgroup = !machine->reads_cgroups;
        return 0;
}

static int start_threads(struct machine *machine, int notify_fd, struct error *error)
{
        int r = resolver_start(&machine->resolver, error);
        if (r < 0)
                return r;

        resolver_offer_to(machine->resolver, machine->archivist);

        r = hub_new(machine->n_possible_cpus, &machine->hub);
        if (r >= 0)
                r = stream_new(machine->hub, notify_fd, &machine->stream);
        if (r < 0)
                return error_set(error, r, "Cannot set up the stream: %m");
        if (machine->reads_cgroups)
                stream_ask_for_cgroups(machine->stream);

        r = scanner_start(machine->resolver, stream_scanner_client(machine->stream), &machine->scanner, error);
        if (r < 0)
                return r;
        r = crew_new(machine->hub, machine->resolver, machine->reads_cgroups ? machine->scanner : NULL,
                     machine->n_possible_cpus, &machine->crew);
        return r < 0 ? error_no_memory(error) : 0;
}

int machine_start(struct machine *machine, const char *store_path, int notify_fd, struct error *error)
{
        isolation_leave(&machine->isolation, &machine->cpus, machine->n_possible_cpus);

        int r = negotiate_side_band(machine, error);
        if (r >= 0)
                r = keeper_start(store_path, &machine->keeper, error);
        if (r >= 0)
                r = archivist_start(store_path, machine->keeper, &machine->archivist, error);
        if (r >= 0)
                r = start_threads(machine, notify_fd, error);
        if (r >= 0)
                r = open_side_band(machine, &machine->cpus, error);
        if (r < 0)
                return r;

        r = jit_follower_start(store_path, machine->keeper, &machine->jit);
        if (r < 0)
                return error_set(error, r, "Cannot start the thread for JIT symbols: %m");
        stream_set_jit(machine->stream, machine->jit);

        r = kernel_copier_start(store_path, machine->keeper, machine->resolver, &machine->kernel_copier);
        if (r < 0)
                return error_set(error, r, "Cannot start a thread: %m");

        r = unwinder_new(machine->archivist, &machine->unwinder, error);
        if (r < 0)
                return r;
        stream_set_unwinder(machine->stream, machine->unwinder);
        machine->notify_fd = notify_fd;
        stream_set_lookout(machine->stream, await_cpu_check, machine);

        r = stream_start(machine->stream, machine->scanner);
        return r < 0 ? error_set(error, r, "Cannot start the merge thread: %m") : 0;
}

void machine_halt(struct machine *machine)
{
        stream_stop(machine->stream);
}

void machine_done(struct machine *machine, uint64_t deadline_ns)
{
        machine_halt(machine);
        jit_follower_stop(machine->jit, deadline_ns);
        unwinder_free(machine->unwinder);
        source_free(machine->side_band);
        crew_free(machine->crew);
        scanner_stop(machine->scanner);
        stream_free(machine->stream);
        hub_free(machine->hub);
        archivist_stop(machine->archivist);
        kernel_copier_stop(machine->kernel_copier, deadline_ns);
        if (machine->keeper)
                keeper_stop(machine->keeper, deadline_ns);
        resolver_stop(machine->resolver);

        share_unref(machine->side_band_share);
        event_list_done(&machine->side_band_events);
        isolation_done(&machine->isolation);
        strings_done(&machine->command_line);
        closep(&machine->uevent_count_fd);
        closep(&machine->root_fd);
}

static int follow_hotplug(struct machine *machine, struct cpuset *ret_unaffected, struct error *error)
{
        struct cpuset stayed = isolation_stayed_online(&machine->isolation, machine->root_fd);
        struct cpuset online, living = source_living_cpus(machine->side_band, &stayed);

        int r = read_online_cpus(machine, &online, error);
        if (r < 0)
                return r;
        if (cpuset_equal(&online, &living) && cpuset_equal(&online, &machine->cpus))
                return 0;

        /* Whatever was forked or mapped on a CPU that came goes unseen until its events are open. The merge runs
         * meanwhile, so it is told both before and after. */
        bool cpu_came = !cpuset_equal(&online, &living);
        if (cpu_came)
                (void)stream_post(machine->stream, (struct command){ .kind = COMMAND_GAP });
        source_keep_cpus(machine->side_band, &living);
        r = open_side_band(machine, &online, error);
        if (cpu_came)
                (void)stream_post(machine->stream, (struct command){ .kind = COMMAND_GAP });
        *ret_unaffected = living;
        return r < 0 ? r : 1;
}

void machine_tend(struct machine *machine, uint64_t now_ns)
{
        resolver_watch(machine->resolver, now_ns);
        archivist_watch(machine->archivist, now_ns);
}

void machine_doubt_cpus(struct machine *machine)
{
        machine->uevents_at_cpu_check = 0;
        eventfd_write(machine->notify_fd, 1);
}

int machine_follow_cpus(struct machine *machine, struct cpuset *ret_unaffected, struct error *error)
{
        uint64_t count = count_uevents(machine);
        if (count > 0 && count == machine->uevents_at_cpu_check)
                return 0;

        int r = follow_hotplug(machine, ret_unaffected, error);
        if (r >= 0)
                machine->uevents_at_cpu_check = count;
        return r;
}

void machine_watch(struct machine *machine)
{
        uint64_t count = count_uevents(machine);

        source_post_losses(machine->side_band, machine->stream, false);
        crew_send_home(machine->crew, clock_now_ns());
        if (count > 0 && count == machine->uevents_at_module_check)
                return;

        machine->uevents_at_module_check = count;
        scanner_request_modules(machine->scanner);
        kernel_copier_check_modules(machine->kernel_copier);
}
