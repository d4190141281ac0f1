/* Passes the kernel's own records on, and follows what perf makes of them. A FORK of our own is put off until an
 * address needs it, since it makes perf sched forget when the task last ran and was woken. */
#include "synthesizer.h"

static int pass_task_record(struct emitter *emitter, const struct record_task *record, uint16_t more_misc)
{
        struct record_task *copy = (struct record_task *)emit_copy(emitter, &record->header, 0);
        if (!copy)
                return -ENOMEM;

        copy->header.misc |= more_misc;
        copy->time_ns = emitter->last_ns;
        return 0;
}

/* NULL unless we know what the reader has for this thread, and so what a child of it inherits. */
static const struct synthesized_thread *find_parent(const struct synthesizer *synthesizer,
                                                    const struct record_task *fork)
{
        const struct synthesized_thread *parent = u64map_get_pointer(&synthesizer->threads, fork->parent_tid);
        const struct synthesized_process *process = parent ? parent->process : NULL;

        if (!process || process->pid != fork->parent_pid || process->image_serial == 0 ||
            process->pieces.doubtful || parent->generation != process->generation || fork->parent_tid == fork->tid)
                return NULL;
        return parent;
}

static int pass_fork(struct synthesizer *synthesizer, const struct record_task *fork, const struct view *view)
{
        struct emitter *emitter = &synthesizer->emitter;
        bool leader = view->pid == view->tid;

        int r = leader ? 0 : synthesizer_process(synthesizer, view);
        if (r < 0)
                return r;

        struct synthesized_thread *thread =
                synthesizer_note_fork(synthesizer, view, fork->parent_pid, fork->parent_tid);
        if (!thread)
                return -ENOMEM;

        const struct synthesized_thread *parent = find_parent(synthesizer, fork);
        r = pass_task_record(emitter, fork, leader && !parent ? PERF_RECORD_MISC_FORK_EXEC : 0);
        if (r < 0)
                return r;

        /* A FORK from a file may have the flag already, and then the reader copies nothing. */
        if (parent && leader && !(fork->header.misc & PERF_RECORD_MISC_FORK_EXEC))
                thread->process->pieces.synthesized = maps_ref(parent->process->pieces.synthesized);
        if (parent && parent->named && parent->name[0])
                synthesized_thread_set_name(thread, parent->name);

        emitter_aim(emitter, emitter->last_ns + 2, 1, emitter->cpu);
        return synthesizer_name(synthesizer, thread, view->tid, view_name(view));
}

/* Where this does nothing, a FORK follows. */
static void note_exec(struct synthesizer *synthesizer, const struct view *view)
{
        struct synthesized_process *process = u64map_get_pointer(&synthesizer->processes, view->pid);
        if (!process || process->image_serial == 0)
                return;

        size_t n_before = process->pieces.n_synthesized;
        if (pieces_outdate(&process->pieces) >= 0)
                process->image_serial = view->image_serial;
        synthesizer->n_user_pieces += process->pieces.n_synthesized - n_before;
}

static int pass_comm(struct synthesizer *synthesizer, const struct record_comm *comm, const struct view *view)
{
        struct synthesized_thread *thread;

        if (comm->header.misc & PERF_RECORD_MISC_COMM_EXEC)
                note_exec(synthesizer, view);

        int r = synthesizer_thread(synthesizer, view, &thread);
        if (r < 0)
                return r;
        if (!comm->name[0])
                return synthesizer_name(synthesizer, thread, view->tid, "");
        if (!emit_copy(&synthesizer->emitter, &comm->header, 0))
                return -ENOMEM;

        synthesized_thread_set_name(thread, comm->name);
        return 0;
}

/* Later versions of perf remove the thread here, though it is still sampled on its way out. */
static int pass_exit(struct synthesizer *synthesizer, const struct record_task *record)
{
        struct synthesized_thread *thread = u64map_get_pointer(&synthesizer->threads, record->tid);

        int r = pass_task_record(&synthesizer->emitter, record, 0);
        if (r < 0 || !thread || !thread->process)
                return r;

        if (thread->process->leader == thread)
                pieces_doubt(&thread->process->pieces);
        thread->named = false;
        thread->own_cgroup_id = 0;
        return 0;
}

/* The record is made anew from the view, which has the build-id. */
static int pass_user_mapping(struct synthesizer *synthesizer, uint64_t start, const struct view *view)
{
        struct synthesized_thread *thread;
        struct mapping piece;

        if (!space_find(&view->user, start, &piece))
                return 0;

        int r = synthesizer_thread(synthesizer, view, &thread);
        if (r >= 0)
                r = synthesizer_name(synthesizer, thread, view->tid, view_name(view));
        if (r < 0)
                return r;

        synthesizer->n_user_pieces++;
        pieces_follow(&thread->process->pieces, &view->user);
        return pieces_synthesize_user(&thread->process->pieces, &synthesizer->emitter, view, start, false);
}

static int pass_kernel_change(struct synthesizer *synthesizer, uint64_t start, const struct view *view)
{
        pieces_follow(&synthesizer->kernel, &view->kernel);
        return pieces_synthesize_kernel(&synthesizer->kernel, &synthesizer->emitter, start);
}

int synthesizer_side_band(struct synthesizer *synthesizer, const struct perf_event_header *record,
                          const struct view *view)
{
        const struct record_mmap *mmap = (const void *)record;
        const struct record_ksymbol *ksymbol = (const void *)record;
        const struct record_cgroup *cgroup = (const void *)record;
        bool distinct = task_is_distinct(view->pid, view->tid);

        int r = synthesizer_trim(synthesizer);
        if (r < 0)
                return r;

        switch (record->type) {
        case PERF_RECORD_FORK:
                return distinct ? pass_fork(synthesizer, (const void *)record, view) : 0;
        case PERF_RECORD_COMM:
                return distinct ? pass_comm(synthesizer, (const void *)record, view) : 0;
        case PERF_RECORD_EXIT:
                return distinct ? pass_exit(synthesizer, (const void *)record) : 0;
        case PERF_RECORD_MMAP:
        case PERF_RECORD_MMAP2:
                if (record_in_kernel(record))
                        return pass_kernel_change(synthesizer, mmap->start, view);
                return distinct ? pass_user_mapping(synthesizer, mmap->start, view) : 0;
        case PERF_RECORD_KSYMBOL:
                return pass_kernel_change(synthesizer, ksymbol->start, view);
        case PERF_RECORD_CGROUP:
                return synthesizer_cgroup(synthesizer, cgroup->id, cgroup->path);
        default:
                return 0;
        }
}
