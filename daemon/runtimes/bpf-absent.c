/* For a build without BPF. Since nothing loads, the rest is never called. */
#include "runtimes/bpf.h"

const bool runtime_bpf_is_built = false;

int runtime_bpf_load(_unused_ uint32_t n_cpus, _unused_ struct runtime_bpf **ret)
{
        return -ENOSYS;
}

void runtime_bpf_free(_unused_ struct runtime_bpf *bpf)
{
}

int sleeper_bpf_load(void)
{
        return -ENOSYS;
}

ssize_t sleeper_bpf_run(_unused_ int program_fd, _unused_ uint32_t tid, _unused_ void *ret,
                        _unused_ size_t room_bytes)
{
        return -ENOSYS;
}

int runtime_bpf_set_layout(_unused_ struct runtime_bpf *bpf, _unused_ uint32_t pid,
                           _unused_ const struct process_layout *layout)
{
        return -ENOSYS;
}

int runtime_bpf_add_output(_unused_ struct runtime_bpf *bpf, _unused_ uint32_t cpu, _unused_ int event_fd)
{
        return -ENOSYS;
}

void runtime_bpf_remove_output(_unused_ struct runtime_bpf *bpf, _unused_ uint32_t output)
{
}

int runtime_bpf_attach(_unused_ struct runtime_bpf *bpf, _unused_ int event_fd, _unused_ uint32_t output)
{
        return -ENOSYS;
}
