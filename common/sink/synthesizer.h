/* What a reader of the file believes about tasks, mappings and cgroups, and the records that correct it. */
#pragma once

#include "pieces.h"

struct synthesized_process {
        uint32_t pid;
        uint64_t image_serial; /* 0 once the reader has lost the leader */
        uint64_t generation;   /* rises with each FORK of the leader, which leaves the other threads on the old
                                  mappings */
        struct synthesized_thread *leader;
        struct pieces pieces;
};

struct synthesized_thread {
        struct synthesized_process *process; /* NULL unless the reader knows the thread */
        uint64_t generation, serial;
        uint64_t named_cgroup_id; /* the last one whose path was found to be in the file */
        uint64_t own_cgroup_id;   /* as an OWN_THREAD_CGROUP record gave it */
        bool named;
        char name[COMM_BYTES];
};

/* While the emitter has this generation, the reader has all for samples of this view in this range. */
struct last_match {
        uint64_t view_serial, generation;
        struct range range;
};

/* All zeroes is empty. */
struct synthesizer {
        struct emitter emitter;
        struct u64map threads, processes, cgroups;
        size_t n_user_pieces;
        uint64_t next_second_ns; /* until then, no JIT starts an epoch */
        struct pieces kernel;
        struct last_match last_matches[VIEW_SLOTS]; /* by CPU */
};

/* Pid 0 is the idle task, which readers know, and every task outside our pid namespace; -1 is any that was reaped.
 * What we said of one of them, a reader would believe of all. */
static inline bool task_is_distinct(uint32_t pid, uint32_t tid)
{
        return pid != 0 && tid != 0 && pid != UINT32_MAX && tid != UINT32_MAX;
}

/* All of these synthesize for the time that the emitter is aimed at. */

void synthesizer_follow_epochs(struct synthesizer *synthesizer);
/* Returns PIECES_PENDING or 0 once the reader has all that the sample needs. */
int synthesizer_sample_slow(struct synthesizer *synthesizer, const struct sample *sample, const struct view *view,
                            bool has_cgroup_field);
static inline int synthesizer_sample(struct synthesizer *synthesizer, const struct sample *sample,
                                     const struct view *view, bool has_cgroup_field)
{
        const struct last_match *last = &synthesizer->last_matches[sample->cpu % VIEW_SLOTS];

        if (synthesizer->emitter.due_ns >= synthesizer->next_second_ns)
                synthesizer_follow_epochs(synthesizer);
        if (last->view_serial == view->serial && last->generation == synthesizer->emitter.generation &&
            range_has(&last->range, sample->ip) && sample_has_one_address(sample))
                return 0;
        return synthesizer_sample_slow(synthesizer, sample, view, has_cgroup_field);
}
/* The thread, all mappings of its process, and its cgroup. For KERNEL_PID, the kernel and its modules. */
int synthesizer_task(struct synthesizer *synthesizer, const struct view *view);
int synthesizer_side_band(struct synthesizer *synthesizer, const struct perf_event_header *record,
                          const struct view *view);
/* For a new file. The emitter stays. */
void synthesizer_forget(struct synthesizer *synthesizer);

/* The steps that the above share. */

/* Keeps the bound on memory. Earlier pointers to threads and processes are void afterwards. */
int synthesizer_trim(struct synthesizer *synthesizer);
/* Notes a FORK that is about to be written, and returns the new thread, still without a name. NULL without memory.
 * The process of a thread that is no leader must have been synthesized. */
struct synthesized_thread *synthesizer_note_fork(struct synthesizer *synthesizer, const struct view *view,
                                                 uint32_t parent_pid, uint32_t parent_tid);
/* Notes that the reader no longer has this thread. */
void synthesized_thread_drop(struct synthesized_thread *thread);
void synthesized_thread_set_name(struct synthesized_thread *thread, const char *name);
int synthesizer_process(struct synthesizer *synthesizer, const struct view *view);
/* Leaves the thread's own name to the caller. */
int synthesizer_thread(struct synthesizer *synthesizer, const struct view *view, struct synthesized_thread **ret);
int synthesizer_name(struct synthesizer *synthesizer, struct synthesized_thread *thread, uint32_t tid,
                     const char *name);
int synthesizer_cgroup(struct synthesizer *synthesizer, uint64_t id, const char *path);

/* The kernel's, or else that of the cgroup that /proc showed. 0 if unknown. */
static inline uint64_t sample_cgroup_id(const struct sample *sample, const struct view *view)
{
        const struct cgroup *cgroup = sample->cgroup_id == 0 ? view_cgroup(view) : NULL;

        return cgroup ? cgroup->id : sample->cgroup_id;
}
