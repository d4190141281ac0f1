#include "rings/group.h"
#include <perfrec/generic-events.h>
#include <sys/ioctl.h>

uint64_t group_key(const struct event *leader, uint64_t cgroup_id)
{
        uint64_t key = hash_bytes(0, &cgroup_id, sizeof(cgroup_id));

        for (uint32_t i = 0; i < leader->group_size; i++)
                key = hash_bytes(key, &leader[i].attr, sizeof(leader[i].attr));
        return key;
}

/* The kernel turns a clock's frequency into this period. */
static uint64_t clock_period_ns(const struct perf_event_attr *attr)
{
        if (!attr_is_clock(attr) || attr->sample_period == 0)
                return 0;
        return attr->freq ? NS_PER_S / attr->sample_freq : attr->sample_period;
}

int group_open(const struct event *leader, struct ring_owner *ring_owner, int cgroup_fd, uint64_t cgroup_id,
               struct group **ret, struct error *error)
{
        _cleanup_(group_unrefp) struct group *group =
                malloc(sizeof(*group) + leader->group_size * sizeof(group->events[0]));
        if (!group)
                return error_no_memory(error);
        *group = (struct group){
                .references = 1,
                .ring_owner = ring_owner_ref(ring_owner),
                .key = group_key(leader, cgroup_id),
                .read_format = leader->attr.read_format,
        };

        for (uint32_t i = 0; i < leader->group_size; i++) {
                int fd = event_open(&leader[i], ring_owner->ring->cpu, cgroup_fd, i > 0 ? group->events[0].fd : -1,
                                    error);
                if (fd < 0)
                        return fd;
                group->events[group->n_events++].fd = fd;
                group->events[i].bpf_link_fd = -1;
                group->events[i].attr = leader[i].attr;
                if (ioctl(fd, PERF_EVENT_IOC_ID, &group->events[i].id) < 0 ||
                    ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring_owner->ring->fd) < 0)
                        return error_set(error, -errno, "Cannot connect event %s to its ring: %m", leader[i].name);
        }
        if (leader->attr.context_switch)
                ring_owner->ring->has_switches = true;
        *ret = TAKE_PTR(group);
        return 0;
}

struct group *group_ref(struct group *group)
{
        group->references++;
        return group;
}

void group_unref(struct group *group)
{
        if (!group || --group->references > 0)
                return;
        if (group->n_events > 0 && group_set_enabled(group, false) >= 0)
                group->ring_owner->n_lost_by_closed_events += group_read_lost(group);
        (void)group_set_bpf(group, NULL);
        while (group->n_events > 0)
                close(group->events[--group->n_events].fd);
        ring_owner_unref(group->ring_owner);
        free(group);
}

int group_set_enabled(struct group *group, bool enabled)
{
        return ioctl(group->events[0].fd, enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0) < 0 ? -errno
                                                                                                           : 0;
}

int group_set_bpf(struct group *group, struct runtime_bpf *bpf)
{
        for (uint32_t i = 0; i < group->n_events; i++) {
                int *link_fd = &group->events[i].bpf_link_fd;

                if (!bpf)
                        closep(link_fd);
                if (!bpf || *link_fd >= 0 || !attr_is_unwound(&group->events[i].attr))
                        continue;

                int output = ring_owner_open_output(group->ring_owner, bpf);
                if (output < 0)
                        return output;

                /* Tracepoints and probes take only programs of other types. */
                *link_fd = runtime_bpf_attach(bpf, group->events[i].fd, (uint32_t)output);
                if (*link_fd < 0 && *link_fd != -EINVAL)
                        return *link_fd;
        }
        return 0;
}

/* Setting the period does that, and unlike disabling and enabling it leaves the rest of the group alone. */
void group_unthrottle(const struct group *group)
{
        for (uint32_t i = 0; i < group->n_events; i++) {
                uint64_t period_ns = clock_period_ns(&group->events[i].attr);

                if (period_ns > 0)
                        (void)ioctl(group->events[i].fd, PERF_EVENT_IOC_PERIOD, &period_ns);
        }
}

/* An event reads as its value, the times, its id and its loss. A group reads through its leader, as its size, the
 * times, and then the value, id and loss of each event. */
#define READ_WORDS_MAX (3 + 3 * EVENTS_MAX)

uint64_t group_read_lost(const struct group *group)
{
        uint64_t words[READ_WORDS_MAX], n_lost = 0;
        ssize_t n_times = __builtin_popcountll(group->read_format & READ_FORMAT_TIMES);
        bool as_group = group->read_format & PERF_FORMAT_GROUP;

        if (!(group->read_format & PERF_FORMAT_LOST))
                return 0;
        for (uint32_t i = 0; i < (as_group ? 1 : group->n_events); i++) {
                ssize_t n_words = read(group->events[i].fd, words, sizeof(words)) / (ssize_t)sizeof(words[0]);
                for (ssize_t word = n_times + (as_group ? 3 : 2); word < n_words; word += 3)
                        n_lost += words[word];
        }
        return n_lost;
}

enum running group_judge_running(struct group *group)
{
        uint64_t words[READ_WORDS_MAX];

        if ((group->read_format & READ_FORMAT_TIMES) != READ_FORMAT_TIMES)
                return RUNNING_ALWAYS;

        /* A pinned event that lost its counter reads as an empty file. */
        ssize_t n_bytes = read(group->events[0].fd, words, sizeof(words));
        if (n_bytes < (ssize_t)(3 * sizeof(words[0])))
                return n_bytes == 0 ? RUNNING_NEVER : RUNNING_UNKNOWN;

        enum running running = running_judge(saturating_sub(words[1], group->enabled_ns),
                                             saturating_sub(words[2], group->running_ns));
        if (running != RUNNING_UNKNOWN) {
                group->enabled_ns = words[1];
                group->running_ns = words[2];
        }
        return running;
}
