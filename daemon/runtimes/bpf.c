#include "runtimes/bpf.h"
#include <bpf/bpf.h>
#include <sys/stat.h>

#include <sample.skel.h>

#define OUTPUTS_PER_CPU 64U
/* PROC_PID_INIT_INO */
#define HOST_PID_NAMESPACE 0xeffffffcU

const bool runtime_bpf_is_built = true;

struct runtime_bpf {
        struct sample_bpf *skeleton;
        uint64_t used_outputs[]; /* a mask for each CPU */
};

DEFINE_CLEANUP(struct sample_bpf *, sample_bpf__destroy)

int runtime_bpf_load(uint32_t n_cpus, struct runtime_bpf **ret)
{
        struct stat pid_namespace;

        if (stat("/proc/self/ns/pid", &pid_namespace) < 0)
                pid_namespace.st_ino = HOST_PID_NAMESPACE;

        /* The verifier's reasons take pages, which only a developer wants. */
        if (!getenv("LIBBPF_LOG_LEVEL"))
                libbpf_set_print(NULL);

        _cleanup_(sample_bpf__destroyp) struct sample_bpf *skeleton = sample_bpf__open();
        _cleanup_free_ struct runtime_bpf *bpf = calloc(1, sizeof(*bpf) + n_cpus * sizeof(bpf->used_outputs[0]));
        if (!skeleton || !bpf)
                return -ENOMEM;

        skeleton->rodata->pid_namespace =
                pid_namespace.st_ino == HOST_PID_NAMESPACE ? 0 : (uint32_t)pid_namespace.st_ino;
        int r = bpf_map__set_max_entries(skeleton->maps.outputs, n_cpus * OUTPUTS_PER_CPU)
                        ?: sample_bpf__load(skeleton);
        if (r < 0)
                return r == -EPERM || r == -ENOMEM ? r : -EOPNOTSUPP;

        bpf->skeleton = TAKE_PTR(skeleton);
        *ret = TAKE_PTR(bpf);
        return 0;
}

void runtime_bpf_free(struct runtime_bpf *bpf)
{
        if (bpf)
                sample_bpf__destroy(bpf->skeleton);
        free(bpf);
}

int runtime_bpf_set_layout(struct runtime_bpf *bpf, uint32_t pid, const struct process_layout *layout)
{
        int fd = bpf_map__fd(bpf->skeleton->maps.layouts);

        return layout ? bpf_map_update_elem(fd, &pid, layout, BPF_ANY) : bpf_map_delete_elem(fd, &pid);
}

int runtime_bpf_add_output(struct runtime_bpf *bpf, uint32_t cpu, int event_fd)
{
        if (bpf->used_outputs[cpu] == UINT64_MAX)
                return -ENOSPC;

        uint32_t place = (uint32_t)__builtin_ctzll(~bpf->used_outputs[cpu]), output = cpu * OUTPUTS_PER_CPU + place;
        int r = bpf_map_update_elem(bpf_map__fd(bpf->skeleton->maps.outputs), &output, &event_fd, BPF_ANY);
        if (r < 0)
                return r;

        bpf->used_outputs[cpu] |= UINT64_C(1) << place;
        return (int)output;
}

void runtime_bpf_remove_output(struct runtime_bpf *bpf, uint32_t output)
{
        (void)bpf_map_delete_elem(bpf_map__fd(bpf->skeleton->maps.outputs), &output);
        bpf->used_outputs[output / OUTPUTS_PER_CPU] &= ~(UINT64_C(1) << output % OUTPUTS_PER_CPU);
}

int runtime_bpf_attach(struct runtime_bpf *bpf, int event_fd, uint32_t output)
{
        LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = output);

        return bpf_link_create(bpf_program__fd(bpf->skeleton->progs.perfrecd_frames), event_fd, BPF_PERF_EVENT,
                               &options);
}
