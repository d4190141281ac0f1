#include "trigger/watcher.h"
#include "events/cgroup.h"
#include "proc/counters.h"
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/random.h>

static const char *const resources[] = {
        [GAUGE_CPU_PRESSURE] = "cpu",
        [GAUGE_MEMORY_PRESSURE] = "memory",
        [GAUGE_IO_PRESSURE] = "io",
};

/* The folder is a cgroup's, relative to the root, or NULL for the whole machine.
 *
 * The counters are read, because asking the kernel to watch a cgroup's pressure takes write access to that cgroup,
 * which the service does not have. The recording holds the past, so firing a tick later loses nothing. */
static int gauge_read(int root_fd, const char *folder, enum gauge gauge, bool full, uint64_t *ret_total_us)
{
        struct cpu_times times = { 0 };

        if (gauge != GAUGE_CPU_USE)
                return pressure_read(root_fd, folder, resources[gauge], full, ret_total_us);
        if (folder)
                return counter_read(root_fd, PATH_FORMAT("%s/cpu.stat", folder), "usage_usec", ret_total_us);

        int r = cpu_times_read(root_fd, &times);
        *ret_total_us = times.busy_us;
        return r;
}

/* A cgroup that is new since the last check has counted from zero since then. */
static void follow_cgroup(struct watcher *watcher, uint64_t cgroup_id)
{
        if (cgroup_id != watcher->cgroup_id)
                for (enum gauge gauge = 0; gauge < GAUGES_OF_TIME; gauge++) {
                        watcher->meters[gauge] = (struct meter){ .readings = { { watcher->checked_ns, 0 } },
                                                                 .count = watcher->checked_ns > 0 };
                        watcher->shares_ppm[gauge] = 0;
                }
        watcher->cgroup_id = cgroup_id;
}

static void complain(struct watcher *watcher, const struct trigger_config *config)
{
        if (!watcher->has_complained)
                log_event(LOG_WARNING, "trigger-blind", "Trigger %s: %s", config->base.name, watcher->problem.text);
        watcher->has_complained = true;
}

static void explain(const struct trigger_config *config, enum gauge gauge, uint64_t share_ppm, struct error *reason)
{
        struct threshold threshold = config->thresholds[gauge];
        const char *unit = threshold.of_one_cpu ? " CPUs" : "%";
        double scale = threshold.of_one_cpu ? 1e6 : 1e4;

        error_set(reason, 0, "%s%s of %s was %.2f%s over %s, with the threshold at %g%s",
                  threshold.full ? "full " : "", gauge_names[gauge], config->base.cgroup ?: "the machine",
                  (double)share_ppm / scale, unit, FORMAT_DURATION(config->window_ns),
                  (double)threshold.ppm / scale, unit);
}

static bool check_gauge(struct watcher *watcher, const struct trigger_config *config, enum gauge gauge,
                        const struct surroundings *surroundings, const char *folder)
{
        struct threshold threshold = config->thresholds[gauge];
        uint64_t n_cpus = gauge == GAUGE_CPU_USE && !threshold.of_one_cpu ? MAX(surroundings->n_cpus, 1) : 1;
        struct reading reading = { .time_ns = clock_now_ns() };

        int r = gauge_read(surroundings->root_fd, folder, gauge, threshold.full, &reading.total_us);
        if (r < 0) {
                error_set(&watcher->problem, r, "cannot read %s: %m%s", gauge_names[gauge],
                          gauge != GAUGE_CPU_USE && (r == -ENOENT || r == -EOPNOTSUPP)
                                  ? "; the kernel needs CONFIG_PSI, and perhaps psi=1 on its command line"
                                  : "");
                if (!folder || cgroup_identify(surroundings->root_fd, folder) == watcher->cgroup_id)
                        complain(watcher, config);
                return false;
        }
        watcher->shares_ppm[gauge] =
                meter_add(&watcher->meters[gauge], reading, config->window_ns, threshold.ppm * n_cpus) / n_cpus;
        return watcher->shares_ppm[gauge] >= threshold.ppm;
}

static bool check_times(struct watcher *watcher, const struct trigger_config *config,
                        const struct surroundings *surroundings, struct error *reason)
{
        const char *cgroup = config->base.cgroup;
        bool crossed = false;

        if (cgroup && !*surroundings->cgroup_mount) {
                error_set(&watcher->problem, 0, "cannot watch cgroup %s: cgroup2 is not mounted", cgroup);
                complain(watcher, config);
                return false;
        }

        _cleanup_free_ char *folder = cgroup ? cgroup_path_in(surroundings->cgroup_mount, cgroup) : NULL;
        if (cgroup)
                follow_cgroup(watcher, folder ? cgroup_identify(surroundings->root_fd, folder) : 0);
        if (cgroup && watcher->cgroup_id == 0) {
                error_set(&watcher->problem, 0, "waiting for cgroup %s", cgroup);
                return false;
        }

        for (enum gauge gauge = 0; gauge < GAUGES_OF_TIME; gauge++)
                if (config->thresholds[gauge].ppm > 0 &&
                    check_gauge(watcher, config, gauge, surroundings, folder) && !crossed) {
                        explain(config, gauge, watcher->shares_ppm[gauge], reason);
                        crossed = true;
                }
        return crossed;
}

static int read_machine_memory(int root_fd, uint64_t *ret_used_bytes, uint64_t *ret_limit_bytes)
{
        uint64_t total_kib = 0, available_kib = 0;

        int r = counters_read(
                root_fd, "proc/meminfo",
                (struct counter[]){ { "MemTotal:", &total_kib }, { "MemAvailable:", &available_kib } }, 2);
        *ret_used_bytes = saturating_sub(total_kib, available_kib) * KIB;
        *ret_limit_bytes = total_kib * KIB;
        return r;
}

static bool check_memory(struct watcher *watcher, const struct trigger_config *config,
                         const struct surroundings *surroundings, struct error *reason)
{
        const char *cgroup = config->base.cgroup;
        bool is_v1 = *surroundings->memory_mount;
        _cleanup_free_ char *folder =
                cgroup ? cgroup_path_in(is_v1 ? surroundings->memory_mount : surroundings->cgroup_mount, cgroup)
                       : NULL;
        uint64_t used_bytes = 0, limit_bytes = 0, threshold_ppm = config->thresholds[GAUGE_MEMORY_USE].ppm;
        int root_fd = surroundings->root_fd;

        if (cgroup && (!folder || cgroup_identify(root_fd, folder) == 0)) {
                error_set(&watcher->problem, 0, "waiting for cgroup %s", cgroup);
                return false;
        }

        int r = cgroup ? cgroup_memory_limit_read(root_fd, folder, is_v1, &limit_bytes)
                                 ?: cgroup_memory_read(root_fd, folder, is_v1, &used_bytes)
                       : read_machine_memory(root_fd, &used_bytes, &limit_bytes);
        if (r < 0 || limit_bytes == 0) {
                error_set(&watcher->problem, r, "cannot watch memory-use of %s: %s", cgroup ?: "the machine",
                          r < 0 ? strerrordesc_np(-r) : "it has no memory limit");
                complain(watcher, config);
                return false;
        }
        if ((double)used_bytes * 1e6 < (double)limit_bytes * (double)threshold_ppm)
                return false;
        error_set(reason, 0, "memory-use of %s was %s of %s, with the threshold at %g%%", cgroup ?: "the machine",
                  FORMAT_SIZE(used_bytes), FORMAT_SIZE(limit_bytes), (double)threshold_ppm / 1e4);
        return true;
}

static bool watches_time(const struct trigger_config *config)
{
        for (enum gauge gauge = 0; gauge < GAUGES_OF_TIME; gauge++)
                if (config->thresholds[gauge].ppm > 0)
                        return true;
        return false;
}

bool watcher_check_gauges(struct watcher *watcher, const struct trigger_config *config,
                          const struct surroundings *surroundings, uint64_t cooled_ns, uint64_t now_ns,
                          struct error *reason)
{
        if (watcher->checked_ns > 0 && now_ns - watcher->checked_ns < config->window_ns / METER_STEPS)
                return false;

        watcher->problem.text[0] = '\0';
        bool crossed = watches_time(config) && check_times(watcher, config, surroundings, reason);
        crossed |= config->thresholds[GAUGE_MEMORY_USE].ppm > 0 && now_ns >= cooled_ns &&
                   check_memory(watcher, config, surroundings, reason);
        watcher->checked_ns = now_ns;
        return crossed;
}

bool watcher_check_schedule(struct watcher *watcher, const struct trigger_config *config, struct error *reason)
{
        if (config->every_ns == 0)
                return false;
        if (!schedule_step(&watcher->schedule, config->every_ns, config->jitter_ns, random_u64(),
                           clock_read_ns(CLOCK_REALTIME)))
                return false;
        error_set(reason, 0, "scheduled every %s", FORMAT_DURATION(config->every_ns));
        return true;
}
