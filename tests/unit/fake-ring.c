#include "fake-ring.h"
#include "fixture.h"
#include <sys/mman.h>

struct ring_buffer fake_ring_open(struct fake_ring *fake, size_t size_bytes, uint64_t id)
{
        size_t page_bytes = (size_t)getpagesize();
        uint8_t *pages =
                mmap(NULL, page_bytes + size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert_ptr_not_equal(pages, MAP_FAILED);

        *fake = (struct fake_ring){
                .control = (void *)pages, .data = pages + page_bytes, .size_bytes = size_bytes, .id = id
        };
        return (struct ring_buffer){ .control = fake->control, .data = fake->data, .size_bytes = size_bytes };
}

struct ring *fake_ring_new(struct fake_ring *fake, size_t size_bytes, uint64_t id, uint32_t cpu, uint32_t recording,
                           int fd, struct share *share)
{
        struct ring *ring = ring_new(cpu, recording, fd, fake_ring_open(fake, size_bytes, id), share);

        assert_non_null(ring);
        ring->id = id;
        return ring;
}

static uint64_t put_record(struct fake_ring *fake, uint64_t head, const struct perf_event_header *record)
{
        size_t start = head & (fake->size_bytes - 1),
               first_bytes = MIN((size_t)record->size, fake->size_bytes - start);

        memcpy(fake->data + start, record, first_bytes);
        memcpy(fake->data, (const uint8_t *)record + first_bytes, record->size - first_bytes);
        return head + record->size;
}

static struct record_trailer writer_of(struct perf_event_header *record)
{
        const struct sample_head *head = (const void *)record;

        if (record->type != PERF_RECORD_SAMPLE)
                return *record_trailer(record);
        return (struct record_trailer){
                .pid = head->pid, .tid = head->tid, .time_ns = head->time_ns, .cpu = head->cpu
        };
}

bool fake_ring_write(struct fake_ring *fake, struct perf_event_header *record)
{
        uint64_t head = __atomic_load_n(&fake->control->data_head, __ATOMIC_RELAXED);
        uint64_t tail = __atomic_load_n(&fake->control->data_tail, __ATOMIC_ACQUIRE);
        size_t lost_bytes = fake->n_untold > 0 ? sizeof(struct record_lost) + sizeof(struct record_trailer) : 0;

        /* The kernel keeps one byte free. */
        if (head - tail + lost_bytes + record->size >= fake->size_bytes) {
                fake->n_lost++;
                fake->n_untold++;
                return false;
        }

        if (fake->n_untold > 0) {
                union fake_record room;
                struct record_trailer who = writer_of(record);
                who.id = fake->id;
                head = put_record(fake, head, fake_lost(&room, who, fake->n_untold));
                fake->n_untold = 0;
        }
        __atomic_store_n(&fake->control->data_head, put_record(fake, head, record), __ATOMIC_RELEASE);
        return true;
}

/* The fields begin with a header that lacks its size. The text may be NULL. */
static struct perf_event_header *build(union fake_record *room, const void *fields, size_t field_bytes,
                                       const char *text, struct record_trailer who)
{
        size_t text_bytes = text ? strlen(text) + 1 : 0;
        size_t size = field_bytes + ALIGN_TO(text_bytes, 8) + sizeof(who);

        if (size > sizeof(*room))
                abort();
        memset(room, 0, size);
        memcpy(room, fields, field_bytes);
        if (text)
                memcpy((uint8_t *)room + field_bytes, text, text_bytes);
        room->header.size = (uint16_t)size;
        memcpy((uint8_t *)room + size - sizeof(who), &who, sizeof(who));
        return &room->header;
}

struct perf_event_header *fake_sample(union fake_record *room, struct record_trailer who, uint64_t ip,
                                      const uint64_t *words, size_t n_words)
{
        size_t size = sizeof(struct sample_head) + n_words * sizeof(*words);
        struct sample_head head = { { PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, (uint16_t)size },
                                    who.id,
                                    ip,
                                    who.pid,
                                    who.tid,
                                    who.time_ns,
                                    who.cpu,
                                    0 };

        if (size > sizeof(*room))
                abort();
        memcpy(room, &head, sizeof(head));
        if (n_words > 0)
                memcpy((uint8_t *)room + sizeof(head), words, n_words * sizeof(*words));
        return &room->header;
}

struct perf_event_header *fake_comm(union fake_record *room, struct record_trailer who, const char *name, bool exec)
{
        struct record_comm comm = { .header = { .type = PERF_RECORD_COMM,
                                                .misc = exec ? PERF_RECORD_MISC_COMM_EXEC : 0 },
                                    .pid = who.pid,
                                    .tid = who.tid };
        return build(room, &comm, sizeof(comm), name, who);
}

struct perf_event_header *fake_mmap2(union fake_record *room, struct record_trailer who, uint64_t start,
                                     uint64_t length, uint64_t inode, const char *path)
{
        struct record_mmap2 mapping = {
                .header = { .type = PERF_RECORD_MMAP2, .misc = PERF_RECORD_MISC_USER },
                .pid = who.pid,
                .tid = who.tid,
                .start = start,
                .length = length,
                .major = 8,
                .minor = 1,
                .inode = inode,
                .prot = PROT_READ | PROT_EXEC,
                .flags = MAP_PRIVATE,
        };
        return build(room, &mapping, sizeof(mapping), path, who);
}

struct perf_event_header *fake_fork(union fake_record *room, struct record_trailer parent, uint32_t pid,
                                    uint32_t tid)
{
        struct record_task task = {
                { .type = PERF_RECORD_FORK }, pid, parent.pid, tid, parent.tid, parent.time_ns
        };
        return build(room, &task, sizeof(task), NULL, parent);
}

struct perf_event_header *fake_exit(union fake_record *room, struct record_trailer who, uint32_t parent_pid)
{
        struct record_task task = {
                { .type = PERF_RECORD_EXIT }, who.pid, parent_pid, who.tid, parent_pid, who.time_ns
        };
        return build(room, &task, sizeof(task), NULL, who);
}

struct perf_event_header *fake_cgroup(union fake_record *room, struct record_trailer who, uint64_t id,
                                      const char *path)
{
        struct record_cgroup cgroup = { .header.type = PERF_RECORD_CGROUP, .id = id };
        return build(room, &cgroup, sizeof(cgroup), path, who);
}

struct perf_event_header *fake_lost(union fake_record *room, struct record_trailer who, uint64_t count)
{
        struct record_lost lost = { { .type = PERF_RECORD_LOST }, who.id, count };
        return build(room, &lost, sizeof(lost), NULL, who);
}
