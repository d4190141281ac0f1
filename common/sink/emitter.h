/* Builds the records that a sink adds to the samples, and keeps the file's clock. A record is appended whole or,
 * with -ENOMEM, not at all. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/description.h>
#include <perfrec/jit.h>
#include <perfrec/own-record.h>
#include <perfrec/touch.h>

/* How long before a sample its synthesized records start. */
#define EMITTER_LEAD_NS 64U

struct emitter {
        struct buffer records;
        struct description *description; /* NULL between files */
        struct build_id_list build_ids;
        struct jit_client jit;
        struct touch_listener listener;
        struct u64map touched; /* hashes of the ids that the listener has heard of, alone and with each pid */
        uint64_t last_ns;      /* of the newest record */
        uint64_t generation; /* rises with each record but a sample, and each file: with all that a reader learns or
                                forgets */
        /* The record that synthesized records are being made for. */
        uint64_t due_ns, lead_ns;
        uint32_t cpu;
};

static inline uint64_t emitter_id(const struct emitter *emitter, uint32_t event, uint32_t cpu)
{
        const struct file_event *described = &emitter->description->events.items[event];

        return described->ids.items[cpu < described->ids.count ? cpu : 0];
}

/* Records synthesized from here on are stamped within the lead before this time. */
static inline void emitter_aim(struct emitter *emitter, uint64_t time_ns, uint64_t lead_ns, uint32_t cpu)
{
        /* Readers take time 0 for "no time". */
        emitter->due_ns = MAX(time_ns, MAX(emitter->last_ns, 1));
        emitter->lead_ns = lead_ns;
        emitter->cpu = cpu;
}

/* Room at the end of the records, which the caller counts in. NULL without memory. */
static inline void *emitter_reserve(struct emitter *emitter, size_t n_bytes)
{
        struct buffer *records = &emitter->records;

        if (n_bytes <= records->capacity - records->size)
                return records->data + records->size;

        void *room = buffer_reserve(records, n_bytes);
        records->failed = false;
        return room;
}

/* Tells the listener, unless it knows. */
void emitter_touch(struct emitter *emitter, const struct view *view, const struct mapping *piece);

/* The key of a JIT's code, whose piece then gets the offset of its epoch, or else 0. The view may be NULL. */
uint64_t emitter_jit_key(const struct emitter *emitter, const struct view *view, struct mapping *piece,
                         bool identified);

/* These write synthesized records. */
int emit_fork(struct emitter *emitter, uint32_t pid, uint32_t tid, uint32_t parent_pid);
int emit_comm(struct emitter *emitter, uint32_t pid, uint32_t tid, const char *name);
/* The view is NULL for kernel code. Unless identified, a file gets a placeholder for its id. */
int emit_mapping(struct emitter *emitter, const struct view *view, const struct mapping *piece, bool identified,
                 uint64_t jit_key);
int emit_unregister(struct emitter *emitter, const struct mapping *piece);
int emit_own(struct emitter *emitter, enum own_kind kind, const void *payload, size_t n_bytes);
int emit_cgroup(struct emitter *emitter, uint64_t id, const char *path);
int emit_thread_cgroup(struct emitter *emitter, const struct own_thread_cgroup *entry);

/* These get the time that was aimed at. The copy is of a record with a trailer, and NULL without memory. */
struct perf_event_header *emit_copy(struct emitter *emitter, const struct perf_event_header *record,
                                    uint32_t event);
int emit_loss(struct emitter *emitter, uint64_t count);
#define EMITTER_LOSS_BYTES                                                                                         \
        (sizeof(struct record_lost) + sizeof(struct record_lost_samples) + 2 * sizeof(struct record_trailer))
