#include "events/refusal.h"

#include <perfrec/generic-events.h>

#include <inttypes.h>
#include <perfrec/file.h>
#include <sys/capability.h>
#include <sys/resource.h>

static int64_t sysctl_read(int root_fd, const char *name, int64_t otherwise)
{
        int64_t value;

        return file_read_i64(root_fd, PATH_FORMAT("proc/sys/kernel/%s", name), &value) < 0 ? otherwise : value;
}

static bool has_capability(cap_t capabilities, cap_value_t capability)
{
        cap_flag_value_t value;

        return cap_get_flag(capabilities, capability, CAP_EFFECTIVE, &value) == 0 && value == CAP_SET;
}

struct open_limits open_limits_read(int root_fd)
{
        struct rlimit descriptors = { 0 };
        cap_t capabilities = cap_get_proc();

        getrlimit(RLIMIT_NOFILE, &descriptors);
        struct open_limits limits = {
                .paranoid = sysctl_read(root_fd, "perf_event_paranoid", 2),
                .max_sample_rate_hz = sysctl_read(root_fd, "perf_event_max_sample_rate", 100000),
                .max_stack_frames = sysctl_read(root_fd, "perf_event_max_stack", PERF_MAX_STACK_DEPTH),
                .max_descriptors = descriptors.rlim_cur,
                .has_perfmon = has_capability(capabilities, CAP_PERFMON),
                .has_sys_admin = has_capability(capabilities, CAP_SYS_ADMIN),
        };
        cap_free(capabilities);
        return limits;
}

static int explain_denial(const struct perf_event_attr *attr, int code, const struct open_limits *limits,
                          struct error *error)
{
        /* Up to here anyone may watch a whole CPU, or read the payload of its tracepoints. */
        int open_level = attr->type == PERF_TYPE_TRACEPOINT ? -1 : 0;

        /* Debian's and Ubuntu's kernels add levels above 2. */
        if (limits->paranoid > 2 && !limits->has_sys_admin)
                return error_set(error, code,
                                 "%m: kernel.perf_event_paranoid is %" PRId64
                                 ", where CAP_PERFMON is not enough; either run 'sysctl "
                                 "kernel.perf_event_paranoid=2'%s, or grant CAP_SYS_ADMIN",
                                 limits->paranoid, limits->has_perfmon ? "" : " and grant CAP_PERFMON");
        if (limits->paranoid > open_level && !limits->has_perfmon && !limits->has_sys_admin)
                return error_set(error, code,
                                 "%m: kernel.perf_event_paranoid is %" PRId64
                                 "; grant CAP_PERFMON (CAP_SYS_ADMIN before Linux 5.8), or run 'sysctl "
                                 "kernel.perf_event_paranoid=%d'",
                                 limits->paranoid, open_level);
        return error_set(error, code,
                         "%m, though kernel.perf_event_paranoid (%" PRId64
                         ") admits this process: a seccomp filter, a security module or kernel lockdown forbids "
                         "it, its capabilities count only in a user namespace, or %s",
                         limits->paranoid,
                         limits->has_sys_admin ? "the event may not be sampled" : "the event needs CAP_SYS_ADMIN");
}

static int explain_unsupported(const struct event *event, int code, const struct open_limits *limits,
                               struct error *error)
{
        const struct perf_event_attr *attr = &event->attr;

        if (code == -EINVAL && attr->freq && attr->sample_freq > (uint64_t)limits->max_sample_rate_hz)
                return error_set(error, code,
                                 "%" PRIu64 " Hz is above kernel.perf_event_max_sample_rate, which is %" PRId64,
                                 (uint64_t)attr->sample_freq, limits->max_sample_rate_hz);
        if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
                return error_set(error, code,
                                 "%m: lbr call graphs need a hardware event and a CPU that records call stacks; "
                                 "try fp or dwarf");
        if (attr->precise_ip > 0 && !event->highest_precision)
                return error_set(error, code,
                                 "%m: the PMU may lack this precision; :P takes the highest that it has");
        if (event->group_size == 0)
                return error_set(error, code,
                                 "%m: its group may need more counters than the PMU has, or span two PMUs");
        return error_set(error, code, "%m: its PMU cannot take samples, or not with these terms and modifiers");
}

static int explain_cause(const struct event *event, int code, const struct open_limits *limits, struct error *error)
{
        bool is_hardware = type_is_generic_hardware(event->attr.type) || event->attr.type == PERF_TYPE_RAW;

        switch (-code) {
        case EACCES:
        case EPERM:
                return explain_denial(&event->attr, code, limits, error);
        case EINVAL:
        case EOPNOTSUPP:
                return explain_unsupported(event, code, limits, error);
        case ENOENT:
                return error_set(
                        error, code, "%s",
                        is_hardware
                                ? "this machine has no hardware counter for it; virtual machines often have none"
                                : "this kernel does not have the event, or its cgroup is gone");
        case ENODEV:
                return error_set(error, code, "the CPU is offline");
        case EMFILE:
                return error_set(error, code,
                                 "%m: each event takes a descriptor on each CPU; raise RLIMIT_NOFILE "
                                 "(LimitNOFILE=, ulimit -n), which is %" PRIu64,
                                 limits->max_descriptors);
        case ENFILE:
                return error_set(error, code, "%m: raise the sysctl fs.file-max");
        case EOVERFLOW:
                return error_set(error, code,
                                 "%u frames are more than kernel.perf_event_max_stack, which is %" PRId64,
                                 event->attr.sample_max_stack, limits->max_stack_frames);
        case EBUSY:
                return error_set(error, code, "%m: another user has the PMU to itself");
        case ENOSYS:
                return error_set(
                        error, code,
                        "%m: the kernel lacks CONFIG_PERF_EVENTS, or a seccomp filter hides perf_event_open");
        default:
                return error_set(error, code, "%m");
        }
}

int refusal_explain(const struct event *event, int code, const struct open_limits *limits, struct error *error)
{
        explain_cause(event, code, limits, error);
        return error_prefix(error, code, "cannot open %s", event->name);
}
