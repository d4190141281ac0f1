#include "rings/ring.h"
#include <perfrec/quantity.h>
#include <sys/sysmacros.h>

#define BATCH_MAX_BYTES (256 * KIB)
/* Room for the longest side-band record behind a LOST record. With less to spare, the kernel may have dropped one.
 */
#define SIDE_BAND_HEADROOM_BYTES (PATH_MAX + 256)

/* The same for a switch record. */
#define SWITCH_HEADROOM_BYTES 256U

struct share *share_new(size_t limit_bytes)
{
        struct share *share = malloc(sizeof(*share));
        if (share)
                *share = (struct share){ .references = 1, .limit_bytes = limit_bytes };
        return share;
}

struct share *share_ref(struct share *share)
{
        share->references++;
        return share;
}

void share_unref(struct share *share)
{
        if (share && --share->references == 0)
                free(share);
}

bool share_has_room(const struct share *share)
{
        return share->used_bytes < share->limit_bytes;
}

struct batch *batch_new(struct ring *ring, size_t n_bytes)
{
        struct batch *batch = malloc(sizeof(*batch) + n_bytes);
        if (!batch)
                return NULL;

        *batch = (struct batch){ .ring = ring_ref(ring), .size = n_bytes };
        ring->share->used_bytes += sizeof(*batch) + n_bytes;
        return batch;
}

/* Gives back what is beyond this size. The batch may move. */
static struct batch *batch_shrink(struct batch *batch, size_t n_bytes)
{
        batch->ring->share->used_bytes -= batch->size - n_bytes;
        batch->size = n_bytes;
        return realloc(batch, sizeof(*batch) + n_bytes) ?: batch;
}

struct batch *batch_free(struct batch *batch)
{
        struct batch *next = batch->next;

        ARRAY_FOREACH(binary, &batch->binaries)
                binary_unref(*binary);
        array_done(&batch->binaries);
        batch->ring->share->used_bytes -= sizeof(*batch) + batch->size;
        ring_unref(batch->ring);
        free(batch);
        return next;
}

struct ring *ring_new(uint32_t cpu, uint32_t recording, int fd, struct ring_buffer buffer, struct share *share)
{
        struct ring *ring = aligned_alloc(_Alignof(struct ring), sizeof(*ring));
        if (!ring) {
                ring_buffer_unmap(&buffer);
                closep(&fd);
                return NULL;
        }

        *ring = (struct ring){ .references = 1,
                               .cpu = cpu,
                               .recording = recording,
                               .fd = fd,
                               .share = share_ref(share),
                               .buffer = buffer };
        return ring;
}

struct ring *ring_ref(struct ring *ring)
{
        ring->references++;
        return ring;
}

void ring_unref(struct ring *ring)
{
        if (!ring || --ring->references > 0)
                return;
        ring_buffer_unmap(&ring->buffer);
        closep(&ring->fd);
        share_unref(ring->share);
        buffer_done(&ring->raw_frames.record);
        trim_rules_free(ring->trim_rules);
        trim_rules_free(ring->next_trim_rules);
        free(ring);
}

void ring_set_trim_rules(struct ring *ring, struct trim_rules *rules)
{
        trim_rules_free(atomic_exchange(&ring->next_trim_rules, rules));
}

static struct record_shortfall *shortfall_at(struct ring *ring, uint64_t time_ns)
{
        if (ring->shortfall.header.size == 0)
                ring->shortfall = (struct record_shortfall){
                        .header = { .type = RECORD_SHORTFALL, .size = sizeof(ring->shortfall) },
                        .trailer = { .time_ns = time_ns, .cpu = ring->cpu },
                };
        return &ring->shortfall;
}

/* It goes out whatever the share says: it is small, and it is how the accounts stay whole. */
static void send_shortfall(struct ring *ring, const struct ring_client *client)
{
        struct batch *batch = ring->shortfall.header.size > 0 ? batch_new(ring, sizeof(ring->shortfall)) : NULL;
        if (!batch)
                return;

        memcpy(batch->data, &ring->shortfall, batch->size);
        ring->shortfall.header.size = 0;
        client->deliver(client->context, batch);
}

static uint64_t peek_word(const struct ring *ring, size_t offset)
{
        uint64_t word;
        ring_buffer_copy(&ring->buffer, offset, &word, sizeof(word));
        return word;
}

static uint64_t peek_time_ns(const struct ring *ring, size_t offset)
{
        struct perf_event_header header;

        ring_buffer_copy(&ring->buffer, offset, &header, sizeof(header));
        if (header.type == PERF_RECORD_SAMPLE)
                return peek_word(ring, offset + offsetof(struct sample_head, time_ns));
        return peek_word(ring, offset + header.size - sizeof(struct record_trailer) +
                                       offsetof(struct record_trailer, time_ns));
}

/* Counts the records instead of copying them. */
static void count_dropped(struct ring *ring, size_t n_bytes)
{
        struct perf_event_header header;

        buffer_clear(&ring->raw_frames.record);
        for (size_t offset = 0; offset < n_bytes; offset += header.size) {
                ring_buffer_copy(&ring->buffer, offset, &header, sizeof(header));
                bool is_sample = header.type == PERF_RECORD_SAMPLE;
                if (is_sample && peek_word(ring, offset + offsetof(struct sample_head, id)) == ring->raw_frames.id)
                        continue;

                uint64_t time_ns = peek_time_ns(ring, offset);
                struct record_shortfall *shortfall = shortfall_at(ring, time_ns);

                /* A gap counts from the first record. Mere counts go by the last, since the first may predate a
                 * capture, which would then never hear of them. */
                if (ring->recording != SIDE_BAND && shortfall->gap_until_ns == 0)
                        shortfall->trailer.time_ns = time_ns;

                if (header.type == PERF_RECORD_LOST)
                        shortfall->n_lost += peek_word(ring, offset + offsetof(struct record_lost, count));
                else if (header.type == PERF_RECORD_LOST_SAMPLES)
                        shortfall->n_lost_by_pmu +=
                                peek_word(ring, offset + offsetof(struct record_lost_samples, count));
                else if (header.type == PERF_RECORD_THROTTLE)
                        shortfall->n_throttled++;
                else if (is_sample || ring->recording == SIDE_BAND)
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
        binary->generation = record->generation;
        return binary;
}

/* Returns the time of the last record. */
static uint64_t show_mappings(struct batch *batch, const struct ring_client *client)
{
        uint64_t last_ns = 0;

        RECORD_FOREACH(header, batch->data, batch->size) {
                last_ns = batch_record_time_ns(header);
                if (client->execed && header->type == PERF_RECORD_COMM &&
                    (header->misc & PERF_RECORD_MISC_COMM_EXEC))
                        client->execed(client->context, ((const struct record_comm *)header)->pid);
                const struct record_task *task = (const void *)header;
                if (client->exited && header->type == PERF_RECORD_EXIT && task->pid == task->tid)
                        client->exited(client->context, task->pid);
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
static struct batch *take_span(struct ring *ring, size_t n_bytes, size_t *ret_fill_bytes)
{
        uint64_t start = ring->buffer.tail;
        struct share *share = ring->share;
        size_t stack_limit_bytes = trim_stack_limit_bytes(share->used_bytes, share->limit_bytes);
        struct batch *batch =
                share_has_room(share) ? batch_new(ring, n_bytes + ring->raw_frames.record.size) : NULL;

        if (batch && (ring->raw_frames.id != 0 || (ring->trim_rules && ring->trim_rules->events.count > 0)))
                batch = batch_shrink(batch, trim_copy(ring->trim_rules, &ring->raw_frames, &ring->reclaim,
                                                      &ring->buffer, n_bytes, stack_limit_bytes, batch->data));
        else if (batch)
                ring_buffer_copy(&ring->buffer, 0, batch->data, n_bytes);
        else
                count_dropped(ring, n_bytes);
        ring_buffer_release(&ring->buffer, n_bytes);
        *ret_fill_bytes = (size_t)(ring_buffer_head(&ring->buffer) - start);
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
static void send_gap_ahead(struct ring *ring, uint64_t from_ns, const struct ring_client *client)
{
        struct record_shortfall counts = TAKE_STRUCT(ring->shortfall);

        from_ns = MIN(from_ns, counts.trailer.time_ns);
        shortfall_at(ring, from_ns)->gap_until_ns = counts.gap_until_ns;
        send_shortfall(ring, client);
        if (ring->shortfall.header.size > 0)
                counts.trailer.time_ns = from_ns;
        ring->shortfall = counts;
}

/* A missing switch record would make a sleep endless, and the LOST record comes too late to prevent that. What a
 * full ring has lost lies behind all that it holds. */
static void drain_samples(struct ring *ring, uint64_t head, const struct ring_client *client)
{
        size_t fill_bytes;
        uint64_t first_ns = ring->has_switches ? peek_time_ns(ring, 0) : 0;
        struct batch *batch = take_span(ring, ring_buffer_span(&ring->buffer, head, BATCH_MAX_BYTES), &fill_bytes);

        if (batch && ring->reclaim.has_doubtful_times)
                reclaim_times(&ring->reclaim, batch->data, batch->size, client->now_ns(client->context));
        if (ring->reclaim.n_unclaimed > 0)
                shortfall_at(ring, batch && batch->size > 0 ? last_time_ns(batch) : client->now_ns(client->context))
                        ->n_dropped += TAKE_STRUCT(ring->reclaim.n_unclaimed);

        ring->has_overflowed |= fill_bytes + SWITCH_HEADROOM_BYTES > ring->buffer.size_bytes;
        bool gap = ring->has_switches && (!batch || (ring->has_overflowed && ring->buffer.tail == head));
        uint64_t last_ns = gap && batch ? MAX(last_time_ns(batch), first_ns) : 0;

        if (batch && batch->size > 0)
                client->deliver(client->context, batch);
        else if (batch)
                batch_free(batch);
        if (gap)
                shortfall_at(ring, last_ns)->gap_until_ns = client->now_ns(client->context);
        if (gap && !batch)
                send_gap_ahead(ring, first_ns, client);
        if (ring->buffer.tail == head)
                ring->has_overflowed = false;
        if (fill_bytes + RECORD_MAX_BYTES > ring->buffer.size_bytes)
                ring->was_full = true;
}

/* A LOST record appears only ahead of the next record that fits, which may be long after the samples that the loss
 * misleads. So a ring that was ever nearly full counts as having lost records from that point on. */
static void drain_side_band(struct ring *ring, uint64_t head, const struct ring_client *client)
{
        size_t fill_bytes, safe_bytes = ring->buffer.size_bytes - SIDE_BAND_HEADROOM_BYTES;
        struct batch *batch = take_span(ring, ring_buffer_span(&ring->buffer, head, safe_bytes), &fill_bytes);
        bool gap = !batch || fill_bytes > safe_bytes;
        uint64_t last_ns = 0;

        if (batch) {
                last_ns = show_mappings(batch, client);
                client->deliver(client->context, batch);
        }
        if (gap) {
                shortfall_at(ring, last_ns)->gap_until_ns = client->now_ns(client->context);
                ring->was_full = true;
        }
}

size_t ring_drain(struct ring *ring, const struct ring_client *client)
{
        uint64_t start = ring->buffer.tail, head = ring_buffer_head(&ring->buffer);

        if (ring->next_trim_rules) {
                trim_rules_free(ring->trim_rules);
                ring->trim_rules = atomic_exchange(&ring->next_trim_rules, NULL);
        }
        for (;;) {
                send_shortfall(ring, client);
                if (ring->buffer.tail == head)
                        return (size_t)(head - start);
                if (ring->recording == SIDE_BAND)
                        drain_side_band(ring, head, client);
                else
                        drain_samples(ring, head, client);
        }
}
