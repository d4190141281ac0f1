/* An iterator over one thread. Of one that is blocked, /proc shows only two registers, and the kernel's frames only
 * to CAP_SYS_ADMIN. It has no state, so any number may run at once. */
#pragma once

#include "task.bpf.h"
#include <linux/perf_event.h>

#define SLEEPER_CHUNK_FRAMES 32U
#define SLEEPER_KERNEL_FRAMES_MAX 128U
#define SLEEPER_USER_FRAMES_MAX 128U

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct bpf_iter_meta {
        struct seq_file *seq;
};
struct bpf_iter__task {
        struct bpf_iter_meta *meta;
        struct task_struct *task;
};
struct vm_area_struct {
        unsigned long vm_start, vm_end;
        struct file *vm_file;
};
#pragma clang attribute pop

enum bpf_iter_task_type {
        BPF_TASK_ITER_TID = 1
};

struct stack_mapping {
        __u64 start, end;
        bool has_file;
};

static long note_mapping(__attribute__((unused)) struct task_struct *task, struct vm_area_struct *area,
                         struct stack_mapping *ret)
{
        *ret = (struct stack_mapping){ area->vm_start, area->vm_end, area->vm_file != NULL };
        return 0;
}

/* Returns whether the thread has a call chain. */
static __noinline bool write_head(struct seq_file *out, struct task_struct *task, __u64 *ret_pc, __u64 *ret_fp)
{
        struct sleeper_head head = { .pid = task->mm ? pid_of(task) : 0, .is_blocked = task->__state != 0 };
        struct stack_mapping stack = { 0 };

        read_thread(task, &head.thread);
        bpf_find_vma(task, head.thread.sp, note_mapping, &stack, 0);
        /* A read in a file could wait for its file system, and the daemon could then not exit. */
        head.stack_end = stack.has_file ? head.thread.sp : stack.end;
        bpf_seq_write(out, &head, sizeof(head));
        *ret_pc = head.thread.pc;
        *ret_fp = head.thread.fp;
        return head.pid != 0 && head.is_blocked;
}

static __noinline void write_kernel_frames(struct seq_file *out, struct task_struct *task)
{
        __u64 frames[SLEEPER_CHUNK_FRAMES];

        for (__u64 n_skipped = 0; n_skipped < SLEEPER_KERNEL_FRAMES_MAX; n_skipped += SLEEPER_CHUNK_FRAMES) {
                long n_bytes = bpf_get_task_stack(task, frames, sizeof(frames), n_skipped);

                if (n_bytes <= 0 || n_bytes > sizeof(frames))
                        return;
                bpf_seq_write(out, frames, (__u32)n_bytes);
                if (n_bytes < sizeof(frames))
                        return;
        }
}

/* As far as they stay in one mapping, and returns where they lead from there. The register may hold anything, and a
 * read in a file could wait for its file system. */
static __noinline __u64 follow_frame_pointers(struct seq_file *out, struct task_struct *task, __u64 fp)
{
        struct stack_mapping stack = { 0 };
        __u64 frame[2];

        if (bpf_find_vma(task, fp, note_mapping, &stack, 0) < 0 || stack.has_file)
                return 0;
        for (__u32 i = 0; i < SLEEPER_USER_FRAMES_MAX; i++) {
                if (fp < stack.start || fp > stack.end - sizeof(frame))
                        return fp;
                if (bpf_copy_from_user_task(frame, sizeof(frame), (const void *)fp, task, 0) < 0 || frame[1] == 0)
                        return 0;
                /* Without the bits of aarch64's pointer authentication. */
                frame[1] &= (1ULL << 48) - 1;
                bpf_seq_write(out, &frame[1], sizeof(frame[1]));
                fp = frame[0];
        }
        return 0;
}

SEC("iter.s/task")
int perfrecd_sleeper(struct bpf_iter__task *context)
{
        struct task_struct *task = context->task;
        struct seq_file *out = context->meta->seq;
        __u64 start[2] = { PERF_CONTEXT_USER }, fp;

        /* Before Linux 6.1 it would run for every thread, so there it must not load. */
        if (!bpf_core_enum_value(enum bpf_iter_task_type, BPF_TASK_ITER_TID) || !task ||
            !write_head(out, task, &start[1], &fp))
                return 0;

        write_kernel_frames(out, task);
        bpf_seq_write(out, start, sizeof(start));
        /* The second mapping may be a goroutine's stack, behind the system's. */
        follow_frame_pointers(out, task, follow_frame_pointers(out, task, fp));
        return 0;
}
