/* Runs at each sample, before the kernel writes it. For a process that has a layout, it has that runtime's part
 * copy the raw frames, and writes them into the sample's ring. */
#include "sample.bpf.h"

#include "python/python.bpf.h"
#include "v8/v8.bpf.h"
#include <perfrec/runtime-kind.h>

#define ENOSPC 28
#define PF_FORKNOEXEC 0x40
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
        unsigned int flags;
        int tgid;
        struct task_struct *real_parent, *group_leader;
        struct pid *thread_pid;
        struct thread_struct thread;
};
#pragma clang attribute pop

/* The inode of the daemon's pid namespace, or 0 for the host's. */
const volatile __u32 pid_namespace = 0;

struct {
        __uint(type, BPF_MAP_TYPE_HASH);
        __uint(map_flags, BPF_F_NO_PREALLOC);
        __uint(max_entries, RUNTIME_PROCESSES_MAX);
        __type(key, __u32);
        __type(value, struct process_layout);
} layouts SEC(".maps");

/* An event for each ring. A sampling event's cookie says which is its own. */
struct {
        __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
        __uint(key_size, sizeof(__u32));
        __uint(value_size, sizeof(__u32));
} outputs SEC(".maps");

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

static __always_inline const struct process_layout *find_layout(struct task_struct *task)
{
        __u32 pid = pid_of(task);
        const struct process_layout *layout = bpf_map_lookup_elem(&layouts, &pid);

        if (layout || !(task->group_leader->flags & PF_FORKNOEXEC))
                return layout;
        pid = pid_of(task->real_parent);
        return bpf_map_lookup_elem(&layouts, &pid);
}

/* The start of struct pt_regs is ABI, since ptrace() shows it. */
static __always_inline void read_thread(struct task_struct *task, struct scratch *scratch)
{
        struct user_thread *thread = &scratch->thread;

#ifdef TARGET_x86_64
        static const __u8 places[] = { 10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16 };
        __u64 *saved = scratch->variables;

        bpf_probe_read_kernel(saved, 20 * sizeof(*saved), (const void *)bpf_task_pt_regs(task));
#pragma unroll
        for (__u32 i = 0; i < sizeof(places); i++)
                thread->registers[i] = saved[places[i]];
        thread->fp = thread->registers[6];
        thread->sp = thread->registers[7];
        thread->pc = thread->registers[16];
        thread->thread_pointer = task->thread.fsbase;
#else
        const __u64 *saved = (const __u64 *)bpf_task_pt_regs(task);

        bpf_probe_read_kernel(thread->registers, sizeof(thread->registers), saved);
        bpf_probe_read_kernel(&thread->sp, sizeof(thread->sp), saved + 31);
        bpf_probe_read_kernel(&thread->pc, sizeof(thread->pc), saved + 32);
        thread->fp = thread->registers[29];
        thread->thread_pointer = task->thread.uw.tp_value;
#endif
}

/* The kernel writes the sample only if this returns 1. */
SEC("perf_event")
int perfrecd_frames(void *context)
{
        struct task_struct *task = bpf_get_current_task_btf();
        const struct process_layout *layout = find_layout(task);
        struct scratch *scratch = scratch_get();
        __u64 n_bytes = 0;

        if (!layout || !scratch)
                return 1;

        scratch->layout = *layout;
        scratch->head.checksum = scratch->layout.checksum;
        read_thread(task, scratch);
        if (scratch->layout.runtime == RUNTIME_PYTHON)
                n_bytes = python_read_frames(scratch);
        else if (scratch->layout.runtime == RUNTIME_V8)
                n_bytes = v8_read_frames(scratch);
        barrier_var(n_bytes);
        if (n_bytes == 0 || n_bytes > RAW_FRAMES_MAX_BYTES)
                return 1;

        /* A full ring has counted this record as lost. The sample must not count a second time. */
        return bpf_perf_event_output(context, &outputs, (__u32)bpf_get_attach_cookie(context), &scratch->head,
                                     sizeof(scratch->head) + n_bytes) != -ENOSPC;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
