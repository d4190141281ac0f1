#include "kernel.h"
#include "processes.h"

#include <perfrec/jit.h>
#include <perfrec/own-record.h>
#include <sys/sysmacros.h>

#define IDLE_NAME "swapper"

struct task_table {
        struct task_table_client client; /* all zeroes if there is none */
        struct processes processes;
        struct kernel kernel;
        struct cgroups cgroups;
        uint64_t wait_from_ns;                      /* no wait for a snapshot is counted from earlier */
        uint64_t view_serial, outdated_view_serial; /* the last one given, and the last before a change */
};

static void outdate_views(struct task_table *table)
{
        table->outdated_view_serial = table->view_serial;
}

struct task_table *task_table_new(const struct task_table_client *client, uint64_t trusted_from_ns)
{
        struct task_table *table = calloc(1, sizeof(*table));
        if (!table)
                return NULL;

        if (client)
                table->client = *client;
        table->kernel.client = table->cgroups.client = &table->client;
        processes_init(&table->processes, &table->client);
        table->processes.trusted_from_ns = table->processes.known_from_ns = trusted_from_ns;
        kernel_lose(&table->kernel, trusted_from_ns);
        return table;
}

void task_table_free(struct task_table *table)
{
        if (!table)
                return;

        processes_clear(&table->processes);
        kernel_done(&table->kernel);
        cgroups_done(&table->cgroups);
        free(table);
}

/* An MMAP record is the start of an MMAP2 record, with the path in another place. */
static const struct record_mmap2 *as_mmap2(const struct record_mmap *record)
{
        return record->header.type == PERF_RECORD_MMAP2 ? (const struct record_mmap2 *)record : NULL;
}

struct binary *binary_from_record(const struct record_mmap *record, uint64_t time_ns)
{
        const struct record_mmap2 *full = as_mmap2(record);
        const char *path = full ? full->path : record->path;
        struct build_id id = { 0 };
        struct binary *binary;

        if (record->pid != KERNEL_PID)
                binary = binary_from_user_path(path, time_ns);
        else if (startswith(path, KERNEL_NAME))
                binary = binary_new(BINARY_KERNEL, KERNEL_NAME, time_ns);
        else
                binary = binary_new(BINARY_MODULE, path, time_ns);
        if (!binary)
                return NULL;

        binary->starts_at_stext = binary->kind == BINARY_KERNEL && streq(path, KERNEL_NAME "_stext");
        if (full && (record->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID)) {
                id = build_id_make(full->id, MIN(full->id_size, sizeof(full->id)));
        } else if (full) {
                binary->device = makedev(full->major, full->minor);
                binary->inode = full->inode;
                if (binary->kind == BINARY_ANONYMOUS && full->generation == JIT_MARK)
                        id = jit_id_from_key(full->inode);
        }
        binary_settle(binary, &id);
        return binary;
}

static bool maps_into_guest(const struct record_mmap *record)
{
        unsigned mode = record->header.misc & PERF_RECORD_MISC_CPUMODE_MASK;

        return mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
}

static uint32_t protection_of(const struct record_mmap *record)
{
        const struct record_mmap2 *full = as_mmap2(record);

        if (record->header.misc & PERF_RECORD_MISC_MMAP_DATA)
                return full && full->prot != 0 ? full->prot : PROT_READ;
        return full ? full->prot : PROT_READ | PROT_EXEC;
}

static int apply_mmap(struct task_table *table, const struct record_mmap *record, uint64_t time_ns,
                      struct binary *given)
{
        if (record->pid == 0 || maps_into_guest(record))
                return 0;

        _cleanup_(binary_unrefp) struct binary *made = NULL;
        if (!given && !(made = binary_from_record(record, time_ns)))
                return -ENOMEM;

        const struct record_mmap2 *full = as_mmap2(record);
        struct mapping mapping = {
                .start = record->start,
                .end = saturating_add(record->start, record->length),
                .file_offset = record->file_offset,
                .prot = protection_of(record),
                .flags = full ? full->flags : MAP_PRIVATE,
                .binary = given ? given : made,
        };
        /* Version 0.1.0 had one epoch for all of a JIT's life. */
        if (mapping.binary->kind == BINARY_ANONYMOUS && build_id_is_jit(&mapping.binary->id) &&
            !(record->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID))
                mapping.file_offset = mapping.start;
        if (record->pid == KERNEL_PID)
                return mapping_is_data(&mapping) ? 0 : kernel_map(&table->kernel, &mapping);
        return processes_map(&table->processes, record->pid, record->tid, &mapping, time_ns);
}

static int apply_task(struct task_table *table, const struct record_task *record, uint64_t time_ns)
{
        if (record->header.size < sizeof(*record))
                return -EBADMSG;
        if (!id_is_task(record->pid) || !id_is_task(record->tid))
                return 0;
        if (record->header.type == PERF_RECORD_FORK)
                return processes_fork(&table->processes, record, time_ns);
        return processes_exit(&table->processes, record, time_ns);
}

static int apply_comm(struct task_table *table, const struct record_comm *record, uint64_t time_ns)
{
        if (!id_is_task(record->pid) || !id_is_task(record->tid))
                return 0;
        return processes_comm(&table->processes, record, time_ns);
}

static int apply_cgroup(struct task_table *table, const struct record_cgroup *record, uint64_t time_ns)
{
        return cgroups_name(&table->cgroups, record->id, record->path, time_ns);
}

static int apply_own(struct task_table *table, const struct perf_event_header *record, uint64_t time_ns)
{
        const struct own_record *own = own_record_cast(record, OWN_CGROUP_PATH);
        if (!own)
                return 0;

        const struct own_cgroup_path *named = (const void *)own->payload;
        return cgroups_name(&table->cgroups, named->cgroup_id, named->path, time_ns);
}

static int apply(struct task_table *table, const struct perf_event_header *record, uint64_t time_ns,
                 struct binary *binary)
{
        const void *body = record;

        switch (record->type) {
        case PERF_RECORD_MMAP:
        case PERF_RECORD_MMAP2:
                return apply_mmap(table, body, time_ns, binary);
        case PERF_RECORD_FORK:
        case PERF_RECORD_EXIT:
                return apply_task(table, body, time_ns);
        case PERF_RECORD_COMM:
                return apply_comm(table, body, time_ns);
        case PERF_RECORD_KSYMBOL:
                /* What a record from inside a loss says, a lost one may have undone. */
                return time_ns >= table->processes.trusted_from_ns
                               ? kernel_apply_ksymbol(&table->kernel, body, time_ns)
                               : 0;
        case PERF_RECORD_CGROUP:
                return apply_cgroup(table, body, time_ns);
        default:
                return apply_own(table, record, time_ns);
        }
}

int task_table_apply(struct task_table *table, const struct perf_event_header *record, uint64_t time_ns,
                     struct binary *binary)
{
        int r = apply(table, record, time_ns, binary);

        outdate_views(table);
        /* A record that found no memory is as good as lost. */
        if (r == -ENOMEM)
                task_table_lose(table, time_ns);
        return r;
}

static int apply_process_cgroup(struct processes *all, const struct snapshot *snapshot)
{
        struct process *process = processes_find(all, snapshot->pid);

        if (!process)
                return 0;
        if (snapshot->begin_ns >= MAX(all->known_from_ns, process->start_ns))
                return process_cgroup_apply_snapshot(&process->cgroup, snapshot);

        /* It may show an earlier owner of the pid, or the process before it was moved for its exec. */
        client_ask(all->client, SNAPSHOT_PROCESS_CGROUP, snapshot->pid);
        return 0;
}

int task_table_apply_snapshot(struct task_table *table, const struct snapshot *snapshot)
{
        outdate_views(table);
        if (snapshot->kind == SNAPSHOT_KERNEL)
                return kernel_apply_snapshot(&table->kernel, snapshot);
        if (snapshot->kind == SNAPSHOT_PROCESS_CGROUP)
                return apply_process_cgroup(&table->processes, snapshot);
        if (snapshot->kind == SNAPSHOT_CGROUPS)
                return cgroups_apply_snapshot(&table->cgroups, snapshot);
        return id_is_task(snapshot->pid) ? processes_apply_snapshot(&table->processes, snapshot) : 0;
}

void task_table_lose(struct task_table *table, uint64_t until_ns)
{
        outdate_views(table);
        processes_lose(&table->processes, saturating_add(until_ns, 1));
        kernel_lose(&table->kernel, table->processes.trusted_from_ns);
}

void task_table_ask_for_doubted(struct task_table *table)
{
        processes_ask_for_doubted(&table->processes);
}

void task_table_ask_for_cgroups(struct task_table *table)
{
        table->processes.asks_for_cgroups = true;
}

void task_table_set_now(struct task_table *table, uint64_t now_ns)
{
        table->wait_from_ns = saturating_sub(now_ns, SNAPSHOT_WAIT_NS - SNAPSHOT_WAIT_MIN_NS);
}

void task_table_expire(struct task_table *table, uint64_t time_ns)
{
        outdate_views(table);
        processes_expire(&table->processes, time_ns);
        cgroups_expire(&table->cgroups, time_ns);
}

static inline void view_of_process(const struct process *process, struct view *ret)
{
        ret->pid = process->pid;
        ret->parent_pid = process->parent_pid;
        ret->image_serial = process->serial;
        ret->image_start_ns = process->start_ns;
        memcpy(ret->leader_name, process->name, COMM_BYTES);
        ret->user = process->space.now;
}

static inline void view_of_thread(const struct thread *thread, struct view *ret)
{
        view_of_process(thread->process, ret);
        ret->tid = thread->tid;
        ret->thread_serial = thread->serial;
        memcpy(ret->name, thread->name, COMM_BYTES);
        ret->cgroup = NULL;
        ret->serial = 0;
}

/* For a task that the table does not hold. Counted serials never reach the top bit. */
static uint64_t stranger_serial(uint32_t id)
{
        return UINT64_C(1) << 63 | id;
}

static void view_of_stranger(const struct task_table *table, uint32_t pid, uint32_t tid, struct view *ret)
{
        const struct process *process = processes_find(&table->processes, pid);

        *ret = (struct view){
                .pid = pid,
                .tid = tid,
                .image_serial = stranger_serial(pid),
                .thread_serial = stranger_serial(tid),
        };
        if (process && !process_is_doubted(&table->processes, process))
                view_of_process(process, ret);
        if (pid == 0) {
                memcpy(ret->name, IDLE_NAME, sizeof(IDLE_NAME));
                memcpy(ret->leader_name, IDLE_NAME, sizeof(IDLE_NAME));
        }
}

static struct thread *meet_thread(struct task_table *table, uint32_t pid, uint32_t tid, uint64_t time_ns)
{
        struct thread *thread;

        if (!id_is_task(pid) || !id_is_task(tid))
                return NULL;
        outdate_views(table);
        if (processes_ensure(&table->processes, pid, tid, time_ns, &thread) < 0)
                return NULL;

        processes_ask(&table->processes, thread->process, time_ns);
        return thread;
}

/* It gets nothing that a snapshot does not confirm. None can show an image that has ended. */
static void view_in_doubt(struct task_table *table, const struct thread *thread, uint64_t time_ns, struct view *ret)
{
        struct process *process = thread->process;

        *ret = (struct view){ .pid = process->pid,
                              .tid = thread->tid,
                              .image_serial = process->serial,
                              .thread_serial = thread->serial,
                              .image_start_ns = process->start_ns };
        if (processes_find(&table->processes, process->pid) == process)
                ret->user.backfill = doubt_view(&table->processes, process, time_ns);
        if (ret->user.backfill)
                backfill_miss(ret->user.backfill, MAX(time_ns, table->wait_from_ns));
}

/* The thread may be NULL. */
static struct cgroup *find_cgroup(struct task_table *table, struct thread *thread, uint64_t id, uint64_t time_ns)
{
        struct cgroup_entry *entry = thread ? thread->cgroup : NULL;

        if (!entry || entry->cgroup.id != id || entry->dropped) {
                entry = cgroups_ensure(&table->cgroups, id, MAX(time_ns, table->wait_from_ns));
                if (!entry)
                        return NULL;
                if (thread) {
                        if (thread->cgroup)
                                cgroup_unref(&thread->cgroup->cgroup);
                        cgroup_ref(&entry->cgroup);
                        thread->cgroup = entry;
                }
        }
        entry->seen_ns = time_ns;
        return &entry->cgroup;
}

void task_table_view(struct task_table *table, uint32_t pid, uint32_t tid, uint64_t cgroup_id, uint64_t time_ns,
                     struct view *ret)
{
        struct thread *thread = processes_find_thread(&table->processes, tid);
        uint64_t wait_from_ns = MAX(time_ns, table->wait_from_ns);

        if (!thread || thread->process->pid != pid)
                thread = meet_thread(table, pid, tid, time_ns);

        if (!thread) {
                view_of_stranger(table, pid, tid, ret);
        } else if (process_is_doubted(&table->processes, thread->process)) {
                view_in_doubt(table, thread, time_ns, ret);
        } else {
                struct backfill *backfill = thread->process->space.now.backfill;

                if (backfill && !backfill->closed) {
                        backfill_miss(backfill, wait_from_ns);
                        processes_ask(&table->processes, thread->process, time_ns);
                }
                view_of_thread(thread, ret);
        }

        ret->kernel = kernel_view(&table->kernel, time_ns < table->processes.trusted_from_ns, wait_from_ns);
        if (cgroup_id != 0) {
                ret->cgroup = find_cgroup(table, thread, cgroup_id, time_ns);
        } else if (thread && table->processes.asks_for_cgroups) {
                struct process *process = thread->process;

                /* No answer would reach an image that an exec has ended. */
                if (processes_find(&table->processes, pid) == process)
                        process_cgroup_refresh(&process->cgroup, &table->client, pid, time_ns, wait_from_ns);
                ret->cgroup = process->cgroup.cgroup;
        }
}

/* A view that waits for /proc, or has its cgroup from there, depends on the time too. */
__attribute__((noinline)) static void take_view(struct task_table *table, uint32_t pid, uint32_t tid,
                                                uint64_t cgroup_id, uint64_t time_ns, struct view *ret)
{
        task_table_view(table, pid, tid, cgroup_id, time_ns, ret);
        if (ret->name[0] && ret->leader_name[0] && !ret->user.backfill && !table->kernel.space.now.backfill &&
            (cgroup_id != 0 ? ret->cgroup && ret->cgroup->path : !table->processes.asks_for_cgroups))
                ret->serial = ++table->view_serial;
}

void task_table_renew_view(struct task_table *table, uint32_t pid, uint32_t tid, uint64_t cgroup_id,
                           uint64_t time_ns, struct view *view)
{
        if (view->serial <= table->outdated_view_serial || view->tid != tid || view->pid != pid ||
            (view->cgroup ? view->cgroup->id : 0) != cgroup_id)
                take_view(table, pid, tid, cgroup_id, time_ns, view);
}

void task_table_visit_process(struct task_table *table, uint32_t pid,
                              void (*visit)(void *context, const struct view *view), void *context)
{
        const struct process *process = processes_find(&table->processes, pid);
        const struct thread *leader = processes_find_thread(&table->processes, pid), *thread;
        struct view view = { .kernel = table->kernel.space.now };

        if (!process || process_is_doubted(&table->processes, process))
                return;

        if (leader && leader->process == process && !leader->exited) {
                view_of_thread(leader, &view);
                visit(context, &view);
        }
        LIST_FOREACH(thread, &process->threads, siblings)
                if (thread != leader && !thread->exited) {
                        view_of_thread(thread, &view);
                        visit(context, &view);
                }
}

void task_table_visit(struct task_table *table, void (*visit)(void *context, const struct view *view),
                      void *context)
{
        U64MAP_FOREACH(slot, &table->processes.by_pid)
                task_table_visit_process(table, (uint32_t)slot->key, visit, context);
}
