/* Squares a snapshot of a process with the records, which win wherever they speak. */
#include "processes.h"

/* Views that lack a name get it too. One that a record gave is not theirs: they may predate the record. */
static int name_thread(struct thread *thread, const char *name, bool was_viewed)
{
        struct backfill *backfill = thread->process->space.now.backfill;

        if (thread->name[0])
                return 0;

        name_copy(thread->name, name);
        if (!backfill || !was_viewed)
                return 0;

        char *kept = u64map_ensure(&backfill->names, thread->serial, COMM_BYTES);
        if (!kept)
                return -ENOMEM;
        name_copy(kept, name);
        return 0;
}

static void name_process(struct process *process, const struct snapshot *snapshot)
{
        struct backfill *backfill = process->space.now.backfill;

        if (process->parent_pid == 0)
                process->parent_pid = snapshot->parent_pid;
        if (backfill)
                backfill->parent_pid = process->parent_pid;

        ARRAY_FOREACH(shown, &snapshot->threads)
                if (shown->tid == process->pid && !process->name[0]) {
                        name_copy(process->name, shown->name);
                        if (backfill)
                                name_copy(backfill->leader_name, shown->name);
                }
}

/* True if the tid has passed to another process since the snapshot began. */
static bool is_reused(const struct processes *all, const struct snapshot *snapshot, uint32_t tid)
{
        const struct thread *thread = processes_find_thread(all, tid);

        return thread && thread->process->pid != snapshot->pid && thread->alive_ns >= snapshot->begin_ns;
}

static int take_thread(struct processes *all, const struct snapshot *snapshot, const struct snapshot_thread *shown)
{
        const struct process *process = processes_find(all, snapshot->pid);
        struct thread *thread = processes_find_thread(all, shown->tid);
        bool known = thread && thread->process == process;

        /* /proc lists a dead leader for as long as another thread lives. */
        bool dead_leader = process && process->leader_exited && shown->tid == snapshot->pid;
        if (!id_is_task(shown->tid) || is_reused(all, snapshot, shown->tid) || (dead_leader && !known))
                return 0;

        int r = processes_ensure(all, snapshot->pid, shown->tid, snapshot->begin_ns, &thread);
        if (r < 0)
                return r;
        /* Of a tid that changed hands while it was read, the snapshot may show either owner. */
        if (thread->alive_ns > (thread->reuses_tid ? snapshot->begin_ns : snapshot->end_ns))
                return 0;

        thread->alive_ns = MAX(thread->alive_ns, snapshot->begin_ns);
        return name_thread(thread, shown->name, known);
}

static int collect_mappings(const struct snapshot *snapshot, struct live_space *shown)
{
        for (size_t i = 0; i < MIN(snapshot->mappings.count, SPACE_MAX_MAPPINGS); i++) {
                int r = live_space_insert(shown, &snapshot->mappings.items[i]);
                if (r < 0)
                        return r;
        }
        return 0;
}

/* Retires the threads that the snapshot would have shown, were they alive. True if it left a new one nameless. */
static bool retire_absent(struct processes *all, struct process *process, const struct snapshot *snapshot)
{
        struct thread *thread;
        bool nameless = false;

        LIST_FOREACH(thread, &process->threads, siblings) {
                if (snapshot->threads.count == 0 || thread->alive_ns < snapshot->begin_ns)
                        processes_retire(all, thread, snapshot->end_ns);
                nameless |= !thread->exited && !thread->name[0] && thread->alive_ns > snapshot->begin_ns;
        }
        return nameless;
}

static int take_process(struct processes *all, const struct snapshot *snapshot)
{
        _cleanup_(live_space_done) struct live_space shown = { 0 };
        struct process *process = processes_find(all, snapshot->pid);
        bool doubted = process && process_is_doubted(all, process);

        int result = !process || doubted || process->space.now.backfill ? collect_mappings(snapshot, &shown) : 0;
        if (result >= 0 && doubted)
                result = doubt_apply_snapshot(all, process, snapshot, &shown);
        /* A lost fork may have brought back a pid that was gone. */
        if (result < 0 || (snapshot->threads.count == 0 && snapshot->begin_ns < all->trusted_from_ns))
                return result;

        ARRAY_FOREACH(thread, &snapshot->threads) {
                int r = take_thread(all, snapshot, thread);
                if (r < 0)
                        result = r;
        }

        process = processes_find(all, snapshot->pid);
        if (!process)
                return result;

        if (snapshot->threads.count > 0) {
                process->seen_ns = MAX(process->seen_ns, snapshot->begin_ns);
                process->was_scanned = true;
        }
        name_process(process, snapshot);
        if (retire_absent(all, process, snapshot))
                processes_ask(all, process, snapshot->end_ns);
        if (!process->space.now.backfill)
                return result;
        if (snapshot->threads.count == 0) {
                backfill_close(process->space.now.backfill);
                return 0;
        }

        int r = live_space_fill(&process->space, &shown);
        return r < 0 ? r : result;
}

int processes_apply_snapshot(struct processes *all, const struct snapshot *snapshot)
{
        struct process *process = processes_find(all, snapshot->pid);
        bool was_asked = process && process->next_ask_ns != 0;

        if (process)
                process->next_ask_ns = 0;
        /* One from inside a loss leaves its process in doubt, which is worse than being known since the loss. */
        bool is_worse = process && !process_is_doubted(all, process) && snapshot->begin_ns < all->trusted_from_ns;
        if (!is_worse && snapshot->begin_ns >= MAX(all->known_from_ns, process ? process->start_ns : 0))
                return take_process(all, snapshot);

        /* It may show an earlier image, or an earlier owner of the pid. */
        if (process && (was_asked || process->space.now.backfill || process->doubt.checks[0].space.now.backfill))
                processes_ask(all, process, snapshot->end_ns);
        return 0;
}
