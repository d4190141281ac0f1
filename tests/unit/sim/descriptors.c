#include "sim.h"
#include <poll.h>
#include <sys/eventfd.h>

/* Above any that the real kernel gives out. */
#define FIRST_FD (1 << 24)

int descriptor_open(struct sim *sim)
{
        uint32_t index = 0;

        while (sim->descriptors[index].open)
                assert_true(++index < DESCRIPTORS_MAX);
        sim->descriptors[index] = (struct descriptor){ .open = true };
        sim->n_descriptors = MAX(sim->n_descriptors, index + 1);
        return FIRST_FD + (int)index;
}

struct descriptor *descriptor_find(struct sim *sim, int fd)
{
        if (fd < FIRST_FD)
                return NULL;
        assert_true(sim->descriptors[fd - FIRST_FD].open);
        return &sim->descriptors[fd - FIRST_FD];
}

void descriptor_signal(struct descriptor *descriptor)
{
        descriptor->ready = true;
        if (descriptor->waiter)
                fiber_wake(descriptor->waiter);
}

STAND_IN(close);
int __wrap_close(int fd)
{
        struct descriptor *descriptor = descriptor_find(the_sim, fd);
        if (!descriptor)
                return __real_close(fd);

        descriptor->open = false;
        return 0;
}

STAND_IN(eventfd);
int __wrap_eventfd(UNUSED unsigned count, UNUSED int flags)
{
        return descriptor_open(the_sim);
}

STAND_IN(eventfd_write);
int __wrap_eventfd_write(int fd, UNUSED eventfd_t count)
{
        descriptor_signal(descriptor_find(the_sim, fd));
        return 0;
}

STAND_IN(eventfd_read);
int __wrap_eventfd_read(int fd, eventfd_t *ret)
{
        *ret = TAKE_STRUCT(descriptor_find(the_sim, fd)->ready);
        return 0;
}

/* It always gives way, since the others would run meanwhile on CPUs of their own. */
STAND_IN(ppoll);
int __wrap_ppoll(struct pollfd *fds, nfds_t n_fds, const struct timespec *timeout, UNUSED const sigset_t *mask)
{
        uint64_t deadline_ns = timeout ? saturating_add(the_sim->now_ns, timespec_to_ns(*timeout)) : TIME_NEVER;
        int n_ready = 0;

        for (nfds_t i = 0; i < n_fds; i++) {
                struct descriptor *descriptor = descriptor_find(the_sim, fds[i].fd);

                descriptor->waiter = fiber_self();
                if (descriptor->ready)
                        deadline_ns = 0;
        }
        fiber_wait(deadline_ns);
        for (nfds_t i = 0; i < n_fds; i++) {
                struct descriptor *descriptor = descriptor_find(the_sim, fds[i].fd);

                descriptor->waiter = NULL;
                fds[i].revents = descriptor->ready ? POLLIN : 0;
                n_ready += descriptor->ready;
                /* Unlike an eventfd, a ring says so only once. */
                descriptor->ready &= !descriptor->output;
        }
        return n_ready;
}

/* What _FORTIFY_SOURCE makes of it. */
int __wrap___ppoll_chk(struct pollfd *fds, nfds_t n_fds, const struct timespec *timeout, const sigset_t *mask);
int __wrap___ppoll_chk(struct pollfd *fds, nfds_t n_fds, const struct timespec *timeout, const sigset_t *mask)
{
        return __wrap_ppoll(fds, n_fds, timeout, mask);
}
