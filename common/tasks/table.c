#include "table.h"

#define IDLE_NAME "swapper"

struct task_table *task_table_new(const struct task_table_client *client, uint64_t trusted_from_ns)
{
        struct task_table *table = calloc(1, sizeof(*table));
        if (!table)
                return NULL;

        if (client)
                table->client = *client;
        table->kernel.client = table->cgroups.client = &table->client;
        processes_init(&table->processes, &table->client);
        task_table_lose(table, trusted_from_ns);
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
        table->n_losses++;
        table->trusted_from_ns = MAX(table->trusted_from_ns, until_ns);
        processes_clear(&table->processes);
        table->processes.known_from_ns = table->trusted_from_ns;
        kernel_lose(&table->kernel, table->trusted_from_ns);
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
}

/* For a task that the table does not hold. Counted serials never reach the top bit. */
static uint64_t stranger_serial(const struct task_table *table, uint32_t id)
{
        return UINT64_C(1) << 63 | (uint64_t)table->n_losses << 32 | id;
}

static void view_of_stranger(const struct task_table *table, uint32_t pid, uint32_t tid, struct view *ret)
{
        const struct process *process = processes_find(&table->processes, pid);

        *ret = (struct view){
                .pid = pid,
                .tid = tid,
                .image_serial = stranger_serial(table, pid),
                .thread_serial = stranger_serial(table, tid),
        };
        if (process)
                view_of_process(process, ret);
        if (pid == 0) {
                memcpy(ret->name, IDLE_NAME, sizeof(IDLE_NAME));
                memcpy(ret->leader_name, IDLE_NAME, sizeof(IDLE_NAME));
        }
}

/* Inside a loss there is no thread: a later snapshot could not tell what it was then. */
static struct thread *meet_thread(struct task_table *table, uint32_t pid, uint32_t tid, uint64_t time_ns)
{
        struct thread *thread;

        if (!id_is_task(pid) || !id_is_task(tid) || time_ns < table->trusted_from_ns ||
            processes_ensure(&table->processes, pid, tid, time_ns, &thread) < 0)
                return NULL;

        processes_ask(&table->processes, thread->process, time_ns);
        return thread;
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

        if (thread) {
                struct backfill *backfill = thread->process->space.now.backfill;

                if (backfill && !backfill->closed) {
                        backfill_miss(backfill, wait_from_ns);
                        processes_ask(&table->processes, thread->process, time_ns);
                }
                view_of_thread(thread, ret);
        } else {
                view_of_stranger(table, pid, tid, ret);
        }

        ret->kernel = kernel_view(&table->kernel, time_ns < table->trusted_from_ns, wait_from_ns);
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

bool task_table_is_settled(const struct task_table *table, const struct view *view, uint64_t time_ns)
{
        return time_ns >= table->trusted_from_ns && (!view->user.backfill || view->user.backfill->closed);
}

void task_table_visit_process(struct task_table *table, uint32_t pid,
                              void (*visit)(void *context, const struct view *view), void *context)
{
        const struct process *process = processes_find(&table->processes, pid);
        const struct thread *leader = processes_find_thread(&table->processes, pid), *thread;
        struct view view = { .kernel = table->kernel.space.now };

        if (!process)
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
