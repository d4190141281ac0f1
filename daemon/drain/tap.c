#include "drain/tap.h"
#include <perfrec/quantity.h>
#include <sys/sysmacros.h>

#define BATCH_MAX_BYTES (256 * KIB)
/* Room for the longest side-band record behind a LOST record. With less to spare, the kernel may have dropped one.
 */
#define SIDE_BAND_HEADROOM_BYTES (PATH_MAX + 256)

/* The same for a switch record. */
#define SWITCH_HEADROOM_BYTES 256U

struct tap *tap_new(uint32_t cpu, uint32_t recording, int fd, struct ring ring, struct share *share)
{
        struct tap *tap = aligned_alloc(_Alignof(struct tap), sizeof(*tap));
        if (!tap) {
                ring_unmap(&ring);
                closep(&fd);
                return NULL;
        }

        *tap = (struct tap){ .references = 1,
                             .cpu = cpu,
                             .recording = recording,
                             .fd = fd,
                             .share = share_ref(share),
                             .ring = ring };
        return tap;
}

struct tap *tap_ref(struct tap *tap)
{
        tap->references++;
        return tap;
}

void tap_unref(struct tap *tap)
{
        if (!tap || --tap->references > 0)
                return;
        ring_unmap(&tap->ring);
        closep(&tap->fd);
        share_unref(tap->share);
        free(tap);
}

static struct record_shortfall *shortfall_at(struct tap *tap, uint64_t time_ns)
{
        if (tap->shortfall.header.size == 0)
                tap->shortfall = (struct record_shortfall){
                        .header = { .type = RECORD_SHORTFALL, .size = sizeof(tap->shortfall) },
                        .trailer = { .time_ns = time_ns, .cpu = tap->cpu },
                };
        return &tap->shortfall;
}

/* It goes out whatever the share says: it is small, and it is how the accounts stay whole. */
static void send_shortfall(struct tap *tap, const struct tap_client *client)
{
        struct batch *batch = tap->shortfall.header.size > 0 ? batch_new(tap, sizeof(tap->shortfall)) : NULL;
        if (!batch)
                return;

        memcpy(batch->data, &tap->shortfall, batch->size);
        tap->shortfall.header.size = 0;
        client->deliver(client->context, batch);
}

static uint64_t peek_word(const struct tap *tap, size_t offset)
{
        uint64_t word;
        ring_copy(&tap->ring, offset, &word, sizeof(word));
        return word;
}

static uint64_t peek_time_ns(const struct tap *tap, size_t offset)
{
        struct perf_event_header header;

        ring_copy(&tap->ring, offset, &header, sizeof(header));
        if (header.type == PERF_RECORD_SAMPLE)
                return peek_word(tap, offset + offsetof(struct sample_head, time_ns));
        return peek_word(tap, offset + header.size - sizeof(struct record_trailer) +
                                      offsetof(struct record_trailer, time_ns));
}

/* Counts the records instead of copying them. */
static void count_dropped(struct tap *tap, size_t n_bytes)
{
        struct perf_event_header header;

        for (size_t offset = 0; offset < n_bytes; offset += header.size) {
                ring_copy(&tap->ring, offset, &header, sizeof(header));
                bool is_sample = header.type == PERF_RECORD_SAMPLE;
                uint64_t time_ns = peek_time_ns(tap, offset);
                struct record_shortfall *shortfall = shortfall_at(tap, time_ns);

                /* A gap counts from the first record. Mere counts go by the last, since the first may predate a
                 * capture, which would then never hear of them. */
                if (tap->recording != SIDE_BAND && shortfall->gap_until_ns == 0)
                        shortfall->trailer.time_ns = time_ns;

                if (header.type == PERF_RECORD_LOST)
                        shortfall->n_lost += peek_word(tap, offset + offsetof(struct record_lost, count));
                else if (header.type == PERF_RECORD_LOST_SAMPLES)
                        shortfall->n_lost_by_pmu +=
                                peek_word(tap, offset + offsetof(struct record_lost_samples, count));
                else if (header.type == PERF_RECORD_THROTTLE)
                        shortfall->n_throttled++;
                else if (is_sample || tap->recording == SIDE_BAND)
                        shortfall->n_dropped++;
        }
}

static struct binary *binary_for_record(struct batch *batch, struct record_mmap2 *record)
{
        struct binary *binary = binary_from_user_path(record->path, record_trailer(&record->header)->time_ns);
        if (!binary)
                return NULL;
        if (array_append(&batch->binaries, binary) < 0) {
                binary_unref(binary);
                return NULL;
        }
        binary->device = makedev(record->major, record->minor);
        binary->inode = record->inode;
        return binary;
}

/* Returns the time of the last record. */
static uint64_t show_mappings(struct batch *batch, const struct tap_client *client)
{
        uint64_t last_ns = 0;

        RECORD_FOREACH(header, batch->data, batch->size) {
                last_ns = batch_record_time_ns(header);
                if (client->execed && header->type == PERF_RECORD_COMM &&
                    (header->misc & PERF_RECORD_MISC_COMM_EXEC))
                        client->execed(client->context, ((const struct record_comm *)header)->pid);
                if (header->type != PERF_RECORD_MMAP2)
                        continue;

                /* We never ask for build-ids, but older kernels leak the flag from listeners that do. */
                header->misc &= (uint16_t)~PERF_RECORD_MISC_MMAP_BUILD_ID;
                struct record_mmap2 *record = (void *)header;
                struct mapping mapping = {
                        .start = record->start,
                        .end = record->start + record->length,
                        .file_offset = record->file_offset,
                        .prot = record->prot,
                        .flags = record->flags,
                        .binary = binary_for_record(batch, record),
                };
                record->generation = (uintptr_t)mapping.binary;
                if (mapping.binary && binary_state(mapping.binary) == BINARY_PENDING)
                        client->mapped(client->context, record->pid, record->tid, &mapping);
        }
        return last_ns;
}

/* Copies or counts the records and releases them. Says how full the ring was at worst while it held them. */
static struct batch *take_span(struct tap *tap, size_t n_bytes, size_t *ret_fill_bytes)
{
        uint64_t start = tap->ring.tail;
        struct share *share = tap->share;
        size_t stack_limit_bytes = trim_stack_limit_bytes(share->used_bytes, share->limit_bytes);
        struct batch *batch = share_has_room(share) ? batch_new(tap, n_bytes) : NULL;

        if (batch && share->trim.apply)
                batch = batch_shrink(batch,
                                     trim_copy(&share->trim, &tap->ring, n_bytes, stack_limit_bytes, batch->data));
        else if (batch)
                ring_copy(&tap->ring, 0, batch->data, n_bytes);
        else
                count_dropped(tap, n_bytes);
        ring_release(&tap->ring, n_bytes);
        *ret_fill_bytes = (size_t)(ring_head(&tap->ring) - start);
        return batch;
}

static uint64_t last_time_ns(struct batch *batch)
{
        uint64_t last_ns = 0;

        RECORD_FOREACH(header, batch->data, batch->size)
                last_ns = batch_record_time_ns(header);
        return last_ns;
}

/* The gap goes out by itself, ahead of the counts, which have a later time. Without memory, they stay together. */
static void send_gap_ahead(struct tap *tap, uint64_t from_ns, const struct tap_client *client)
{
        struct record_shortfall counts = TAKE_STRUCT(tap->shortfall);

        from_ns = MIN(from_ns, counts.trailer.time_ns);
        shortfall_at(tap, from_ns)->gap_until_ns = counts.gap_until_ns;
        send_shortfall(tap, client);
        if (tap->shortfall.header.size > 0)
                counts.trailer.time_ns = from_ns;
        tap->shortfall = counts;
}

/* A missing switch record would make a sleep endless, and the LOST record comes too late to prevent that. What a
 * full ring has lost lies behind all that it holds. */
static void drain_samples(struct tap *tap, uint64_t head, const struct tap_client *client)
{
        size_t fill_bytes;
        uint64_t first_ns = tap->has_switches ? peek_time_ns(tap, 0) : 0;
        struct batch *batch = take_span(tap, ring_span(&tap->ring, head, BATCH_MAX_BYTES), &fill_bytes);

        tap->has_overflowed |= fill_bytes + SWITCH_HEADROOM_BYTES > tap->ring.size_bytes;
        bool gap = tap->has_switches && (!batch || (tap->has_overflowed && tap->ring.tail == head));
        uint64_t last_ns = gap && batch ? last_time_ns(batch) : 0;

        if (batch)
                client->deliver(client->context, batch);
        if (gap)
                shortfall_at(tap, last_ns)->gap_until_ns = client->now_ns(client->context);
        if (gap && !batch)
                send_gap_ahead(tap, first_ns, client);
        if (tap->ring.tail == head)
                tap->has_overflowed = false;
        if (fill_bytes + RECORD_MAX_BYTES > tap->ring.size_bytes)
                tap->was_full = true;
}

/* A LOST record appears only ahead of the next record that fits, which may be long after the samples that the loss
 * misleads. So a ring that was ever nearly full counts as having lost records from that point on. */
static void drain_side_band(struct tap *tap, uint64_t head, const struct tap_client *client)
{
        size_t fill_bytes, safe_bytes = tap->ring.size_bytes - SIDE_BAND_HEADROOM_BYTES;
        struct batch *batch = take_span(tap, ring_span(&tap->ring, head, safe_bytes), &fill_bytes);
        bool gap = !batch || fill_bytes > safe_bytes;
        uint64_t last_ns = 0;

        if (batch) {
                last_ns = show_mappings(batch, client);
                client->deliver(client->context, batch);
        }
        if (gap) {
                shortfall_at(tap, last_ns)->gap_until_ns = client->now_ns(client->context);
                tap->was_full = true;
        }
}

size_t tap_drain(struct tap *tap, const struct tap_client *client)
{
        uint64_t start = tap->ring.tail, head = ring_head(&tap->ring);

        for (;;) {
                send_shortfall(tap, client);
                if (tap->ring.tail == head)
                        return (size_t)(head - start);
                if (tap->recording == SIDE_BAND)
                        drain_side_band(tap, head, client);
                else
                        drain_samples(tap, head, client);
        }
}
