#include <perfrec/own-record.h>

static size_t own_record_bytes(size_t payload_bytes)
{
        return MAX(ALIGN_TO(sizeof(struct own_record) + payload_bytes, 8), OWN_RECORD_MIN_BYTES);
}

void own_record_append(struct buffer *records, enum own_kind kind, const void *payload, size_t n_bytes)
{
        if (n_bytes > OWN_PAYLOAD_MAX_BYTES) {
                records->failed = true;
                return;
        }

        struct own_record record = {
                .header = { .type = RECORD_EVENT_TYPE, .size = (uint16_t)own_record_bytes(n_bytes) },
                .version = OWN_VERSION,
                .kind = (uint16_t)kind,
                .payload_bytes = (uint32_t)n_bytes,
        };
        memcpy(record.magic, OWN_MAGIC, sizeof(record.magic));

        buffer_append(records, &record, sizeof(record));
        buffer_append(records, payload, n_bytes);
        buffer_append_zeroes(records, record.header.size - sizeof(record) - n_bytes);
}

void own_record_append_facts(struct buffer *records, const struct strings *facts)
{
        _cleanup_(buffer_done) struct buffer payload = { 0 };

        ARRAY_FOREACH(fact, facts) {
                size_t length = strnlen(*fact, OWN_PAYLOAD_MAX_BYTES - 1);

                if (payload.size + length + 1 > OWN_PAYLOAD_MAX_BYTES) {
                        own_record_append(records, OWN_FACTS, payload.data, payload.size);
                        payload.size = 0;
                }
                buffer_append(&payload, *fact, length);
                buffer_append_zeroes(&payload, 1);
        }
        if (payload.size > 0)
                own_record_append(records, OWN_FACTS, payload.data, payload.size);
        records->failed |= payload.failed;
}

const struct own_record *own_record_cast(const struct perf_event_header *record, enum own_kind kind)
{
        const struct own_record *own = (const void *)record;

        if (record->type != RECORD_EVENT_TYPE || record->size < sizeof(*own) ||
            memcmp(own->magic, OWN_MAGIC, sizeof(own->magic)) != 0)
                return NULL;
        if (own->version != OWN_VERSION || own->kind != kind || own->payload_bytes > record->size - sizeof(*own))
                return NULL;
        if (kind == OWN_THREAD_CGROUP && own->payload_bytes < sizeof(struct own_thread_cgroup))
                return NULL;
        if (kind == OWN_CGROUP_PATH &&
            (own->payload_bytes <= sizeof(uint64_t) || own->payload[own->payload_bytes - 1] != '\0'))
                return NULL;
        return own;
}

int own_record_read_facts(const struct own_record *record, struct strings *facts)
{
        const char *text = (const char *)record->payload;

        if (record->payload_bytes > 0 && text[record->payload_bytes - 1] != '\0')
                return -EBADMSG;

        for (size_t i = 0; i < record->payload_bytes; i += strlen(text + i) + 1) {
                int r = strchr(text + i, '=') ? strings_add(facts, text + i) : -EBADMSG;
                if (r < 0)
                        return r;
        }
        return 0;
}
