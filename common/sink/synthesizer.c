#include "synthesizer.h"

#include <perfrec/clock.h>

/* Threads, cgroups and pieces together. Past it, each is synthesized anew when it is next needed. */
#define SYNTHESIZED_MAX (1U << 17)
#define KERNEL_PIECES_MAX (1U << 16)

static void forget_tasks(struct synthesizer *synthesizer)
{
        U64MAP_FOREACH(slot, &synthesizer->processes) {
                struct synthesized_process *process = u64map_pointer(slot->value);

                pieces_done(&process->pieces);
        }
        u64map_done_free(&synthesizer->processes);
        u64map_done_free(&synthesizer->threads);
        u64map_done(&synthesizer->cgroups);
        synthesizer->n_user_pieces = 0;
}

void synthesizer_forget(struct synthesizer *synthesizer)
{
        forget_tasks(synthesizer);
        pieces_done(&synthesizer->kernel);
        synthesizer->emitter.generation++;
}

void synthesizer_follow_epochs(struct synthesizer *synthesizer)
{
        struct emitter *emitter = &synthesizer->emitter;

        if (emitter->jit.follow &&
            emitter->jit.latest_epoch_ns(emitter->jit.context) >= synthesizer->next_second_ns) {
                U64MAP_FOREACH(slot, &synthesizer->processes)
                        pieces_forget_ranges(&((struct synthesized_process *)u64map_pointer(slot->value))->pieces);
                emitter->generation++;
        }
        synthesizer->next_second_ns = saturating_add(emitter->due_ns / NS_PER_S * NS_PER_S, NS_PER_S);
}

static inline int trim(struct synthesizer *synthesizer)
{
        /* The FORK that is synthesized for a task wipes what the reader had. Nothing does that for the kernel. */
        if (synthesizer->threads.count + synthesizer->cgroups.count + synthesizer->n_user_pieces > SYNTHESIZED_MAX)
                forget_tasks(synthesizer);
        if (synthesizer->kernel.n_synthesized > KERNEL_PIECES_MAX)
                return pieces_retract_kernel(&synthesizer->kernel, &synthesizer->emitter);
        return 0;
}

int synthesizer_trim(struct synthesizer *synthesizer)
{
        return trim(synthesizer);
}

void synthesized_thread_drop(struct synthesized_thread *thread)
{
        struct synthesized_process *process = thread->process;

        if (process && process->leader == thread) {
                process->image_serial = 0;
                pieces_done(&process->pieces);
        }
        *thread = (struct synthesized_thread){ 0 };
}

void synthesized_thread_set_name(struct synthesized_thread *thread, const char *name)
{
        size_t length = strnlen(name, COMM_BYTES - 1);

        memmove(thread->name, name, length);
        memset(thread->name + length, 0, COMM_BYTES - length);
        thread->named = true;
}

struct synthesized_thread *synthesizer_note_fork(struct synthesizer *synthesizer, const struct view *view,
                                                 uint32_t parent_pid, uint32_t parent_tid)
{
        struct synthesized_thread *thread = u64map_ensure(&synthesizer->threads, view->tid, sizeof(*thread));
        struct synthesized_process *process = u64map_ensure(&synthesizer->processes, view->pid, sizeof(*process));

        /* With room for it set aside, the FORK cannot fail to follow. */
        if (!thread || !process ||
            !emitter_reserve(&synthesizer->emitter, sizeof(struct record_task) + sizeof(struct record_trailer)))
                return NULL;

        /* perf discards a parent that it knows under another pid. */
        struct synthesized_thread *parent = u64map_get_pointer(&synthesizer->threads, parent_tid);
        if (parent && parent->process && parent->process->pid != parent_pid)
                synthesized_thread_drop(parent);

        synthesized_thread_drop(thread);
        if (view->tid == view->pid) {
                process->pid = view->pid;
                process->image_serial = view->image_serial;
                process->generation++;
                process->leader = thread;
        }
        thread->process = process;
        thread->generation = process->generation;
        thread->serial = view->thread_serial;
        return thread;
}

int synthesizer_name(struct synthesizer *synthesizer, struct synthesized_thread *thread, uint32_t tid,
                     const char *name)
{
        if (thread->named && strncmp(thread->name, name, COMM_BYTES - 1) == 0)
                return 0;

        int r = emit_comm(&synthesizer->emitter, thread->process->pid, tid, name);
        if (r >= 0)
                synthesized_thread_set_name(thread, name);
        return r;
}

static int fork_thread(struct synthesizer *synthesizer, const struct view *view, uint32_t parent_pid)
{
        if (!synthesizer_note_fork(synthesizer, view, parent_pid, parent_pid))
                return -ENOMEM;
        return emit_fork(&synthesizer->emitter, view->pid, view->tid, parent_pid);
}

int synthesizer_process(struct synthesizer *synthesizer, const struct view *view)
{
        struct synthesized_process *process = u64map_get_pointer(&synthesizer->processes, view->pid);

        if (!process || process->image_serial != view->image_serial || process->pieces.doubtful) {
                struct view leader = { .pid = view->pid, .tid = view->pid, .image_serial = view->image_serial };
                uint32_t parent_pid = view_parent_pid(view);

                int r = fork_thread(synthesizer, &leader,
                                    parent_pid == view->pid || parent_pid == UINT32_MAX ? 0 : parent_pid);
                if (r < 0)
                        return r;
                process = u64map_get_pointer(&synthesizer->processes, view->pid);
        }
        if (view->tid == view->pid)
                return 0;
        return synthesizer_name(synthesizer, process->leader, view->pid, view_leader_name(view));
}

static inline bool thread_is_current(const struct synthesized_thread *thread, const struct view *view)
{
        const struct synthesized_process *process = thread ? thread->process : NULL;

        if (!process || process->image_serial != view->image_serial || process->pid != view->pid)
                return false;
        return process->leader == thread ||
               (thread->generation == process->generation && thread->serial == view->thread_serial);
}

int synthesizer_thread(struct synthesizer *synthesizer, const struct view *view, struct synthesized_thread **ret)
{
        int r = synthesizer_process(synthesizer, view);

        if (r >= 0 && !thread_is_current(u64map_get_pointer(&synthesizer->threads, view->tid), view))
                r = fork_thread(synthesizer, view, view->pid);
        if (r < 0)
                return r;

        *ret = u64map_get_pointer(&synthesizer->threads, view->tid);
        return *ret ? 0 : -ENOMEM;
}

static inline int named_thread(struct synthesizer *synthesizer, const struct view *view,
                               struct synthesized_thread **ret)
{
        /* The others get an entry only for their cgroup's sake, under a key that no synthesized thread has. */
        if (!task_is_distinct(view->pid, view->tid)) {
                *ret = u64map_ensure(&synthesizer->threads, UINT64_C(1) << 32 | view->tid, sizeof(**ret));
                return *ret ? 0 : -ENOMEM;
        }

        struct synthesized_thread *thread = u64map_get_pointer(&synthesizer->threads, view->tid);
        int r = 0;

        /* Some readers name a process after its leader, which may never be sampled itself. */
        if (!thread_is_current(thread, view) || !thread->process->leader->name[0])
                r = synthesizer_thread(synthesizer, view, &thread);
        if (r < 0)
                return r;

        *ret = thread;
        if (thread->named && view->name[0] && memcmp(thread->name, view->name, COMM_BYTES) == 0)
                return 0;
        return synthesizer_name(synthesizer, thread, view->tid, view->name[0] ? view->name : view_name(view));
}

int synthesizer_cgroup(struct synthesizer *synthesizer, uint64_t id, const char *path)
{
        if (u64map_get(&synthesizer->cgroups, id))
                return 0;

        int r = emit_cgroup(&synthesizer->emitter, id, path);
        return r < 0 ? r : u64map_put(&synthesizer->cgroups, id, 1);
}

static inline int synthesize_view_cgroup(struct synthesizer *synthesizer, struct synthesized_thread *thread,
                                         const struct view *view)
{
        const struct cgroup *cgroup = view_cgroup(view);

        if (!cgroup || cgroup->id == thread->named_cgroup_id || !cgroup->path)
                return 0;

        int r = synthesizer_cgroup(synthesizer, cgroup->id, cgroup->path);
        if (r >= 0)
                thread->named_cgroup_id = cgroup->id;
        return r;
}

static inline int synthesize_membership(struct synthesizer *synthesizer, struct synthesized_thread *thread,
                                        const struct sample *sample, uint64_t cgroup_id)
{
        if (cgroup_id == thread->own_cgroup_id)
                return 0;

        int r = emit_thread_cgroup(&synthesizer->emitter,
                                   &(struct own_thread_cgroup){ sample->pid, sample->tid, cgroup_id });
        if (r >= 0)
                thread->own_cgroup_id = cgroup_id;
        return r;
}

/* A pass over the addresses of one sample. */
struct walk {
        struct synthesizer *synthesizer;
        const struct view *view;
        struct pieces *user; /* NULL if the task has no mappings of its own */
        int result;          /* the first failure, else PIECES_PENDING or 0 */
};

static void walk_note(struct walk *walk, int r)
{
        if (r != 0 && walk->result >= 0)
                walk->result = r;
}

static void walk_synthesize(struct walk *walk, struct pieces *pieces, uint64_t address)
{
        struct emitter *emitter = &walk->synthesizer->emitter;

        if (walk->result < 0)
                return;
        if (pieces == walk->user)
                walk_note(walk, pieces_synthesize_user(pieces, emitter, walk->view, address, true));
        else
                walk_note(walk, pieces_synthesize_kernel(pieces, emitter, address));
}

/* Returns a range around the address that needs no further look, which may be empty. */
static inline struct range walk_address(struct walk *walk, struct pieces *pieces, uint64_t address)
{
        const struct range *range = pieces ? pieces_recall(pieces, address) : NULL;

        if (range)
                return *range;
        if (pieces && !pieces->complete)
                walk_synthesize(walk, pieces, address);
        else if (pieces)
                pieces_touch(pieces, &walk->synthesizer->emitter, walk->view, address);
        return (struct range){ 0 };
}

static inline void walk_frames(struct walk *walk, const struct sample *sample)
{
        struct pieces *pieces = walk->user;
        struct range recent = { 0 };

        for (uint32_t i = 0; i < sample->n_frames; i++) {
                uint64_t frame = sample->frames[i];

                if (range_has(&recent, frame))
                        continue;
                if (frame < PERF_CONTEXT_MAX) {
                        recent = walk_address(walk, pieces, frame);
                        continue;
                }

                /* A guest's or a hypervisor's addresses are in neither space. */
                pieces = frame == PERF_CONTEXT_USER ? walk->user : NULL;
                if (frame == PERF_CONTEXT_KERNEL)
                        pieces = &walk->synthesizer->kernel;
                recent.length = 0;
        }
}

/* A branch does not say in which space its ends are. Where branches are recorded, the kernel has the upper half. */
static void walk_branch_end(struct walk *walk, uint64_t address)
{
        walk_address(walk, address > INT64_MAX ? &walk->synthesizer->kernel : walk->user, address);
}

static inline void walk_sample(struct walk *walk, const struct sample *sample)
{
        uint16_t mode = sample->record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
        struct pieces *kernel = &walk->synthesizer->kernel;

        pieces_follow(kernel, &walk->view->kernel);
        if (!kernel->has_text && !kernel->lacks_text)
                walk_note(walk, pieces_synthesize_kernel_text(kernel, &walk->synthesizer->emitter));
        if (mode == PERF_RECORD_MISC_USER)
                walk_address(walk, walk->user, sample->ip);
        else if (mode == PERF_RECORD_MISC_KERNEL)
                walk_address(walk, kernel, sample->ip);

        walk_frames(walk, sample);
        for (uint32_t i = 0; i < sample->n_branches; i++) {
                walk_branch_end(walk, sample->branches[i].from);
                walk_branch_end(walk, sample->branches[i].to);
        }
}

/* Without a sample, all of the process's. */
static inline int synthesize_mappings(struct synthesizer *synthesizer, struct synthesized_process *process,
                                      const struct sample *sample, const struct view *view)
{
        struct walk walk = { synthesizer, view, process ? &process->pieces : NULL, 0 };
        size_t n_before = process ? process->pieces.n_synthesized : 0;

        if (process) {
                pieces_follow(walk.user, &view->user);
                /* Unwinding a copied stack may lead anywhere. */
                if (!sample || sample->user_stack_bytes > 0) {
                        walk_note(&walk, pieces_synthesize_all_user(walk.user, &synthesizer->emitter, view,
                                                                    sample != NULL));
                        /* That covers the sample's own addresses, of which one in an implied mapping would pass for
                         * stale. */
                        walk.user = NULL;
                }
        }
        if (sample)
                walk_sample(&walk, sample);

        if (process)
                synthesizer->n_user_pieces += process->pieces.n_synthesized - n_before;
        return walk.result;
}

static inline int synthesize_task(struct synthesizer *synthesizer, const struct sample *sample,
                                  const struct view *view, struct synthesized_thread **ret)
{
        int r = trim(synthesizer);

        /* The second pass starts from no mappings, so none can be stale. */
        while (r >= 0 && (r = named_thread(synthesizer, view, ret)) >= 0) {
                struct synthesized_process *process = (*ret)->process;

                r = synthesize_mappings(synthesizer, process, sample, view);
                if (r != -ESTALE || !process)
                        break;
                synthesized_thread_drop(process->leader);
                r = 0;
        }
        return r;
}

static void remember_match(struct synthesizer *synthesizer, const struct synthesized_thread *thread,
                           const struct sample *sample, const struct view *view)
{
        const struct pieces *user = thread->process ? &thread->process->pieces : NULL;
        const struct pieces *pieces = record_in_kernel(sample->record) ? &synthesizer->kernel : user;
        const struct range *range = pieces ? pieces_recall(pieces, sample->ip) : NULL;

        if (range)
                synthesizer->last_matches[sample->cpu % VIEW_SLOTS] =
                        (struct last_match){ view->serial, synthesizer->emitter.generation, *range };
}

int synthesizer_sample_slow(struct synthesizer *synthesizer, const struct sample *sample, const struct view *view,
                            bool has_cgroup_field)
{
        struct synthesized_thread *thread = NULL;

        int outcome = synthesize_task(synthesizer, sample, view, &thread);
        if (outcome < 0)
                return outcome;

        int r = synthesize_view_cgroup(synthesizer, thread, view);
        if (r >= 0 && !has_cgroup_field)
                r = synthesize_membership(synthesizer, thread, sample, sample_cgroup_id(sample, view));
        if (r >= 0 && outcome == 0 && view->serial != 0 && sample_has_one_address(sample))
                remember_match(synthesizer, thread, sample, view);
        return r < 0 ? r : outcome;
}

static int synthesize_kernel(struct synthesizer *synthesizer, const struct view *view)
{
        if (synthesizer->kernel.has_text)
                return 0;
        pieces_follow(&synthesizer->kernel, &view->kernel);
        return pieces_synthesize_kernel_text(&synthesizer->kernel, &synthesizer->emitter);
}

int synthesizer_task(struct synthesizer *synthesizer, const struct view *view)
{
        struct synthesized_thread *thread = NULL;

        if (view->pid == KERNEL_PID)
                return synthesize_kernel(synthesizer, view);

        int r = synthesize_task(synthesizer, NULL, view, &thread);
        return r < 0 ? r : synthesize_view_cgroup(synthesizer, thread, view);
}
