#include "diagnosis.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <perfrec/quantity.h>
#include <stdarg.h>

/* A default recording's ring and the side-band ring, with room to spare. */
#define RING_BYTES_PER_CPU (2 * MIB)
#define LOW_SAMPLE_RATE_HZ 1000
#define KEEP_FREE_PERCENT 5

#define REMEDY_PRIVILEGE "run as root, or use perfrecd.service, which has the capabilities"

_printf_(4, 5) static void conclude(struct finding *finding, enum verdict verdict, const char *remedy,
                                    const char *format, ...)
{
        va_list arguments;

        finding->verdict = verdict;
        finding->remedy = remedy;
        va_start(arguments, format);
        vsnprintf(finding->text, sizeof(finding->text), format, arguments);
        va_end(arguments);
}

static bool holds(const struct symptoms *symptoms, unsigned capability)
{
        return symptoms->capabilities >> capability & 1;
}

static bool is_denial(int result)
{
        return result == -EACCES || result == -EPERM;
}

/* Whether the paranoid level lets this process watch a whole CPU. */
static bool is_admitted(const struct symptoms *symptoms)
{
        return symptoms->paranoid <= 0 || holds(symptoms, CAP_SYS_ADMIN) ||
               (symptoms->paranoid <= 2 && holds(symptoms, CAP_PERFMON));
}

static void judge_events(const struct symptoms *symptoms, struct finding *finding)
{
        int r = symptoms->open_cpu_event;
        /* The service records with its own privileges, whatever those of the one who asks. */
        enum verdict verdict = symptoms->call_service == 0 ? VERDICT_WARNING : VERDICT_FAILURE;

        if (r == 0)
                conclude(finding, VERDICT_OK, NULL, "this process may sample every CPU");
        else if (symptoms->paranoid == SYSCTL_ABSENT)
                conclude(finding, verdict, "use a kernel with CONFIG_PERF_EVENTS",
                         "this kernel shows no perf events");
        else if (is_denial(r) && !is_admitted(symptoms))
                conclude(finding, verdict, REMEDY_PRIVILEGE, "this process may not sample every CPU");
        else
                conclude(finding, verdict,
                         "allow perf_event_open in the seccomp filter or security module, and leave any user "
                         "namespace",
                         "perf_event_open fails for another cause than the paranoid level: %s", strerror(-r));
}

static void judge_paranoid(const struct symptoms *symptoms, struct finding *finding)
{
        if (symptoms->paranoid == SYSCTL_ABSENT)
                conclude(finding, VERDICT_WARNING, "mount /proc, with /proc/sys",
                         "kernel.perf_event_paranoid cannot be read");
        else if (symptoms->paranoid > 2)
                conclude(finding, VERDICT_WARNING,
                         "run 'sysctl kernel.perf_event_paranoid=2', or grant CAP_SYS_ADMIN, as the Debian package "
                         "does",
                         "kernel.perf_event_paranoid is %" PRId64 ", where CAP_PERFMON is not enough",
                         symptoms->paranoid);
        else
                conclude(finding, VERDICT_OK, NULL, "kernel.perf_event_paranoid is %" PRId64 ", where %s",
                         symptoms->paranoid,
                         symptoms->paranoid > 0 ? "CAP_PERFMON is enough" : "anyone may sample");
}

static void judge_capabilities(const struct symptoms *symptoms, struct finding *finding)
{
        static const struct {
                unsigned capability, wider;
                const char *text;
        } needs[] = {
                { CAP_PERFMON, CAP_SYS_ADMIN, "CAP_PERFMON (events)" },
                { CAP_SYS_PTRACE, CAP_SYS_PTRACE, "CAP_SYS_PTRACE (other users' mappings)" },
                { CAP_DAC_READ_SEARCH, CAP_DAC_OVERRIDE, "CAP_DAC_READ_SEARCH (their binaries)" },
                { CAP_CHECKPOINT_RESTORE, CAP_SYS_ADMIN, "CAP_CHECKPOINT_RESTORE (deleted binaries)" },
                { CAP_SYSLOG, CAP_SYSLOG, "CAP_SYSLOG (kernel addresses)" },
                { CAP_IPC_LOCK, CAP_IPC_LOCK, "CAP_IPC_LOCK (large rings)" },
        };
        char missing[512], *end = missing;

        for (size_t i = 0; i < ELEMENTSOF(needs); i++)
                if (!holds(symptoms, needs[i].capability) && !holds(symptoms, needs[i].wider))
                        end = stpcpy(stpcpy(end, end > missing ? ", " : ""), needs[i].text);
        if (end == missing)
                conclude(finding, VERDICT_OK, NULL, "this process has all that perfrecd uses");
        else
                conclude(finding, VERDICT_WARNING, REMEDY_PRIVILEGE, "this process lacks %s", missing);
}

static void judge_kernel_symbols(const struct symptoms *symptoms, struct finding *finding)
{
        if (symptoms->sees_kernel_addresses)
                conclude(finding, VERDICT_OK, NULL, "/proc/kallsyms shows addresses");
        else if (symptoms->kptr_restrict >= 2)
                conclude(finding, VERDICT_WARNING, "run 'sysctl kernel.kptr_restrict=1'",
                         "kernel.kptr_restrict is %" PRId64 ", which hides the kernel's addresses from everyone",
                         symptoms->kptr_restrict);
        else
                conclude(finding, VERDICT_WARNING,
                         holds(symptoms, CAP_SYSLOG) ? "use a kernel with CONFIG_KALLSYMS, and do not mask the file"
                                                     : REMEDY_PRIVILEGE,
                         "/proc/kallsyms shows this process no addresses");
}

static void judge_pmu(const struct symptoms *symptoms, struct finding *finding)
{
        if (symptoms->open_cycles == 0)
                conclude(finding, VERDICT_OK, NULL, "cycles can be sampled");
        else if (is_denial(symptoms->open_cycles))
                conclude(finding, VERDICT_WARNING, REMEDY_PRIVILEGE, "unknown, since this process may not try it");
        else
                conclude(finding, VERDICT_OK, NULL,
                         "hardware events such as cycles cannot be sampled; the default, cpu-clock, needs no PMU");
}

static void judge_tracefs(const struct symptoms *symptoms, struct finding *finding)
{
        if (symptoms->read_tracefs == 0)
                conclude(finding, VERDICT_OK, NULL, "tracepoints can be looked up");
        else if (is_denial(symptoms->read_tracefs))
                conclude(finding, VERDICT_WARNING, REMEDY_PRIVILEGE, "this process may not look up tracepoints");
        else
                conclude(finding, VERDICT_WARNING, "run 'mount -t tracefs tracefs /sys/kernel/tracing'",
                         "not mounted, so there are no tracepoints");
}

static void judge_cgroups(const struct symptoms *symptoms, struct finding *finding)
{
        if (symptoms->find_cgroups == 0)
                conclude(finding, VERDICT_OK, NULL, "events can be limited to a cgroup");
        else
                conclude(finding, VERDICT_WARNING, "run 'mount -t cgroup2 cgroup2 /sys/fs/cgroup'",
                         "cgroup2 is not mounted, so nothing can be selected by cgroup or unit");
}

static void judge_pressure(const struct symptoms *symptoms, struct finding *finding)
{
        if (symptoms->read_pressure == 0)
                conclude(finding, VERDICT_OK, NULL, "the kernel reports pressure");
        else
                conclude(finding, VERDICT_WARNING, "boot with psi=1, on a kernel with CONFIG_PSI",
                         "/proc/pressure cannot be read, so there are no pressure triggers");
}

static void judge_memlock(const struct symptoms *symptoms, struct finding *finding)
{
        uint64_t allowed_bytes = saturating_add(
                symptoms->memlock_bytes, (uint64_t)MAX(symptoms->mlock_kib_per_cpu, 0) * KIB * symptoms->n_cpus);
        uint64_t per_cpu_bytes = allowed_bytes / MAX(symptoms->n_cpus, 1);

        if (holds(symptoms, CAP_IPC_LOCK) || symptoms->paranoid == -1 || allowed_bytes == UINT64_MAX)
                conclude(finding, VERDICT_OK, NULL, "rings may have any size");
        else if (per_cpu_bytes >= RING_BYTES_PER_CPU)
                conclude(finding, VERDICT_OK, NULL, "rings may take %s for each CPU", FORMAT_SIZE(per_cpu_bytes));
        else
                conclude(finding, VERDICT_WARNING,
                         "grant CAP_IPC_LOCK, or raise 'ulimit -l' or kernel.perf_event_mlock_kb",
                         "rings may take only %s for each CPU", FORMAT_SIZE(per_cpu_bytes));
}

static void judge_sample_rate(const struct symptoms *symptoms, struct finding *finding)
{
        if (symptoms->max_sample_rate_hz == SYSCTL_ABSENT)
                conclude(finding, VERDICT_WARNING, "mount /proc, with /proc/sys",
                         "kernel.perf_event_max_sample_rate cannot be read");
        else if (symptoms->max_sample_rate_hz <= LOW_SAMPLE_RATE_HZ)
                conclude(finding, VERDICT_WARNING,
                         "raise kernel.perf_event_max_sample_rate; the kernel lowers it when samples are slow",
                         "only up to %" PRId64 " Hz", symptoms->max_sample_rate_hz);
        else
                conclude(finding, VERDICT_OK, NULL, "up to %" PRId64 " Hz", symptoms->max_sample_rate_hz);
}

static void judge_bpf(const struct symptoms *symptoms, struct finding *finding)
{
        static const char loss[] = "so Python and JavaScript get only native frames";
        int r = symptoms->load_bpf;
        bool is_capable =
                holds(symptoms, CAP_SYS_ADMIN) || (holds(symptoms, CAP_BPF) && holds(symptoms, CAP_PERFMON));

        if (r == 0 && symptoms->find_btf == 0)
                conclude(finding, VERDICT_OK, NULL,
                         "this process may load the program that reads Python and JavaScript");
        else if (symptoms->find_btf < 0)
                conclude(finding, VERDICT_WARNING, "use a kernel with CONFIG_DEBUG_INFO_BTF, and mount /sys",
                         "there is no " BTF_PATH ", %s", loss);
        else if (is_denial(r) && !is_capable)
                conclude(finding, VERDICT_WARNING, REMEDY_PRIVILEGE,
                         "this process lacks CAP_BPF or CAP_PERFMON, %s", loss);
        else if (is_denial(r) || r == -ENOSYS)
                conclude(finding, VERDICT_WARNING,
                         "allow bpf in the seccomp filter or security module, and leave any user namespace",
                         "the bpf system call fails with '%s', %s", strerror(-r), loss);
        else
                conclude(finding, VERDICT_WARNING, "use Linux 5.15 or later, without lockdown=confidentiality",
                         "this kernel refuses the program, %s", loss);
}

static void judge_store(const struct symptoms *symptoms, struct finding *finding)
{
        const char *path = symptoms->store_path;

        if (symptoms->read_store == -ENOENT)
                conclude(finding, VERDICT_WARNING, "start perfrecd, which creates it, or name another with --store",
                         "%s does not exist", path);
        else if (is_denial(symptoms->read_store))
                conclude(finding, VERDICT_WARNING, "join the group perfrec, or run as root",
                         "this process may not read %s", path);
        else if (symptoms->read_store < 0)
                conclude(finding, VERDICT_FAILURE, "name a folder with --store", "%s: %s", path,
                         strerror(-symptoms->read_store));
        else if (symptoms->store_is_read_only)
                conclude(finding, VERDICT_FAILURE, "mount it writable, or record elsewhere",
                         "%s is on a read-only file system", path);
        else if (symptoms->store_free_bytes < symptoms->store_total_bytes / 100 * KEEP_FREE_PERCENT)
                conclude(finding, VERDICT_WARNING, "free some space, or lower keep-free",
                         "%s has only %s free, which is under the default keep-free, so the store does not grow: "
                         "beyond 64 MiB at most, new files replace the oldest",
                         path, FORMAT_SIZE(symptoms->store_free_bytes));
        else
                conclude(finding, VERDICT_OK, NULL, "%s has %s free", path,
                         FORMAT_SIZE(symptoms->store_free_bytes));
}

static void judge_service(const struct symptoms *symptoms, struct finding *finding)
{
        if (symptoms->call_service == 0)
                conclude(finding, VERDICT_OK, NULL, "perfrecd answers");
        else
                conclude(finding, VERDICT_WARNING,
                         is_denial(symptoms->call_service)
                                 ? "join the group perfrec, or run as root"
                                 : "run 'systemctl start perfrecd', and see 'journalctl -u perfrecd'",
                         "%s", symptoms->service_error.text);
}

static void judge_runtimes(const struct symptoms *symptoms, struct finding *finding)
{
        if (symptoms->call_service < 0)
                conclude(finding, VERDICT_OK, NULL, "only a running perfrecd can tell which processes it reads");
        else if (!symptoms->reads_runtimes)
                conclude(finding, VERDICT_OK, NULL, "switched off, by runtimes = no or symbols = none");
        else
                conclude(finding, VERDICT_OK, NULL, "perfrecd reads the language frames of %" PRIu64 " process%s",
                         symptoms->n_read_processes, symptoms->n_read_processes == 1 ? "" : "es");
}

size_t diagnose(const struct symptoms *symptoms, struct finding findings[static DIAGNOSIS_FINDINGS_MAX])
{
        static const struct {
                const char *name;
                void (*judge)(const struct symptoms *symptoms, struct finding *finding);
        } checks[DIAGNOSIS_CHECKS] = {
                { "events", judge_events },
                { "paranoid", judge_paranoid },
                { "capabilities", judge_capabilities },
                { "kernel-symbols", judge_kernel_symbols },
                { "pmu", judge_pmu },
                { "tracefs", judge_tracefs },
                { "cgroups", judge_cgroups },
                { "pressure", judge_pressure },
                { "memlock", judge_memlock },
                { "sample-rate", judge_sample_rate },
                { "bpf", judge_bpf },
                { "store", judge_store },
                { "service", judge_service },
                { "runtimes", judge_runtimes },
        };

        for (size_t i = 0; i < DIAGNOSIS_CHECKS; i++) {
                findings[i].check = checks[i].name;
                checks[i].judge(symptoms, &findings[i]);
        }
        for (size_t i = 0; i < symptoms->n_unread_processes; i++) {
                const struct unread_process *process = &symptoms->unread_processes[i];

                findings[DIAGNOSIS_CHECKS + i].check = "runtimes";
                conclude(&findings[DIAGNOSIS_CHECKS + i], VERDICT_WARNING, process->remedy.text, "%s",
                         process->message.text);
        }
        return DIAGNOSIS_CHECKS + symptoms->n_unread_processes;
}
