/* The BPF program, its maps, and its place on the sampling events. Layouts are for any thread, and the rest is for
 * the manager. */
#pragma once

#include "runtimes/raw-frames.h"
#include <perfrec/macro.h>

struct runtime_bpf;

extern const bool runtime_bpf_is_built;

/* -ENOSYS if perfrecd was built without BPF, -EPERM if it lacks the privileges, -EOPNOTSUPP if the kernel is too
 * old or has no BTF. */
int runtime_bpf_load(uint32_t n_cpus, struct runtime_bpf **ret);
void runtime_bpf_free(struct runtime_bpf *bpf);

/* The iterator that looks at a blocked thread, which needs none of the rest. Returns its descriptor, or fails as
 * the above does. */
int sleeper_bpf_load(void);
/* For any thread. Returns the size of a struct sleeper_head and its call chain, or 0 if it finds no such thread. */
ssize_t sleeper_bpf_run(int program_fd, uint32_t tid, void *ret, size_t room_bytes);

/* NULL takes it away. */
int runtime_bpf_set_layout(struct runtime_bpf *bpf, uint32_t pid, const struct process_layout *layout);

/* Takes note of an open bpf-output event, and returns its number. */
int runtime_bpf_add_output(struct runtime_bpf *bpf, uint32_t cpu, int event_fd);
void runtime_bpf_remove_output(struct runtime_bpf *bpf, uint32_t output);
/* Has the program run at each sample of the event, until the descriptor that it returns is closed. */
int runtime_bpf_attach(struct runtime_bpf *bpf, int event_fd, uint32_t output);
