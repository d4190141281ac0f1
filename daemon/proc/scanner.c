#include "proc/scanner.h"
#include "proc/capabilities.h"
#include "proc/scan-cgroups.h"
#include "proc/scan-kernel.h"
#include "proc/scan-process-cgroup.h"
#include "proc/scan-process.h"
#include "work/thread.h"
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <sys/stat.h>

#define SCAN_INTERVAL_NS NS_PER_S
/* Reading a process waits for its mmap lock, which a file system can keep. */
#define TIMEOUT_NS NS_PER_S
/* Beyond this many single processes, a scan of everything answers. */
#define PROCESS_JOBS_MAX 4096U
#define INITIAL_PID_NAMESPACE_INODE 0xEFFFFFFCU

enum scan {
        SCAN_ALL = 1 << 0,
        SCAN_KERNEL = 1 << 1,
        SCAN_MODULES = 1 << 2,
        SCAN_CGROUPS = 1 << 3,
};

struct scanner {
        struct pool *pool;
        struct scanner_client client;
        struct code_identifier identifier;
        int root_fd, proc_fd;

        atomic_bool stopping, warned_of_maps;
        atomic_uint wanted, n_process_jobs;
        _Atomic(uint64_t) next_warning_ns;

        /* One job does all that is not about a single process, so that those snapshots come in order. */
        struct job job;
        uint64_t next_scan_ns, modules_fingerprint;
        bool kernel_known, warned_of_kernel;
};

struct process_job {
        struct job job;
        struct scanner *scanner;
        uint32_t pid;
        bool only_cgroup;
};

static void deliver(struct scanner *scanner, struct snapshot *snapshot)
{
        snapshot->end_ns = clock_now_ns();
        scanner->client.deliver(scanner->client.context, snapshot);
}

static void warn_of_failure(struct scanner *scanner, int r, const char *what)
{
        if (r < 0 && shared_limit_allows(&scanner->next_warning_ns, NS_PER_MINUTE))
                log_warning(r, "Cannot read %s: %m", what);
}

static void read_process_cgroup(struct scanner *scanner, uint32_t pid)
{
        struct snapshot *snapshot = snapshot_new(SNAPSHOT_PROCESS_CGROUP, clock_now_ns());
        if (!snapshot)
                return;
        snapshot->pid = pid;

        warn_of_failure(scanner, scan_process_cgroup(scanner->proc_fd, snapshot), "the cgroup of a process");
        deliver(scanner, snapshot);
}

static void read_process(struct scanner *scanner, struct process_scan *scan, uint32_t pid)
{

        struct snapshot *snapshot = snapshot_new(SNAPSHOT_PROCESS, clock_now_ns());
        if (!snapshot)
                return;
        snapshot->pid = pid;

        int r = scan_process(scan, snapshot);
        if (r != -EACCES && r != -EPERM)
                warn_of_failure(scanner, r, "a process in /proc");
        /* A missing capability was told of at the start. */
        else if (!atomic_exchange(&scanner->warned_of_maps, true) && capability_is_held(CAP_SYS_PTRACE))
                log_warning(r, "Cannot read /proc/%u/maps: %m. Such processes get no symbols.", pid);

        deliver(scanner, snapshot);
        if (scanner->client.wants_process_cgroups)
                read_process_cgroup(scanner, pid);
}

static void run_process_job(struct job *job)
{
        _cleanup_free_ struct process_job *request = JOB_OWNER(job, struct process_job, job);
        struct scanner *scanner = request->scanner;
        _cleanup_(process_scan_done) struct process_scan scan = { .proc_fd = scanner->proc_fd };

        scanner->n_process_jobs--;
        if (scanner->stopping)
                return;
        if (request->only_cgroup)
                read_process_cgroup(scanner, request->pid);
        else
                read_process(scanner, &scan, request->pid);
}

static void read_kernel(struct scanner *scanner, bool quick)
{
        struct kernel_scan scan = { .root_fd = scanner->root_fd, .quick = quick };

        struct snapshot *snapshot = snapshot_new(SNAPSHOT_KERNEL, clock_now_ns());
        if (!snapshot)
                return;
        scanner->modules_fingerprint = scan_modules_fingerprint(scanner->root_fd);
        scanner->kernel_known = true;

        int r = scan_kernel(&scan, snapshot);
        if (r == -EPERM && !scanner->warned_of_kernel) {
                scanner->warned_of_kernel = true;
                if (capability_is_held(CAP_SYSLOG))
                        log_warning(0, "/proc/kallsyms hides its addresses, so kernel code gets no symbols, and "
                                       "interrupts on "
                                       "idle CPUs are left out. That takes kernel.kptr_restrict below 2.");
        } else if (r != -EPERM)
                warn_of_failure(scanner, r, "/proc/kallsyms or /proc/modules");

        ARRAY_FOREACH(mapping, &snapshot->mappings) {
                struct build_id id = scanner->identifier.identify(scanner->identifier.context, mapping->binary);

                binary_settle(mapping->binary, &id);
        }
        deliver(scanner, snapshot);
}

static void read_cgroups(struct scanner *scanner)
{
        struct snapshot *snapshot = snapshot_new(SNAPSHOT_CGROUPS, clock_now_ns());
        if (!snapshot)
                return;

        warn_of_failure(scanner, scan_cgroups(scanner->root_fd, snapshot), "the cgroup tree");
        deliver(scanner, snapshot);
}

/* The list is made first: a process that starts later may run a new file with an inode number already seen. */
static void read_processes(struct scanner *scanner)
{
        _cleanup_(process_scan_done) struct process_scan scan = { .proc_fd = scanner->proc_fd };
        struct pid_list pids = { 0 };

        warn_of_failure(scanner, scan_pids(scanner->proc_fd, ".", &pids), "/proc");
        for (size_t i = 0; i < pids.count && !scanner->stopping; i++)
                read_process(scanner, &scan, pids.items[i]);
        array_done(&pids);
}

static void read_everything(struct scanner *scanner)
{
        scanner->next_scan_ns = clock_now_ns() + SCAN_INTERVAL_NS;
        if (!scanner->kernel_known)
                read_kernel(scanner, true);
        read_cgroups(scanner);
        read_processes(scanner);
        read_kernel(scanner, false);
        scanner->client.scanned(scanner->client.context);
}

static void run_scans(struct job *job)
{
        struct scanner *scanner = JOB_OWNER(job, struct scanner, job);
        unsigned later = clock_now_ns() < scanner->next_scan_ns ? SCAN_ALL : 0;
        unsigned wanted = atomic_fetch_and(&scanner->wanted, later);

        if (scanner->stopping)
                return;
        if (wanted & later)
                pool_submit(scanner->pool, job, scanner->next_scan_ns, TIME_NEVER);

        /* Samples go to the old modules until a snapshot comes, so that one does not wait for all of kallsyms. */
        if ((wanted & SCAN_MODULES) && scan_modules_fingerprint(scanner->root_fd) != scanner->modules_fingerprint) {
                read_kernel(scanner, true);
                wanted |= SCAN_KERNEL;
        }
        if (wanted & ~later & SCAN_ALL) {
                read_everything(scanner);
                return;
        }
        if (wanted & SCAN_CGROUPS)
                read_cgroups(scanner);
        if (wanted & SCAN_KERNEL)
                read_kernel(scanner, false);
}

int scanner_new(int root_fd, struct pool *pool, struct scanner_client client, struct code_identifier identifier,
                struct scanner **ret, struct error *error)
{
        _cleanup_(scanner_freep) struct scanner *scanner = malloc(sizeof(*scanner));
        if (!scanner)
                return error_no_memory(error);

        *scanner = (struct scanner){
                .pool = pool,
                .client = client,
                .identifier = identifier,
                .root_fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0),
                .proc_fd = openat(root_fd, "proc", O_PATH | O_DIRECTORY | O_CLOEXEC),
                .job = { .run = run_scans,
                         .key = (uintptr_t)&scanner->job,
                         .priority = JOB_URGENT,
                         .timeout_ns = TIMEOUT_NS },
        };
        if (scanner->root_fd < 0 || scanner->proc_fd < 0)
                return error_set(error, -errno, "cannot open /proc: %m");
        *ret = TAKE_PTR(scanner);
        return 0;
}

void scanner_stop(struct scanner *scanner)
{
        if (scanner)
                scanner->stopping = true;
}

void scanner_free(struct scanner *scanner)
{
        if (!scanner)
                return;

        closep(&scanner->root_fd);
        closep(&scanner->proc_fd);
        free(scanner);
}

/* NSpid lists our pid in each namespace from that of /proc down to ours. A kernel without namespaces lacks it. */
static int proc_is_ours(void)
{
        _cleanup_(buffer_done) struct buffer status = { 0 };

        int r = file_read(AT_FDCWD, "/proc/self/status", (size_t)1024 * 1024, &status);
        if (r < 0)
                return r == -ENOENT ? false : r;

        const char *pids = strstr((char *)status.data, "\nNSpid:\t");
        return !pids || *strpbrk(strchr(pids, '\t') + 1, "\t\n") == '\n';
}

static bool in_nested_pid_namespace(void)
{
        struct stat status;

        return stat("/proc/self/ns/pid", &status) >= 0 && status.st_ino != INITIAL_PID_NAMESPACE_INODE;
}

int scanner_check_namespace(struct error *error)
{
        int r = proc_is_ours();
        if (r < 0)
                return error_set(error, r, "cannot read /proc/self/status: %m");
        if (r == 0)
                return error_set(error, -EXDEV,
                                 "/proc belongs to another pid namespace, so its processes are not those of the "
                                 "samples; mount a /proc for this namespace, or run in the host's");
        if (in_nested_pid_namespace())
                log_warning(0, "Running in a pid namespace: tasks outside it have pid 0, like the idle task, and "
                               "get no names or user symbols.");
        return 0;
}

static void request_scan(struct scanner *scanner, enum scan scan)
{
        if (!(atomic_fetch_or(&scanner->wanted, scan) & scan))
                pool_submit(scanner->pool, &scanner->job, 0, TIME_NEVER);
}

static bool request_process(struct scanner *scanner, uint32_t pid, bool only_cgroup)
{
        /* Half of the room stays free for whole processes, which cost a scan of everything if they find none. */
        bool has_room = scanner->n_process_jobs < (only_cgroup ? PROCESS_JOBS_MAX / 2 : PROCESS_JOBS_MAX);
        struct process_job *request = has_room ? malloc(sizeof(*request)) : NULL;
        if (!request)
                return false;

        *request = (struct process_job){ { .run = run_process_job,
                                           .key = (uintptr_t)scanner,
                                           .priority = JOB_URGENT,
                                           .timeout_ns = TIMEOUT_NS },
                                         scanner,
                                         pid,
                                         only_cgroup };
        scanner->n_process_jobs++;
        return pool_submit(scanner->pool, &request->job, 0, TIME_NEVER);
}

void scanner_request_all(struct scanner *scanner)
{
        request_scan(scanner, SCAN_ALL);
}

void scanner_request_process(struct scanner *scanner, uint32_t pid)
{
        if (!request_process(scanner, pid, false))
                request_scan(scanner, SCAN_ALL);
}

void scanner_request_process_cgroup(struct scanner *scanner, uint32_t pid)
{
        (void)request_process(scanner, pid, true);
}

void scanner_request_kernel(struct scanner *scanner)
{
        request_scan(scanner, SCAN_KERNEL);
}

void scanner_request_modules(struct scanner *scanner)
{
        request_scan(scanner, SCAN_MODULES);
}

void scanner_request_cgroups(struct scanner *scanner)
{
        request_scan(scanner, SCAN_CGROUPS);
}
