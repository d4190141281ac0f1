#include "fake-perf.h"

#include "fixture.h"

#include <fcntl.h>
#include <sys/syscall.h>

struct fake_perf fake_perf;

static int hardware_errno(const struct perf_event_attr *attr)
{
        if (fake_perf.errno_for_hardware != 0)
                return fake_perf.errno_for_hardware;
        if (fake_perf.lacks_pmu_in_config && attr->type == PERF_TYPE_HARDWARE && attr->config > PERF_HW_EVENT_MASK)
                return ENOENT;
        if (attr->precise_ip + fake_perf.missing_precision > 3)
                return EOPNOTSUPP;
        if (fake_perf.cannot_record_branches && (attr->sample_type & PERF_SAMPLE_BRANCH_STACK))
                return EOPNOTSUPP;
        if (fake_perf.cannot_exclude_guests && attr->exclude_guest)
                return EINVAL;
        if (fake_perf.counters > 0 && fake_perf.group_counters == fake_perf.counters)
                return EINVAL;
        fake_perf.group_counters++;
        return 0;
}

static int open_errno(const struct perf_event_attr *attr)
{
        if (fake_perf.leader_fd < 0)
                fake_perf.group_counters = 0;
        else if (attr->pinned || attr->exclusive)
                return EINVAL;

        if (fake_perf.lacks_cgroups && (attr->cgroup || (attr->sample_type & PERF_SAMPLE_CGROUP)))
                return EINVAL;
        if (fake_perf.lacks_lost && (attr->read_format & PERF_FORMAT_LOST))
                return EINVAL;
        if (fake_perf.errno_for_all != 0)
                return fake_perf.errno_for_all;
        if (cpuset_has(&fake_perf.offline, (uint32_t)fake_perf.cpu))
                return ENODEV;
        if (attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT)
                return hardware_errno(attr);

        fake_perf.n_tracepoint_opens += attr->type == PERF_TYPE_TRACEPOINT;
        return attr->sample_type & PERF_SAMPLE_BRANCH_STACK ? EOPNOTSUPP : 0;
}

long fake_syscall(long number, ...) __asm__("__wrap_syscall");

long fake_syscall(long number, ...)
{
        va_list arguments;

        assert_int_equal(number, SYS_perf_event_open);
        va_start(arguments, number);
        fake_perf.attr = *va_arg(arguments, struct perf_event_attr *);
        fake_perf.pid = va_arg(arguments, int);
        fake_perf.cpu = va_arg(arguments, int);
        fake_perf.leader_fd = va_arg(arguments, int);
        fake_perf.flags = va_arg(arguments, unsigned long);
        va_end(arguments);

        errno = open_errno(&fake_perf.attr);
        return errno != 0 ? -1 : open("/dev/null", O_RDONLY | O_CLOEXEC);
}
