#include "recording/host.h"
#include "binaries/helper.h"
#include "proc/scan-process-cgroup.h"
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
#define JOBS_PATIENCE_NS (2 * NS_PER_S)
/* The last reading of vital signs for a file needs this long to get there. */
#define FILE_END_LEAD_NS (10 * NS_PER_MS)
#define CPU_CHECK_PATIENCE_NS TICK_NS

static int read_cpus(const struct host *host, const char *which, struct cpuset *ret, struct error *error)
{
        int r = cpuset_read(host->root_fd, PATH_FORMAT("sys/devices/system/cpu/%s", which), ret);
        return r < 0 ? error_set(error, r, "Cannot read /sys/devices/system/cpu/%s (is sysfs mounted?): %m", which)
                     : 0;
}

static int read_online_cpus(struct host *host, struct cpuset *ret, struct error *error)
{
        struct cpuset present;

        int r = read_cpus(host, "online", ret, error);
        if (r >= 0)
                r = read_cpus(host, "present", &present, error);
        if (r >= 0)
                host->n_present_cpus = MAX(host->n_present_cpus, MAX(cpuset_end(&present), cpuset_end(ret)));
        return r;
}

/* Where locked memory is short, three quarters of it are left to the samples. */
static size_t choose_side_band_ring_bytes(const struct host *host)
{
        cap_t capabilities = cap_get_proc();
        cap_flag_value_t unlimited = CAP_CLEAR;
        struct rlimit limit = { 0 };
        int64_t allowance_kib = 0;

        cap_get_flag(capabilities, CAP_IPC_LOCK, CAP_EFFECTIVE, &unlimited);
        cap_free(capabilities);
        getrlimit(RLIMIT_MEMLOCK, &limit);
        (void)file_read_i64(host->root_fd, "proc/sys/kernel/perf_event_mlock_kb", &allowance_kib);

        uint64_t per_cpu_bytes =
                saturating_add((uint64_t)allowance_kib * KIB, limit.rlim_cur / cpuset_count(&host->cpus));
        size_t ring_bytes = SIDE_BAND_RING_MAX_BYTES;
        while (unlimited == CAP_CLEAR && ring_bytes > per_cpu_bytes / 4 && ring_bytes > SIDE_BAND_RING_MIN_BYTES)
                ring_bytes /= 2;
        return ring_bytes;
}

/* The kernel numbers its announcements of devices, CPUs and modules among them. The number is all that we need of
 * them, and reading it takes no netlink socket. 0 if it cannot be read. */
static uint64_t count_uevents(const struct host *host)
{
        char text[32] = { 0 };

        return pread(host->uevent_count_fd, text, sizeof(text) - 1, 0) > 0 ? strtoull(text, NULL, 10) : 0;
}

/* On the merge thread. Any uevent may be that of a CPU on which programs now come and go unseen, and a sample that
 * was merged before the manager has looked would get the symbols of what ran before. */
static void await_cpu_check(void *context)
{
        struct host *host = context;
        uint64_t count = count_uevents(host);

        if (count <= MAX(host->uevents_at_cpu_check, host->uevents_awaited))
                return;
        host->uevents_awaited = count;
        eventfd_write(host->notify_fd, 1);

        uint64_t deadline_ns = clock_now_ns() + CPU_CHECK_PATIENCE_NS;
        while (host->uevents_at_cpu_check < count && clock_now_ns() < deadline_ns)
                merge_queue_sleep(host->queue, deadline_ns);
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

int host_init(struct host *host, char *const *argv, struct error *error)
{
        struct cpuset possible;

        *host = (struct host){ .root_fd = open("/", O_PATH | O_CLOEXEC), .uevent_count_fd = -1 };
        if (host->root_fd < 0)
                return error_set(error, -errno, "Cannot open /: %m");
        for (; *argv; argv++)
                if (strings_add(&host->command_line, *argv) < 0)
                        return error_no_memory(error);

        host->uevent_count_fd = openat(host->root_fd, "sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC);
        host->uevents_at_cpu_check = host->uevents_at_module_check = count_uevents(host);

        int r = check_descriptor_limit(error);
        if (r >= 0)
                r = read_cpus(host, "possible", &possible, error);
        if (r < 0)
                return r;
        host->n_possible_cpus = cpuset_end(&possible);
        isolation_read(host->root_fd, &host->isolation);
        return read_online_cpus(host, &host->cpus, error);
}

static int open_side_band(struct host *host, const struct cpuset *online, struct error *error)
{
        CPUSET_FOREACH(cpu, online) {
                int r = drain_threads_add(host->drains, cpu);
                if (r < 0)
                        return error_set(error, r, "Cannot start the thread for CPU %u: %m", cpu);
        }

        struct event_set_request request = {
                .recording = SIDE_BAND,
                .events = &(struct event_list){ 0 },
                .owner = host->side_band_events.items,
                .ring_bytes = host->side_band_ring_bytes,
                .cpus = *online,
                .cgroup_fd = -1,
                .share = host->side_band_share,
                .drains = host->drains,
        };
        struct event_set *event_set;
        int r = event_set_open(&request, host->side_band, &event_set, error);
        if (r < 0)
                return r;

        event_set_free(host->side_band);
        host->side_band = event_set;
        host->cpus = event_set_cpus(event_set);
        return event_set_enable(event_set, error);
}

static int negotiate_side_band(struct host *host, struct error *error)
{
        _cleanup_(strings_done) struct strings notes = { 0 };

        host->side_band_ring_bytes = choose_side_band_ring_bytes(host);
        host->side_band_share = share_new(SIDE_BAND_SHARE_BYTES);
        if (!host->side_band_share || event_list_add_dummy(&host->side_band_events, true, 1) < 0)
                return error_no_memory(error);

        int r = event_list_negotiate(&host->side_band_events, &host->cpus, host->root_fd, &notes, error);
        if (r < 0)
                return r;

        struct perf_event_attr *attr = &host->side_band_events.items[0].attr;
        host->reads_cgroups = !attr->cgroup || scan_units_are_apart(host->root_fd);
        attr->cgroup = !host->reads_cgroups;
        return 0;
}

static void wake_merge(void *context)
{
        merge_queue_wake(context);
}

static int start_binaries(struct host *host, struct error *error)
{
        char helper_path[PATH_MAX];

        int r = helper_find("perfrecd-elf", helper_path, error);
        if (r >= 0)
                r = pool_start(host->notify_fd, &host->pool, error);
        if (r < 0)
                return r;
        r = binaries_new(&(struct binaries_setup){ host->pool, host->store, helper_path, wake_merge, host->queue },
                         &host->binaries, error);
        if (r < 0)
                return r;

        host->runtimes = runtimes_new(&(struct runtimes_setup){ host->pool, host->store, host->binaries,
                                                                host->n_possible_cpus, wake_merge, host->queue });
        return host->runtimes ? 0 : error_no_memory(error);
}

static int set_up_stream(struct host *host, struct error *error)
{
        if (stream_new(host->queue, host->notify_fd, &host->stream) < 0)
                return error_no_memory(error);

        stream_set_binaries(host->stream, (struct id_client){ binaries_request_id, host->binaries },
                            binaries_jit(host->binaries),
                            (struct unwinder){ binaries_unwind_tables(host->binaries), host->runtimes });
        stream_set_lookout(host->stream, await_cpu_check, host);
        if (host->reads_cgroups)
                stream_ask_for_cgroups(host->stream);

        int r = scanner_check_namespace(error);
        if (r >= 0)
                r = scanner_new(host->root_fd, host->pool, stream_scanner_client(host->stream),
                                (struct code_identifier){ binaries_identify_kernel_code, host->binaries },
                                &host->scanner, error);
        if (r < 0)
                return r;

        const struct monitor_setup setup = { .root_fd = host->root_fd,
                                             .notify_fd = host->notify_fd,
                                             .pool = host->pool,
                                             .reads_cgroups = host->reads_cgroups,
                                             .sampled = stream_sampled_pids(host->stream),
                                             .deliver = stream_deliver_vitals,
                                             .context = host->stream };
        r = monitor_new(&setup, &host->monitor)
                    ?: drain_threads_new(host->queue, host->binaries, host->reads_cgroups ? host->scanner : NULL,
                                         host->n_possible_cpus, &host->drains);
        return r < 0 ? error_no_memory(error) : 0;
}

int host_start(struct host *host, const char *store_path, int notify_fd, struct error *error)
{
        isolation_leave(&host->isolation, &host->cpus, host->n_possible_cpus);

        host->notify_fd = notify_fd;
        int r = merge_queue_new(host->n_possible_cpus, &host->queue);
        if (r < 0)
                return error_set(error, r, "Cannot set up the stream: %m");

        r = negotiate_side_band(host, error);
        if (r >= 0)
                r = store_start(store_path, &host->store, error);
        if (r >= 0)
                r = start_binaries(host, error);
        if (r >= 0)
                r = set_up_stream(host, error);
        if (r >= 0)
                r = open_side_band(host, &host->cpus, error);
        if (r < 0)
                return r;

        r = stream_start(host->stream, host->scanner);
        return r < 0 ? error_set(error, r, "Cannot start the merge thread: %m") : 0;
}

void host_halt(struct host *host)
{
        stream_stop(host->stream);
}

void host_done(struct host *host, uint64_t deadline_ns)
{
        host_halt(host);
        event_set_free(host->side_band);
        drain_threads_free(host->drains);
        scanner_stop(host->scanner);
        runtimes_stop(host->runtimes);
        binaries_stop(host->binaries);

        /* A job that is stuck may wake at any time, so what it uses is left for the exit. */
        if (pool_stop(host->pool, MIN(deadline_ns, clock_now_ns() + JOBS_PATIENCE_NS))) {
                scanner_free(host->scanner);
                monitor_free(host->monitor);
                runtimes_free(host->runtimes);
                binaries_free(host->binaries);
                stream_free(host->stream);
                merge_queue_free(host->queue);
        } else if (host->store)
                store_ref(host->store);
        if (host->store)
                store_stop(host->store, deadline_ns);

        share_unref(host->side_band_share);
        event_list_done(&host->side_band_events);
        isolation_done(&host->isolation);
        strings_done(&host->command_line);
        closep(&host->uevent_count_fd);
        closep(&host->root_fd);
}

static int follow_hotplug(struct host *host, struct cpuset *ret_unaffected, struct error *error)
{
        struct cpuset stayed = isolation_stayed_online(&host->isolation, host->root_fd);
        struct cpuset online, living = event_set_living_cpus(host->side_band, &stayed);

        int r = read_online_cpus(host, &online, error);
        if (r < 0)
                return r;
        if (cpuset_equal(&online, &living) && cpuset_equal(&online, &host->cpus))
                return 0;

        /* Whatever was forked or mapped on a CPU that came goes unseen until its events are open. The merge runs
         * meanwhile, so it is told both before and after. */
        bool cpu_came = !cpuset_equal(&online, &living);
        if (cpu_came)
                (void)stream_post(host->stream, (struct command){ .kind = COMMAND_GAP });
        event_set_keep_cpus(host->side_band, &living);
        r = open_side_band(host, &online, error);
        if (cpu_came)
                (void)stream_post(host->stream, (struct command){ .kind = COMMAND_GAP });
        *ret_unaffected = living;
        return r < 0 ? r : 1;
}

void host_doubt_cpus(struct host *host)
{
        host->uevents_at_cpu_check = 0;
        eventfd_write(host->notify_fd, 1);
}

int host_follow_cpus(struct host *host, struct cpuset *ret_unaffected, struct error *error)
{
        uint64_t count = count_uevents(host);
        if (count > 0 && count == host->uevents_at_cpu_check)
                return 0;

        int r = follow_hotplug(host, ret_unaffected, error);
        if (r >= 0)
                host->uevents_at_cpu_check = count;
        merge_queue_wake(host->queue);
        return r;
}

void host_watch(struct host *host)
{
        uint64_t count = count_uevents(host), now_ns = clock_now_ns(), cut_ns = stream_next_cut_ns(host->stream);

        stream_post_losses(host->stream, host->side_band, false);
        drain_threads_move_back(host->drains, now_ns);
        monitor_watch(host->monitor, now_ns,
                      cut_ns > now_ns + FILE_END_LEAD_NS && cut_ns <= now_ns + FILE_END_LEAD_NS + TICK_NS);
        if (count > 0 && count == host->uevents_at_module_check)
                return;

        host->uevents_at_module_check = count;
        scanner_request_modules(host->scanner);
        binaries_check_modules(host->binaries);
}
