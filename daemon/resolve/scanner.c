#include "scanner.h"

#include "privileges.h"
#include "scan-cgroups.h"
#include "scan-kernel.h"
#include "scan-process-cgroup.h"
#include "scan-process.h"
#include "thread.h"
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/text.h>
#include <sys/stat.h>

#define SCAN_INTERVAL_NS NS_PER_S
#define SETTLE_TIMEOUT_NS (250 * NS_PER_MS)
#define SETTLE_STEP_NS (5 * NS_PER_MS)
#define STOP_TIMEOUT_NS (200 * NS_PER_MS)
/* Beyond this many single processes, a scan of everything answers. */
#define PIDS_MAX 4096U
#define INITIAL_PID_NAMESPACE_INODE 0xEFFFFFFCU

enum job {
        JOB_ALL = 1 << 0,
        JOB_KERNEL = 1 << 1,
        JOB_MODULES = 1 << 2,
        JOB_CGROUPS = 1 << 3,
};

enum wanted {
        WANTED_CGROUP = 1,
        WANTED_PROCESS, /* includes the cgroup */
};

struct scanner {
        atomic_uint references;
        atomic_bool stopping;
        pthread_t thread;

        pthread_mutex_t client_lock; /* held during each call of the client */
        struct scanner_client client;

        pthread_mutex_t lock;
        pthread_cond_t wake;
        unsigned jobs;
        struct u64map pids; /* each with what is wanted of it */

        /* The thread's own. */
        struct resolver *resolver;
        char root[PATH_MAX];
        int root_fd, proc_fd;
        uint64_t next_scan_ns, modules_fingerprint;
        bool kernel_known, warned_of_maps, warned_of_kernel;
        struct rate_limit warnings;
};

static void scanner_unref(struct scanner *scanner)
{
        if (atomic_fetch_sub(&scanner->references, 1) > 1)
                return;

        resolver_unref(scanner->resolver);
        closep(&scanner->root_fd);
        closep(&scanner->proc_fd);
        u64map_done(&scanner->pids);
        free(scanner);
}

DEFINE_CLEANUP(struct scanner *, scanner_unref)

static void deliver(struct scanner *scanner, struct snapshot *snapshot)
{
        LOCK_SCOPE(&scanner->client_lock);
        if (scanner->stopping) {
                snapshot_free(snapshot);
                return;
        }
        snapshot->end_ns = clock_now_ns();
        scanner->client.deliver(scanner->client.context, snapshot);
}

static void warn_of_failure(struct scanner *scanner, int r, const char *what)
{
        if (r < 0 && rate_limit_allows(&scanner->warnings, clock_now_ns(), NS_PER_MINUTE))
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
        uint32_t tid;

        struct snapshot *snapshot = snapshot_new(SNAPSHOT_PROCESS, clock_now_ns());
        if (!snapshot)
                return;
        snapshot->pid = pid;

        int r = scan_process(scan, snapshot, &tid);
        if (r != -EACCES && r != -EPERM)
                warn_of_failure(scanner, r, "a process in /proc");
        else if (!scanner->warned_of_maps) {
                scanner->warned_of_maps = true;
                /* A missing capability was told of at the start. */
                if (privileges_have(CAP_SYS_PTRACE))
                        log_warning(r, "Cannot read /proc/%u/maps: %m. Such processes get no symbols.", pid);
        }

        ARRAY_FOREACH(mapping, &snapshot->mappings)
                resolver_submit(scanner->resolver, pid, tid, mapping, false);
        deliver(scanner, snapshot);
        if (scanner->client.wants_process_cgroups)
                read_process_cgroup(scanner, pid);
}

static struct u64map take_pids(struct scanner *scanner)
{
        LOCK_SCOPE(&scanner->lock);
        return TAKE_STRUCT(scanner->pids);
}

/* Called between the steps of all longer work. False if that work should end. */
static bool serve_single_processes(void *context)
{
        struct scanner *scanner = context;
        _cleanup_(u64map_done) struct u64map pids = take_pids(scanner);

        U64MAP_FOREACH(slot, &pids) {
                _cleanup_(process_scan_done) struct process_scan scan = { .proc_fd = scanner->proc_fd };
                if (scanner->stopping)
                        break;
                if (slot->value == WANTED_PROCESS)
                        read_process(scanner, &scan, (uint32_t)slot->key);
                else
                        read_process_cgroup(scanner, (uint32_t)slot->key);
        }
        return !scanner->stopping;
}

static void identify_kernel_code(struct scanner *scanner, struct binary *binary)
{
        struct build_id id = resolver_identify_kernel_code(scanner->resolver, scanner->root, binary);

        binary_settle(binary, &id);
}

static void read_kernel(struct scanner *scanner, bool quick)
{
        struct kernel_scan scan = { scanner->root_fd, quick, serve_single_processes, scanner };

        struct snapshot *snapshot = snapshot_new(SNAPSHOT_KERNEL, clock_now_ns());
        if (!snapshot)
                return;
        scanner->modules_fingerprint = scan_modules_fingerprint(scanner->root_fd);
        scanner->kernel_known = true;

        int r = scan_kernel(&scan, snapshot);
        if (r == -EPERM && !scanner->warned_of_kernel) {
                scanner->warned_of_kernel = true;
                if (privileges_have(CAP_SYSLOG))
                        log_warning(0, "/proc/kallsyms hides its addresses, so kernel code gets no symbols, and "
                                       "interrupts on "
                                       "idle CPUs are left out. That takes kernel.kptr_restrict below 2.");
        } else if (r != -EPERM && r != -ECANCELED)
                warn_of_failure(scanner, r, "/proc/kallsyms or /proc/modules");

        ARRAY_FOREACH(mapping, &snapshot->mappings)
                identify_kernel_code(scanner, mapping->binary);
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
        for (size_t i = 0; i < pids.count && serve_single_processes(scanner); i++)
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

        uint64_t deadline_ns = clock_now_ns() + SETTLE_TIMEOUT_NS;
        read_kernel(scanner, false);
        while (serve_single_processes(scanner) && clock_now_ns() < deadline_ns)
                if (resolver_wait_idle(scanner->resolver, clock_now_ns() + SETTLE_STEP_NS))
                        break;

        LOCK_SCOPE(&scanner->client_lock);
        if (!scanner->stopping)
                scanner->client.scanned(scanner->client.context);
}

/* Returns none if only single processes are wanted, or the thread should end. */
static unsigned wait_for_jobs(struct scanner *scanner)
{
        LOCK_SCOPE(&scanner->lock);
        for (;;) {
                unsigned due = clock_now_ns() >= scanner->next_scan_ns ? scanner->jobs
                                                                       : scanner->jobs & ~(unsigned)JOB_ALL;
                if (due || scanner->pids.count > 0 || scanner->stopping) {
                        scanner->jobs &= ~due;
                        return due;
                }
                condition_wait_until(&scanner->wake, &scanner->lock,
                                     scanner->jobs ? scanner->next_scan_ns : TIME_NEVER);
        }
}

static void run_jobs(struct scanner *scanner, unsigned jobs)
{
        /* Samples go to the old modules until a snapshot comes, so that one does not wait for all of kallsyms. */
        if ((jobs & JOB_MODULES) && scan_modules_fingerprint(scanner->root_fd) != scanner->modules_fingerprint) {
                read_kernel(scanner, true);
                jobs |= JOB_KERNEL;
        }
        if (jobs & JOB_ALL) {
                read_everything(scanner);
                return;
        }
        if (jobs & JOB_CGROUPS)
                read_cgroups(scanner);
        if (jobs & JOB_KERNEL)
                read_kernel(scanner, false);
}

static void *scanner_run(void *argument)
{
        _cleanup_(scanner_unrefp) struct scanner *scanner = argument;

        for (;;) {
                unsigned jobs = wait_for_jobs(scanner);
                if (!serve_single_processes(scanner))
                        return NULL;
                run_jobs(scanner, jobs);
        }
}

int scanner_start_at(const char *root, struct resolver *resolver, struct scanner_client client,
                     struct scanner **ret, struct error *error)
{
        _cleanup_(scanner_unrefp) struct scanner *scanner = malloc(sizeof(*scanner));
        if (!scanner)
                return error_no_memory(error);

        *scanner = (struct scanner){
                .references = 1, .client = client, .resolver = resolver_ref(resolver), .proc_fd = -1
        };
        pthread_mutex_init(&scanner->client_lock, NULL);
        pthread_mutex_init(&scanner->lock, NULL);
        pthread_cond_init(&scanner->wake, NULL);
        text_copy(scanner->root, sizeof(scanner->root), root);

        scanner->root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (scanner->root_fd >= 0)
                scanner->proc_fd = openat(scanner->root_fd, "proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (scanner->proc_fd < 0)
                return error_set(error, -errno, "cannot open /proc: %m");

        scanner->references = 2;
        int r = thread_start(&scanner->thread, "scanner", scanner_run, scanner);
        if (r < 0) {
                scanner->references = 1;
                return error_set(error, r, "cannot start a thread to read /proc: %m");
        }

        *ret = TAKE_PTR(scanner);
        return 0;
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

int scanner_start(struct resolver *resolver, struct scanner_client client, struct scanner **ret,
                  struct error *error)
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
        return scanner_start_at("/", resolver, client, ret, error);
}

void scanner_stop(struct scanner *scanner)
{
        if (!scanner)
                return;

        pthread_mutex_lock(&scanner->client_lock);
        scanner->stopping = true;
        pthread_mutex_unlock(&scanner->client_lock);

        pthread_mutex_lock(&scanner->lock);
        pthread_cond_signal(&scanner->wake);
        pthread_mutex_unlock(&scanner->lock);

        thread_join_until(scanner->thread, clock_now_ns() + STOP_TIMEOUT_NS);
        scanner_unref(scanner);
}

static void request_job(struct scanner *scanner, enum job job)
{
        LOCK_SCOPE(&scanner->lock);
        if (!(scanner->jobs & job))
                pthread_cond_signal(&scanner->wake);
        scanner->jobs |= job;
}

void scanner_request_all(struct scanner *scanner)
{
        request_job(scanner, JOB_ALL);
}

void scanner_request_process(struct scanner *scanner, uint32_t pid)
{
        LOCK_SCOPE(&scanner->lock);
        if (scanner->pids.count >= PIDS_MAX || u64map_put(&scanner->pids, pid, WANTED_PROCESS) < 0)
                scanner->jobs |= JOB_ALL;
        pthread_cond_signal(&scanner->wake);
}

void scanner_request_process_cgroup(struct scanner *scanner, uint32_t pid)
{
        LOCK_SCOPE(&scanner->lock);
        /* Half of the room stays free for whole processes, which cost a scan of everything if they find none. */
        if (scanner->pids.count < PIDS_MAX / 2 && !u64map_get(&scanner->pids, pid) &&
            u64map_put(&scanner->pids, pid, WANTED_CGROUP) >= 0)
                pthread_cond_signal(&scanner->wake);
}

void scanner_request_kernel(struct scanner *scanner)
{
        request_job(scanner, JOB_KERNEL);
}

void scanner_request_modules(struct scanner *scanner)
{
        request_job(scanner, JOB_MODULES);
}

void scanner_request_cgroups(struct scanner *scanner)
{
        request_job(scanner, JOB_CGROUPS);
}
