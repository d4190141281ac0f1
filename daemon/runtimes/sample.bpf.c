/* Runs at each sample, before the kernel writes it. For a process that has a layout, it has that runtime's part
 * copy the raw frames, and writes them into the sample's ring. */
#include "sample.bpf.h"

#include "python/python.bpf.h"
#include "sleeper.bpf.h"
#include "task.bpf.h"
#include "v8/v8.bpf.h"
#include <perfrec/runtime-kind.h>

#define ENOSPC 28
#define PF_FORKNOEXEC 0x40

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

static __always_inline const struct process_layout *find_layout(struct task_struct *task)
{
        __u32 pid = pid_of(task);
        const struct process_layout *layout = bpf_map_lookup_elem(&layouts, &pid);

        if (layout || !(task->group_leader->flags & PF_FORKNOEXEC))
                return layout;
        pid = pid_of(task->real_parent);
        return bpf_map_lookup_elem(&layouts, &pid);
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
        read_thread(task, &scratch->thread);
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
