#include "sim.h"
#include <sys/ioctl.h>
#include <sys/syscall.h>

bool event_is_live(const struct descriptor *event, uint32_t cpu)
{
        return event->enabled && event->cpu == cpu && event->dead_since_ns == 0;
}

static void publish(struct sim *sim, struct descriptor *event, struct perf_event_header *record)
{
        struct descriptor *owner = event->output;

        if (record->type == PERF_RECORD_SAMPLE)
                sim->truths.items[*(const uint64_t *)((const struct sample_head *)record + 1)].published_ns =
                        sim->now_ns;
        if (!fake_ring_write(&owner->ring, record)) {
                event->n_lost++;
                sim->courses[owner->recording].n_lost_in_rings[owner->cpu]++;
        } else if (owner->ring.control->data_head - owner->woken_head >= owner->attr.wakeup_watermark) {
                owner->woken_head = owner->ring.control->data_head;
                descriptor_signal(owner);
        }
}

void kernel_emit(const struct actor *actor, struct descriptor *event, struct perf_event_header *record)
{
        struct stall *stall = &actor->sim->stall;

        if (!actor->stalls) {
                publish(actor->sim, event, record);
                return;
        }
        stall->cpu = actor->cpu;
        stall->pid = actor->pid;
        stall->until_ns = within_ms(actor->sim, 40);
        assert_ok(array_append(&stall->events, event));
        buffer_append(&stall->records, record, record->size);
}

void kernel_end_stall(struct sim *sim)
{
        struct stall *stall = &sim->stall;
        size_t i = 0;

        if (TAKE_STRUCT(stall->pid) == 0)
                return;
        RECORD_FOREACH(record, stall->records.data, stall->records.size)
                publish(sim, stall->events.items[i++], record);
        stall->events.count = 0;
        buffer_clear(&stall->records);
}

/* Whatever is done to an event is done on its CPU, and so has to wait for a stall. */
static void interrupt(struct sim *sim, uint32_t cpu)
{
        if (sim->stall.cpu == cpu)
                kernel_end_stall(sim);
}

void kernel_lose_cpu(struct sim *sim, uint32_t cpu)
{
        interrupt(sim, cpu);
        DESCRIPTOR_FOREACH(event, sim)
        if (event->cpu == cpu && event->dead_since_ns == 0)
                event->dead_since_ns = sim->now_ns;
}

/* The world moves on between any two system calls. */
static void take_time(struct sim *sim)
{
        if (one_in(sim, 6))
                fiber_sleep(within_ms(sim, 4));
}

STAND_IN(syscall);
long __wrap_syscall(long number, ...)
{
        struct sim *sim = the_sim;
        va_list arguments;

        if (number == SYS_sched_setattr)
                return 0;
        assert_int_equal(number, SYS_perf_event_open);
        va_start(arguments, number);
        const struct perf_event_attr *attr = va_arg(arguments, struct perf_event_attr *);
        (void)va_arg(arguments, int);
        uint32_t cpu = (uint32_t)va_arg(arguments, int);
        va_end(arguments);

        take_time(sim);
        if (!sim->cpus[cpu].online || (sim->may_refuse && one_in(sim, 15))) {
                errno = sim->cpus[cpu].online ? ENOMEM : ENODEV;
                return -1;
        }

        int fd = descriptor_open(sim);
        *descriptor_find(sim, fd) = (struct descriptor){
                .open = true, .attr = *attr, .id = 1000 + sim->n_events++, .cpu = cpu, .enabled = !attr->disabled
        };
        return fd;
}

STAND_IN(ioctl);
int __wrap_ioctl(int fd, unsigned long request, ...)
{
        struct descriptor *event = descriptor_find(the_sim, fd);
        va_list arguments;

        va_start(arguments, request);
        if (request == PERF_EVENT_IOC_ID) {
                *va_arg(arguments, uint64_t *) = event->id;
        } else if (request == PERF_EVENT_IOC_SET_OUTPUT) {
                event->output = descriptor_find(the_sim, va_arg(arguments, int));
                assert_int_equal(event->output->cpu, event->cpu);
        } else {
                assert_true(request == PERF_EVENT_IOC_ENABLE || request == PERF_EVENT_IOC_DISABLE);
                interrupt(the_sim, event->cpu);
                event->enabled = request == PERF_EVENT_IOC_ENABLE;
        }
        va_end(arguments);
        take_time(the_sim);
        return 0;
}

STAND_IN(read);
ssize_t __wrap_read(int fd, void *data, size_t n_bytes)
{
        const struct descriptor *event = descriptor_find(the_sim, fd);
        if (!event)
                return __real_read(fd, data, n_bytes);

        interrupt(the_sim, event->cpu);
        uint64_t enabled_ns = event->dead_since_ns ?: take_instant(the_sim);
        const uint64_t words[] = { 0, event->attr.read_format & PERF_FORMAT_ID ? event->id : enabled_ns,
                                   event->n_lost };
        memcpy(data, words, sizeof(words));
        take_time(the_sim);
        return sizeof(words);
}

STAND_IN(ring_buffer_map);
int __wrap_ring_buffer_map(int event_fd, size_t size_bytes, struct ring_buffer *ret)
{
        struct descriptor *event = descriptor_find(the_sim, event_fd);

        event->output = event;
        *ret = fake_ring_open(&event->ring, size_bytes, event->id);
        return 0;
}

/* No kernel knows whose a ring is, but the truth has to. */
STAND_IN(drain_add);
int __wrap_drain_add(struct drain *drain, struct ring *ring)
{
        descriptor_find(the_sim, ring->fd)->recording = ring->recording;
        return __real_drain_add(drain, ring);
}
