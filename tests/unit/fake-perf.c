#include "fake-perf.h"

#include "fixture.h"

#include <fcntl.h>
#include <perfrec/buffer.h>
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
        if (fake_perf.cannot_copy_stacks && attr->sample_type & PERF_SAMPLE_STACK_USER)
                return EOPNOTSUPP;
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

int fake_perf_reading(uint64_t read_format, uint32_t n_events, uint64_t enabled_ns, uint64_t running_ns,
                      uint64_t n_lost)
{
        _cleanup_(buffer_done) struct buffer words = { 0 };
        bool as_group = read_format & PERF_FORMAT_GROUP;
        const uint64_t value = 1000, id = 77;
        int ends[2];

        buffer_append_u64(&words, as_group ? n_events : value);
        if (read_format & PERF_FORMAT_TOTAL_TIME_ENABLED)
                buffer_append_u64(&words, enabled_ns);
        if (read_format & PERF_FORMAT_TOTAL_TIME_RUNNING)
                buffer_append_u64(&words, running_ns);
        for (uint32_t i = 0; i < (as_group ? n_events : 1); i++) {
                if (as_group)
                        buffer_append_u64(&words, value);
                buffer_append_u64(&words, id);
                buffer_append_u64(&words, n_lost);
        }

        assert_ok(pipe2(ends, O_CLOEXEC));
        assert_int_equal(write(ends[1], words.data, words.size), words.size);
        close(ends[1]);
        return ends[0];
}
