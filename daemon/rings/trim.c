#include "rings/trim.h"
#include <perfrec/quantity.h>
#include <perfrec/unwind.h>

void trim_rules_free(struct trim_rules *rules)
{
        if (!rules)
                return;
        array_done(&rules->events);
        u64map_done(&rules->own_ids);
        free(rules);
}

static const struct perf_event_attr *find_attr(const struct trim_rules *rules,
                                               const struct perf_event_header *record)
{
        if (rules)
                ARRAY_FOREACH(event, &rules->events)
                        if (event->id == ((const struct sample_head *)record)->id)
                                return &event->attr;
        return NULL;
}

size_t trim_stack_limit_bytes(size_t used_bytes, size_t limit_bytes)
{
        if (used_bytes < limit_bytes / 2)
                return SIZE_MAX;
        return used_bytes < limit_bytes / 4 * 3 ? 2 * KIB : 256;
}

size_t trim_sample(const struct sample *sample, size_t stack_limit_bytes, uint8_t *target)
{
        const uint8_t *source = (const uint8_t *)sample->record;
        size_t n_bytes = sample->record->size;

        /* Without registers there is no stack. */
        if (sample->unwind_offset == 0 ||
            *(const uint64_t *)(source + sample->unwind_offset) == PERF_SAMPLE_REGS_ABI_NONE) {
                memmove(target, source, n_bytes);
                return n_bytes;
        }

        /* The ABI, the registers, the room; then the stack, and how much of it is real. */
        size_t stack_offset =
                sample->unwind_offset +
                sizeof(uint64_t) * (2 + (size_t)__builtin_popcountll(unwind_register_mask(UNWIND_ARCH_NATIVE)));
        uint64_t room_bytes = *(const uint64_t *)(source + stack_offset - sizeof(uint64_t));
        size_t kept_bytes = MIN(room_bytes, MAX(8, ALIGN_TO(MIN(sample->user_stack_bytes, stack_limit_bytes), 8)));
        size_t rest_bytes = n_bytes - stack_offset - room_bytes;

        memmove(target, source, stack_offset + kept_bytes);
        memmove(target + stack_offset + kept_bytes, source + stack_offset + room_bytes, rest_bytes);
        *(uint64_t *)(target + stack_offset - sizeof(uint64_t)) = kept_bytes;
        return ((struct perf_event_header *)target)->size = (uint16_t)(stack_offset + kept_bytes + rest_bytes);
}

/* Either of the two may have found the ring full, and an NMI may have come between them. */
static void join_raw_frames(const struct buffer *raw, struct sample_head *sample)
{
        const struct sample_head *head = (const void *)raw->data;
        size_t n_bytes = saturating_sub(raw->size, sizeof(*head));

        if (n_bytes == 0 || head->tid != sample->tid || head->ip != sample->ip ||
            sample->header.size + n_bytes > RECORD_MAX_BYTES)
                return;
        memcpy((uint8_t *)sample + sample->header.size, head + 1, n_bytes);
        sample->header.size += (uint16_t)n_bytes;
        sample->reserved = (uint32_t)n_bytes;
}

static size_t copy_record(const struct trim_rules *rules, struct raw_frames *raw, struct reclaim *reclaim,
                          struct perf_event_header *record, size_t stack_limit_bytes, uint8_t *target)
{
        bool is_sample = record->type == PERF_RECORD_SAMPLE, is_loss = record->type == PERF_RECORD_LOST;
        struct sample sample;

        if (is_sample && ((const struct sample_head *)record)->id == raw->id) {
                buffer_clear(&raw->record);
                buffer_append(&raw->record, record, record->size);
                return 0;
        }
        if (is_sample && !(record = reclaim_sample(reclaim, rules, record, target))) {
                buffer_clear(&raw->record);
                return 0;
        }

        const struct perf_event_attr *attr = is_sample ? find_attr(rules, record) : NULL;
        if (!attr || sample_parse(attr, record, &sample) < 0)
                sample = (struct sample){ .record = record };
        trim_sample(&sample, stack_limit_bytes, target);
        if (sample.unwind_offset > 0)
                join_raw_frames(&raw->record, (struct sample_head *)target);
        if (is_sample || is_loss)
                buffer_clear(&raw->record);
        return ((const struct perf_event_header *)target)->size;
}

size_t trim_copy(const struct trim_rules *rules, struct raw_frames *raw, struct reclaim *reclaim,
                 const struct ring_buffer *ring, size_t n_bytes, size_t stack_limit_bytes, uint8_t *target)
{
        size_t n_copied_bytes = 0;

        for (size_t offset = 0; offset < n_bytes;) {
                size_t start = (ring->tail + offset) & (ring->size_bytes - 1);
                struct perf_event_header *record = (struct perf_event_header *)(ring->data + start);
                size_t record_bytes = record->size;

                if (start + record_bytes > ring->size_bytes) {
                        record = (struct perf_event_header *)(target + n_copied_bytes);
                        ring_buffer_copy(ring, offset, record, record_bytes);
                }
                n_copied_bytes +=
                        copy_record(rules, raw, reclaim, record, stack_limit_bytes, target + n_copied_bytes);
                offset += record_bytes;
        }
        return n_copied_bytes;
}
