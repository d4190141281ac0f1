#include "events/open.h"

#include "events/refusal.h"

#include <fcntl.h>
#include <sys/syscall.h>

int attr_open(const struct perf_event_attr *wanted, uint32_t cpu, int cgroup_fd, int leader_fd)
{
        unsigned long flags = PERF_FLAG_FD_CLOEXEC | (cgroup_fd >= 0 ? PERF_FLAG_PID_CGROUP : 0);
        struct perf_event_attr attr = *wanted;

        attr.disabled = leader_fd < 0;
        long fd = syscall(SYS_perf_event_open, &attr, cgroup_fd >= 0 ? cgroup_fd : -1, (int)cpu, leader_fd, flags);
        return fd < 0 ? -errno : (int)fd;
}

int event_open(const struct event *event, uint32_t cpu, int cgroup_fd, int leader_fd, struct error *error)
{
        int fd = attr_open(&event->attr, cpu, cgroup_fd, leader_fd);
        if (fd >= 0)
                return fd;

        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
        struct open_limits limits = open_limits_read(root_fd);
        return refusal_explain(event, fd, &limits, error);
}
