#include "doctor/probe.h"
#include "client/client.h"

#include <linux/bpf.h>
#include <linux/capability.h>
#include <linux/perf_event.h>
#include <perfrec/file.h>
#include <perfrec/mounts.h>
#include <perfrec/runtime.h>
#include <perfrec/store.h>
#include <perfrec/text.h>
#include <perfrec/warning.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

/* The per-CPU symbols that may come first have small addresses, but only the first few have none. */
#define KALLSYMS_LINES 64
/* The headers of Linux 5.14 lack it. */
#define HELPER_TASK_PT_REGS 175

static int64_t read_sysctl(const char *name)
{
        int64_t value;

        return file_read_i64(AT_FDCWD, PATH_FORMAT("/proc/sys/kernel/%s", name), &value) < 0 ? SYSCTL_ABSENT
                                                                                             : value;
}

static uint64_t read_capabilities(void)
{
        struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
        struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = { 0 };

        return syscall(SYS_capget, &header, data) < 0 ? 0 : (uint64_t)data[1].effective << 32 | data[0].effective;
}

/* The event is never enabled. */
static int try_event(uint32_t type, uint64_t config, pid_t pid, int cpu)
{
        struct perf_event_attr attr = {
                .type = type,
                .size = sizeof(attr),
                .config = config,
                .sample_period = 10000000,
                .disabled = 1,
                .exclude_kernel = pid == 0,
        };

        _cleanup_close_ int fd = (int)syscall(SYS_perf_event_open, &attr, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
        return fd < 0 ? -errno : 0;
}

/* The program is never attached. It calls the newest helper that the daemon's does, and one that a lockdown
 * forbids. */
static int try_bpf(void)
{
        static const struct bpf_insn program[] = {
                { BPF_JMP | BPF_CALL, .imm = BPF_FUNC_get_current_task_btf },
                { BPF_ALU64 | BPF_MOV | BPF_X, .dst_reg = BPF_REG_1, .src_reg = BPF_REG_0 },
                { BPF_JMP | BPF_CALL, .imm = HELPER_TASK_PT_REGS },
                { BPF_ALU64 | BPF_MOV | BPF_X, .dst_reg = BPF_REG_1, .src_reg = BPF_REG_10 },
                { BPF_ALU64 | BPF_ADD, .dst_reg = BPF_REG_1, .imm = -8 },
                { BPF_ALU64 | BPF_MOV, .dst_reg = BPF_REG_2, .imm = 8 },
                { BPF_ALU64 | BPF_MOV | BPF_X, .dst_reg = BPF_REG_3, .src_reg = BPF_REG_0 },
                { BPF_JMP | BPF_CALL, .imm = BPF_FUNC_probe_read_kernel },
                { BPF_JMP | BPF_EXIT, .imm = 0 },
        };
        union bpf_attr attr;

        /* The kernel checks all of the union. */
        memset(&attr, 0, sizeof(attr));
        attr.prog_type = BPF_PROG_TYPE_PERF_EVENT;
        attr.insns = (uintptr_t)program;
        attr.insn_cnt = ELEMENTSOF(program);
        attr.license = (uintptr_t) "Dual MIT/GPL";

        _cleanup_close_ int fd = (int)syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof(attr));
        return fd < 0 ? -errno : 0;
}

static bool sees_kernel_addresses(void)
{
        _cleanup_(fclosep) FILE *symbols = fopen("/proc/kallsyms", "re");
        char line[1024];

        for (int i = 0; symbols && i < KALLSYMS_LINES && fgets(line, sizeof(line), symbols); i++)
                if (strtoull(line, NULL, 16) != 0)
                        return true;
        return false;
}

static int try_tracefs(int root_fd)
{
        char path[PATH_MAX];

        int r = mounts_find_tracefs(root_fd, path);
        if (r < 0)
                return r;

        _cleanup_(closedirp) DIR *events = folder_open(root_fd, PATH_FORMAT("%s/events", path));
        return events ? 0 : -errno;
}

static void probe_machine(struct symptoms *symptoms)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_CLOEXEC);
        struct rlimit memlock = { 0 };
        char text[PATH_MAX];

        getrlimit(RLIMIT_MEMLOCK, &memlock);
        *symptoms = (struct symptoms){
                .paranoid = read_sysctl("perf_event_paranoid"),
                .kptr_restrict = read_sysctl("kptr_restrict"),
                .max_sample_rate_hz = read_sysctl("perf_event_max_sample_rate"),
                .mlock_kib_per_cpu = read_sysctl("perf_event_mlock_kb"),
                .capabilities = read_capabilities(),
                .memlock_bytes = memlock.rlim_cur,
                .n_cpus = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN),
                .sees_kernel_addresses = sees_kernel_addresses(),
                .open_cpu_event = try_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, -1, sched_getcpu()),
                .open_cycles = try_event(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, 0, -1),
                .read_tracefs = try_tracefs(root_fd),
                .find_cgroups = mounts_find_perf_cgroups(root_fd, text),
                .read_pressure = file_read_text(root_fd, "proc/pressure/cpu", text, sizeof(text)),
                .find_btf = access(BTF_PATH, F_OK) < 0 ? -errno : 0,
                .load_bpf = try_bpf(),
        };
}

static int probe_store(struct symptoms *symptoms)
{
        _cleanup_close_ int fd = open(symptoms->store_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        struct statvfs disk;

        if (fd < 0 || fstatvfs(fd, &disk) < 0)
                return -errno;
        symptoms->store_is_read_only = disk.f_flag & ST_RDONLY;
        symptoms->store_free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
        symptoms->store_total_bytes = (uint64_t)disk.f_blocks * disk.f_frsize;
        return 0;
}

static void note_runtimes(json_object *status, struct symptoms *symptoms)
{
        json_object *runtimes = json_object_object_get(status, "runtimes");

        symptoms->reads_runtimes = runtimes;
        for (enum runtime_kind kind = RUNTIME_NONE + 1; kind < RUNTIME_KINDS; kind++)
                symptoms->n_read_processes += json_get_u64(runtimes, runtime_names[kind].name);

        JSON_FOREACH(warning, json_object_object_get(status, "warnings"))
        if (streq(json_get_text(warning, "kind"), warning_kind_names[WARNING_LANGUAGE_FRAMES]) &&
            symptoms->n_unread_processes < DIAGNOSIS_PROCESSES_MAX) {
                struct unread_process *process = &symptoms->unread_processes[symptoms->n_unread_processes++];

                error_set(&process->message, 0, "%s", json_get_text(warning, "message"));
                error_set(&process->remedy, 0, "%s", json_get_text(warning, "remedy"));
        }
}

static void probe_service(const struct cli *cli, struct symptoms *symptoms)
{
        _cleanup_json_ json_object *reply = NULL;

        symptoms->call_service = client_call(cli, "GetStatus", NULL, &reply, &symptoms->service_error);
        note_runtimes(reply, symptoms);

        _cleanup_free_ char *path = reply ? json_get_path(reply, "store") : NULL;
        text_copy(symptoms->store_path, sizeof(symptoms->store_path), cli->store_path ?: path ?: DEFAULT_STORE_PATH);
}

void probe_symptoms(const struct cli *cli, struct symptoms *ret)
{
        probe_machine(ret);
        probe_service(cli, ret);
        ret->read_store = probe_store(ret);
}
