/* What the BPF programs read of the kernel's task. */
#pragma once

#include "sample.bpf.h"

#define PID_NAMESPACE_LEVELS 8

/* The kernel's types, as far as they are used. libbpf finds the offsets in its BTF. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
        unsigned int inum;
};
struct pid_namespace {
        struct ns_common ns;
};
struct upid {
        int nr;
        struct pid_namespace *ns;
};
struct pid {
        unsigned int level;
        struct upid numbers[1];
};
struct thread_struct {
        unsigned long fsbase;
        struct {
                unsigned long tp_value;
        } uw;
};
struct task_struct {
        unsigned int __state, flags;
        int pid, tgid;
        int *clear_child_tid;
        struct mm_struct *mm;
        struct task_struct *real_parent, *group_leader;
        struct pid *thread_pid;
        struct thread_struct thread;
};
#pragma clang attribute pop

/* The inode of the daemon's pid namespace, or 0 for the host's. */
const volatile __u32 pid_namespace = 0;

static __always_inline __u32 pid_of(struct task_struct *task)
{
        if (pid_namespace == 0)
                return (__u32)task->tgid;

        struct pid *pid = task->group_leader->thread_pid;
        for (__u32 level = 1; level <= PID_NAMESPACE_LEVELS && level <= pid->level; level++) {
                struct upid *number = (void *)&pid->numbers[0] + level * bpf_core_type_size(struct upid);

                if (BPF_CORE_READ(number, ns, ns.inum) == pid_namespace)
                        return (__u32)BPF_CORE_READ(number, nr);
        }
        return 0;
}

/* The start of struct pt_regs is ABI, since ptrace() shows it. */
static __always_inline void read_thread(struct task_struct *task, struct user_thread *thread)
{
        const __u64 *saved = (const __u64 *)bpf_task_pt_regs(task);

#ifdef TARGET_x86_64
        static const __u8 places[] = { 10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16 };

#pragma unroll
        for (__u32 i = 0; i < sizeof(places); i++)
                thread->registers[i] = saved[places[i]];
        thread->fp = thread->registers[6];
        thread->sp = thread->registers[7];
        thread->pc = thread->registers[16];
        thread->thread_pointer = task->thread.fsbase;
#else
        bpf_probe_read_kernel(thread->registers, sizeof(thread->registers), saved);
        bpf_probe_read_kernel(&thread->sp, sizeof(thread->sp), saved + 31);
        bpf_probe_read_kernel(&thread->pc, sizeof(thread->pc), saved + 32);
        thread->fp = thread->registers[29];
        thread->thread_pointer = task->thread.uw.tp_value;
#endif
        thread->tid = (__u64)task->pid;
        thread->tid_address = (__u64)BPF_CORE_READ(task, clear_child_tid);
}
