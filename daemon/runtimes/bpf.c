#include "runtimes/bpf.h"
#include <bpf/bpf.h>
#include <fcntl.h>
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

static struct sample_bpf *open_skeleton(void)
{
        struct stat pid_namespace;

        if (stat("/proc/self/ns/pid", &pid_namespace) < 0)
                pid_namespace.st_ino = HOST_PID_NAMESPACE;

        /* The verifier's reasons take pages, which only a developer wants. */
        if (!getenv("LIBBPF_LOG_LEVEL"))
                libbpf_set_print(NULL);

        struct sample_bpf *skeleton = sample_bpf__open();
        if (skeleton)
                skeleton->rodata->pid_namespace =
                        pid_namespace.st_ino == HOST_PID_NAMESPACE ? 0 : (uint32_t)pid_namespace.st_ino;
        return skeleton;
}

static int load_skeleton(struct sample_bpf *skeleton, struct bpf_program *left_out)
{
        int r = bpf_program__set_autoload(left_out, false) ?: sample_bpf__load(skeleton);

        return r >= 0 || r == -EPERM || r == -ENOMEM ? r : -EOPNOTSUPP;
}

int runtime_bpf_load(uint32_t n_cpus, struct runtime_bpf **ret)
{
        _cleanup_(sample_bpf__destroyp) struct sample_bpf *skeleton = open_skeleton();
        _cleanup_free_ struct runtime_bpf *bpf = calloc(1, sizeof(*bpf) + n_cpus * sizeof(bpf->used_outputs[0]));
        if (!skeleton || !bpf)
                return -ENOMEM;

        int r = bpf_map__set_max_entries(skeleton->maps.outputs, n_cpus * OUTPUTS_PER_CPU)
                        ?: load_skeleton(skeleton, skeleton->progs.perfrecd_sleeper);
        if (r < 0)
                return r;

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

int sleeper_bpf_load(void)
{
        _cleanup_(sample_bpf__destroyp) struct sample_bpf *skeleton = open_skeleton();
        struct bpf_map *map;

        if (!skeleton)
                return -ENOMEM;
        bpf_object__for_each_map(map, skeleton->obj)(void) bpf_map__set_autocreate(map, bpf_map__is_internal(map));

        int r = load_skeleton(skeleton, skeleton->progs.perfrecd_frames);
        if (r < 0)
                return r;

        int fd = fcntl(bpf_program__fd(skeleton->progs.perfrecd_sleeper), F_DUPFD_CLOEXEC, 3);
        return fd < 0 ? -errno : fd;
}

ssize_t sleeper_bpf_run(int program_fd, uint32_t tid, void *ret, size_t room_bytes)
{
        /* The member "task" of union bpf_iter_link_info, which headers before Linux 6.1 lack. */
        uint32_t task[4] = { tid };
        LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = (void *)task, .iter_info_len = sizeof(task));

        _cleanup_close_ int link_fd = bpf_link_create(program_fd, 0, BPF_TRACE_ITER, &options);
        _cleanup_close_ int fd = link_fd < 0 ? link_fd : bpf_iter_create(link_fd);
        if (fd < 0)
                return fd;

        ssize_t n_bytes = read(fd, ret, room_bytes);
        return n_bytes < 0 ? -errno : n_bytes;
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
