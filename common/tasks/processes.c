#include "processes.h"

/* A request can be dropped on its way. */
#define ASK_AGAIN_NS (10 * NS_PER_S)
/* A process in doubt that two scans of everything have missed is gone. */
#define SCANNED_LIFE_NS (2 * RESCAN_INTERVAL_NS + GRACE_NS)

void processes_init(struct processes *all, const struct task_table_client *client)
{
        *all = (struct processes){ .client = client };
        TAILQ_INIT(&all->exited);
}

static void process_unref(struct processes *all, struct process *process)
{
        if (--process->references > 0)
                return;

        if (processes_find(all, process->pid) == process)
                u64map_remove(&all->by_pid, process->pid);
        live_space_done(&process->space);
        doubt_done(&process->doubt);
        process_cgroup_done(&process->cgroup);
        free(process);
}

void processes_revive(struct processes *all, struct thread *thread)
{
        if (thread->exited)
                TAILQ_REMOVE(&all->exited, thread, grace);
        thread->exited = false;
}

static void thread_free(struct processes *all, struct thread *thread)
{
        processes_revive(all, thread);
        LIST_REMOVE(thread, siblings);
        process_unref(all, thread->process);
        if (thread->cgroup)
                cgroup_unref(&thread->cgroup->cgroup);
        free(thread);
}

static void thread_remove(struct processes *all, uint32_t tid)
{
        struct thread *thread = u64map_pointer(u64map_remove(&all->threads, tid));

        if (thread)
                thread_free(all, thread);
}

static void forget_oldest_exit(struct processes *all)
{
        const struct thread *thread = TAILQ_FIRST(&all->exited);

        all->known_from_ns = MAX(all->known_from_ns, thread->exit_ns);
        /* After a lost fork, records of the pid's next owner have gone to this process. */
        if (thread->process->references == 1)
                all->known_from_ns = MAX(all->known_from_ns, thread->process->doubt.mapped_ns);
        thread_remove(all, thread->tid);
}

/* Takes the place of whatever had the tid. The caller holds a reference to the process. */
static int thread_add(struct processes *all, struct process *process, uint32_t tid, uint64_t time_ns,
                      struct thread **ret)
{
        thread_remove(all, tid);
        if (all->threads.count >= THREADS_MAX) {
                if (TAILQ_EMPTY(&all->exited)) {
                        all->known_from_ns = MAX(all->known_from_ns, time_ns);
                        return -ENOSPC;
                }
                forget_oldest_exit(all);
        }

        struct thread *thread = u64map_ensure(&all->threads, tid, sizeof(*thread));
        if (!thread)
                return -ENOMEM;

        *thread = (struct thread){
                .process = process, .serial = ++all->last_serial, .tid = tid, .alive_ns = time_ns
        };
        if (tid == process->pid)
                name_copy(thread->name, process->name);
        LIST_INSERT_HEAD(&process->threads, thread, siblings);
        process->references++;
        *ret = thread;
        return 0;
}

static int thread_join(struct processes *all, struct process *process, uint32_t tid, uint64_t time_ns,
                       struct thread **ret)
{
        /* Making room may remove the process's last thread. */
        process->references++;
        int r = thread_add(all, process, tid, time_ns, ret);
        process_unref(all, process);
        return r;
}

void processes_retire(struct processes *all, struct thread *thread, uint64_t time_ns)
{
        if (thread->exited)
                return;

        thread->exited = true;
        thread->exit_ns = time_ns;
        TAILQ_INSERT_TAIL(&all->exited, thread, grace);
}

/* The old image stays with its threads for their grace, and no snapshot can show it any more. */
static void end_image(struct processes *all, uint32_t pid, uint64_t time_ns)
{
        struct process *process = u64map_pointer(u64map_remove(&all->by_pid, pid));
        struct thread *thread;

        if (!process)
                return;

        backfill_close(process->space.now.backfill);
        doubt_done(&process->doubt);
        LIST_FOREACH(thread, &process->threads, siblings)
                processes_retire(all, thread, time_ns);
}

/* Makes an image without mappings, with one thread. */
static int start_image(struct processes *all, uint32_t pid, uint32_t tid, uint64_t time_ns, struct thread **ret)
{
        end_image(all, pid, time_ns);

        struct process *process = u64map_ensure(&all->by_pid, pid, sizeof(*process));
        if (!process) {
                thread_remove(all, tid);
                return -ENOMEM;
        }

        *process = (struct process){ .pid = pid,
                                     .serial = ++all->last_serial,
                                     .start_ns = time_ns,
                                     .complete_ns = time_ns,
                                     .seen_ns = time_ns };
        return thread_join(all, process, tid, time_ns, ret);
}

static int make_incomplete(struct processes *all, struct thread *only_thread)
{
        int r = live_space_open(&only_thread->process->space);

        if (r < 0)
                thread_remove(all, only_thread->tid);
        return r;
}

int processes_ensure(struct processes *all, uint32_t pid, uint32_t tid, uint64_t time_ns, struct thread **ret)
{
        struct process *process = processes_find(all, pid);
        struct thread *thread = processes_find_thread(all, tid);

        if (thread && thread->process == process) {
                *ret = thread;
                return 0;
        }
        if (process)
                return thread_join(all, process, tid, time_ns, ret);

        int r = start_image(all, pid, tid, time_ns, ret);
        if (r < 0)
                return r;

        (*ret)->process->start_ns = 0;
        return make_incomplete(all, *ret);
}

void processes_ask(struct processes *all, struct process *process, uint64_t time_ns)
{
        if (process_is_doubted(all, process)) {
                (void)u64map_put(&all->doubted_pids, process->pid, true);
                return;
        }
        if (time_ns < process->next_ask_ns)
                return;

        process->next_ask_ns = saturating_add(time_ns, ASK_AGAIN_NS);
        if (!client_ask(all->client, SNAPSHOT_PROCESS, process->pid))
                backfill_close(process->space.now.backfill);
}

static void thread_rename(struct thread *thread, const char *name)
{
        name_copy(thread->name, name);
        if (thread->tid == thread->process->pid)
                name_copy(thread->process->name, name);
}

static int fork_thread(struct processes *all, const struct record_task *record, uint64_t time_ns)
{
        const struct thread *creator = processes_find_thread(all, record->parent_tid);
        struct process *process = processes_find(all, record->pid);
        bool reuses_tid = processes_find_thread(all, record->tid);
        char name[COMM_BYTES] = "";
        struct thread *thread;

        if (creator && creator->process == process)
                name_copy(name, creator->name);

        int r = process ? thread_join(all, process, record->tid, time_ns, &thread)
                        : processes_ensure(all, record->pid, record->tid, time_ns, &thread);
        if (r < 0)
                return r;

        thread->reuses_tid = reuses_tid;
        thread_rename(thread, name);
        if (!name[0] && !thread->process->space.now.backfill)
                processes_ask(all, thread->process, time_ns);
        return 0;
}

/* NULL if the record names no task that could be. */
static struct thread *meet_creator(struct processes *all, const struct record_task *record, uint64_t time_ns)
{
        struct thread *creator;

        if (!id_is_task(record->parent_pid) || !id_is_task(record->parent_tid) ||
            record->parent_pid == record->pid || record->parent_tid == record->tid ||
            processes_ensure(all, record->parent_pid, record->parent_tid, time_ns, &creator) < 0)
                return NULL;
        return creator;
}

/* The child may be gone before /proc can show it, so it gets what is confirmed of its parent. */
static int inherit_once_confirmed(struct processes *all, struct thread *child, const struct thread *creator,
                                  uint64_t time_ns)
{
        struct backfill *confirmed = doubt_view(all, creator->process, time_ns);

        int r = make_incomplete(all, child);
        if (r >= 0 && confirmed)
                backfill_inherit(child->process->space.now.backfill, child->serial, confirmed, creator->serial);
        return r;
}

/* Gives a new process what its parent had, and asks for both if that is not all known. */
static int inherit(struct processes *all, struct thread *child, const struct thread *creator, uint64_t time_ns)
{
        struct backfill *missing = creator ? creator->process->space.now.backfill : NULL;

        if (creator) {
                if (all->asks_for_cgroups) {
                        struct process *parent = creator->process;

                        process_cgroup_refresh(&parent->cgroup, all->client, parent->pid, time_ns, time_ns);
                        process_cgroup_inherit(&child->process->cgroup, &parent->cgroup);
                }
                child->process->reused = creator->process->reused;
                child->n_renames = creator->n_renames;
                if (process_is_doubted(all, creator->process) && time_ns >= all->trusted_from_ns)
                        return inherit_once_confirmed(all, child, creator, time_ns);
                thread_rename(child, creator->name);
                live_space_inherit(&child->process->space, &creator->process->space);
                if (process_is_doubted(all, creator->process))
                        child->process->complete_ns = creator->process->complete_ns;
                else if (creator->name[0] && !missing)
                        return 0;
                processes_ask(all, creator->process, time_ns);
                if (process_is_doubted(all, child->process))
                        return 0;
        }

        int r = make_incomplete(all, child);
        if (r < 0)
                return r;
        if (missing)
                backfill_inherit(child->process->space.now.backfill, child->serial, missing, creator->serial);
        processes_ask(all, child->process, time_ns);
        return 0;
}

int processes_fork(struct processes *all, const struct record_task *record, uint64_t time_ns)
{
        struct thread *child;

        if (record->pid != record->tid)
                return fork_thread(all, record, time_ns);

        int r = start_image(all, record->pid, record->tid, time_ns, &child);
        if (r < 0)
                return r;

        child->process->parent_pid = id_is_task(record->parent_pid) ? record->parent_pid : 0;
        /* With this flag a file introduces a process, whose name and mappings follow. */
        if (record->header.misc & PERF_RECORD_MISC_FORK_EXEC)
                return 0;
        return inherit(all, child, meet_creator(all, record, time_ns), time_ns);
}

int processes_exit(struct processes *all, const struct record_task *record, uint64_t time_ns)
{
        struct thread *thread;

        /* Even a stranger's exit is noted, since a snapshot on its way may show it alive. */
        int r = processes_ensure(all, record->pid, record->tid, time_ns, &thread);
        if (r < 0)
                return r;

        thread->process->leader_exited |= record->tid == record->pid;
        processes_retire(all, thread, time_ns);
        return 0;
}

int processes_comm(struct processes *all, const struct record_comm *record, uint64_t time_ns)
{
        const struct process *before = processes_find(all, record->pid);
        uint32_t parent_pid = before ? before->parent_pid : 0;
        _cleanup_(process_cgroup_done) struct process_cgroup cgroup = {
                cgroup_ref(before ? before->cgroup.cgroup : NULL), 0
        };
        struct thread *thread;

        /* Whichever thread called exec, it has the leader's tid by now and is the only one left. */
        int r = record->header.misc & PERF_RECORD_MISC_COMM_EXEC
                        ? start_image(all, record->pid, record->tid, time_ns, &thread)
                        : processes_ensure(all, record->pid, record->tid, time_ns, &thread);
        if (r < 0)
                return r;

        if (!thread->process->cgroup.cgroup)
                thread->process->cgroup = TAKE_STRUCT(cgroup);
        thread->process->parent_pid = parent_pid;
        thread->process->leader_exited &= record->tid != record->pid;
        processes_revive(all, thread);
        if (strncmp(thread->name, record->name, COMM_BYTES - 1) != 0) {
                thread->n_renames += thread->name[0] != '\0';
                thread->named_ns = time_ns;
        }
        /* It may have had another name in between, unseen. */
        if (process_is_doubted(all, thread->process))
                thread->named_ns = time_ns;
        thread->renamed_ns = time_ns;
        thread_rename(thread, record->name);
        return 0;
}

void processes_renumber(struct processes *all, struct process *process, uint64_t start_ns)
{
        struct thread *thread;

        process->start_ns = start_ns;
        process->serial = ++all->last_serial;
        LIST_FOREACH(thread, &process->threads, siblings)
                thread->serial = ++all->last_serial;
}

/* Leaves the process without mappings and incomplete. */
static int forget_mappings(struct processes *all, struct process *process, uint64_t time_ns)
{
        live_space_done(&process->space);
        doubt_done(&process->doubt);
        processes_renumber(all, process, time_ns);
        return live_space_open(&process->space);
}

/* The first file that the mapping takes the place of, also through an earlier copy that was not disproved. */
static const struct mapping *find_replaced_file(const struct maps *maps, const struct mapping *mapping)
{
        for (const struct mapping *old = maps_next(maps, mapping->start); old && old->start < mapping->end;
             old = maps_next(maps, old->end)) {
                const struct moved_text *moved = old->binary->moved;

                if (old->binary->kind == BINARY_FILE && old->binary->path[0] == '/')
                        return old;
                if (moved && (binary_state(old->binary) == BINARY_PENDING || moved->text.binary))
                        return &moved->piece;
        }
        return NULL;
}

static int insert_mapping(const struct processes *all, struct process *process, struct mapping mapping)
{
        const struct space *space = &process->space.now;
        _cleanup_(binary_unrefp) struct binary *copy = NULL;

        if (!space->maps && !space->backfill && !process_is_doubted(all, process) && all->client->request)
                mapping.binary->is_program = true;

        /* A file that is read says itself what became of its text. */
        const struct mapping *file = all->client->request && mapping_may_be_jit(&mapping)
                                             ? find_replaced_file(space->maps, &mapping)
                                             : NULL;
        if (file && (copy = binary_new_moved(&mapping, file)))
                mapping.binary = copy;
        return live_space_insert(&process->space, &mapping);
}

int processes_map(struct processes *all, uint32_t pid, uint32_t tid, const struct mapping *mapping,
                  uint64_t time_ns)
{
        struct process *process = processes_find(all, pid);
        int r;

        if (!process) {
                struct thread *thread;

                r = processes_ensure(all, pid, id_is_task(tid) ? tid : pid, time_ns, &thread);
                if (r < 0)
                        return r;
                process = thread->process;
        }

        r = doubt_note_mapping(all, process, mapping, time_ns);
        if (r >= 0)
                r = insert_mapping(all, process, *mapping);
        return r < 0 && forget_mappings(all, process, time_ns) < 0 ? -ENOMEM : r;
}

void processes_lose(struct processes *all, uint64_t until_ns)
{
        all->trusted_from_ns = MAX(all->trusted_from_ns, until_ns);
        all->sweep_ns = all->sweep_ns ?: saturating_add(until_ns, GRACE_NS);
}

/* A process in doubt may be gone, and no record will say so. If it is not, the next scan brings it back. */
static void sweep(struct processes *all, uint64_t time_ns)
{
        ARRAY(uint32_t) tids = { 0 };

        all->sweep_ns = 0;
        U64MAP_FOREACH(slot, &all->threads) {
                const struct thread *thread = u64map_pointer(slot->value);
                const struct process *process = thread->process;

                if (thread->exited || !process_is_doubted(all, process))
                        continue;
                all->sweep_ns = time_ns + GRACE_NS;
                if (time_ns >= MAX(process->doubt.checks[0].last_view_ns + GRACE_NS,
                                   process->seen_ns + (process->was_scanned ? SCANNED_LIFE_NS : GRACE_NS)))
                        (void)array_append(&tids, thread->tid);
        }
        ARRAY_FOREACH(tid, &tids) {
                thread_remove(all, *tid);
                all->known_from_ns = MAX(all->known_from_ns, time_ns);
        }
        array_done(&tids);
}

void processes_expire(struct processes *all, uint64_t time_ns)
{
        if (all->sweep_ns != 0 && time_ns >= all->sweep_ns)
                sweep(all, time_ns);
        while (!TAILQ_EMPTY(&all->exited) &&
               saturating_sub(time_ns, TAILQ_FIRST(&all->exited)->exit_ns) >= GRACE_NS)
                forget_oldest_exit(all);
}

void processes_clear(struct processes *all)
{
        u64map_done(&all->by_pid);
        u64map_done(&all->doubted_pids);
        U64MAP_FOREACH(slot, &all->threads)
                thread_free(all, u64map_pointer(slot->value));
        u64map_done(&all->threads);
}
