#include "cursor.h"

#include <perfrec/clock.h>
#include <perfrec/own-record.h>
#include <perfrec/quantity.h>
#include <perfrec/vital-entry.h>

#define TIME_MAX_MS (UINT64_MAX / NS_PER_MS)

/* These numbers are in the files. */
enum tag {
        TAG_NEW_SUBJECT,
        TAG_SUBJECT,
        TAG_TIME,
        TAG_FIRST_VITAL,
};

/* What 1 in a file stands for. */
static uint64_t unit_of(enum vital vital)
{
        if (vital == VITAL_OOM_KILLS || vital == VITAL_PERIODS || vital == VITAL_THROTTLED_PERIODS)
                return 1;
        return vital_is_level(vital) || vital == VITAL_SWAPPED_IN || vital == VITAL_SWAPPED_OUT ? KIB : 1000;
}

static void append_pair(struct buffer *payload, uint64_t tag, uint64_t number)
{
        buffer_append_uleb128(payload, tag);
        buffer_append_uleb128(payload, number);
}

static void append_text(struct buffer *payload, const char *text, size_t max_bytes)
{
        buffer_append(payload, text, strnlen(text, max_bytes - 1));
        buffer_append_zeroes(payload, 1);
}

/* A subject's key is its definition, which stays in the payload if the subject is new. */
static int find_subject(struct vital_writer *writer, const struct vital_subject *subject, struct buffer *payload,
                        uint32_t *ret)
{
        size_t start = payload->size;

        *ret = 0;
        if (subject->pid == 0 && !subject->cgroup[0])
                return 0;
        append_pair(payload, TAG_NEW_SUBJECT, subject->pid);
        append_text(payload, subject->cgroup, PATH_MAX);
        append_text(payload, subject->process, COMM_BYTES);

        int r = buffer_status(payload)
                        ?: interner_add(&writer->subjects, payload->data + start, payload->size - start, ret);
        ++*ret;
        if (r > 0)
                writer->number = *ret;
        else
                payload->size = start;
        return *ret >= VITALS_MAX_SUBJECTS ? -E2BIG : MIN(r, 0);
}

static void append_time(struct vital_writer *writer, uint64_t since_ms, uint64_t until_ms, struct buffer *payload)
{
        if (since_ms == writer->since_ms && until_ms == writer->until_ms)
                return;
        append_pair(payload, TAG_TIME,
                    since_ms >= writer->until_ms ? 2 * (since_ms - writer->until_ms)
                                                 : 2 * (writer->until_ms - since_ms) - 1);
        buffer_append_uleb128(payload, until_ms - since_ms);
        writer->since_ms = since_ms;
        writer->until_ms = until_ms;
}

int vital_writer_append(struct vital_writer *writer, const struct vital_entry *entry, struct buffer *payload)
{
        uint64_t unit = unit_of(entry->vital), value = saturating_add(entry->value, unit / 2) / unit;
        uint32_t number;

        if (value == 0 && !vital_is_level(entry->vital))
                return 0;
        int r = find_subject(writer, &entry->subject, payload, &number);
        if (r < 0)
                return r;

        if (vital_is_level(entry->vital)) {
                uint64_t key = (uint64_t)number * VITAL_COUNT + entry->vital;

                if (u64map_get(&writer->levels, key) == value + 1)
                        return 0;
                if (u64map_put(&writer->levels, key, value + 1) < 0)
                        return -ENOMEM;
        }
        if (number != writer->number)
                append_pair(payload, TAG_SUBJECT, writer->number = number);
        append_time(writer, entry->since_ns / NS_PER_MS, entry->until_ns / NS_PER_MS, payload);
        append_pair(payload, TAG_FIRST_VITAL + entry->vital, value);
        return buffer_status(payload);
}

void vital_writer_done(struct vital_writer *writer)
{
        interner_done(&writer->subjects);
        u64map_done(&writer->levels);
        *writer = (struct vital_writer){ 0 };
}

void vital_payloads_add(struct buffer *payloads, const struct perf_event_header *record)
{
        const struct own_record *own = own_record_cast(record, OWN_VITALS);

        if (own && payloads->size < VITALS_MAX_BYTES)
                buffer_append(payloads, own->payload, own->payload_bytes);
}

struct parser {
        struct cursor cursor;
        ARRAY(struct vital_subject) subjects;
        struct vital_entry entry;
};

static int choose_subject(struct parser *parser, uint64_t number)
{
        if (number >= parser->subjects.count)
                return -EBADMSG;
        parser->entry.subject = parser->subjects.items[number];
        parser->entry.number = (uint32_t)number;
        return 0;
}

static int take_subject(struct parser *parser, uint64_t pid)
{
        struct vital_subject subject = { .pid = (uint32_t)pid };

        subject.cgroup = take_text(&parser->cursor, PATH_MAX);
        subject.process = take_text(&parser->cursor, COMM_BYTES);
        if (parser->cursor.failed || pid > UINT32_MAX || parser->subjects.count == VITALS_MAX_SUBJECTS ||
            (pid == 0 && (subject.process[0] || subject.cgroup[0] != '/')))
                return -EBADMSG;
        return array_append(&parser->subjects, subject) ?: choose_subject(parser, parser->subjects.count - 1);
}

static int take_time(struct parser *parser, uint64_t distance)
{
        uint64_t last_ms = parser->entry.until_ns / NS_PER_MS;
        uint64_t since_ms = distance % 2 ? last_ms - distance / 2 - 1 : last_ms + distance / 2;
        uint64_t until_ms = saturating_add(since_ms, take_number(&parser->cursor));

        if (parser->cursor.failed || until_ms > TIME_MAX_MS)
                return -EBADMSG;
        parser->entry.since_ns = since_ms * NS_PER_MS;
        parser->entry.until_ns = until_ms * NS_PER_MS;
        return 0;
}

static int take_item(struct parser *parser, vital_visitor visit, void *context)
{
        uint64_t tag = take_number(&parser->cursor), number = take_number(&parser->cursor);
        struct vital_entry *entry = &parser->entry;

        if (parser->cursor.failed)
                return -EBADMSG;
        if (tag == TAG_NEW_SUBJECT)
                return take_subject(parser, number);
        if (tag == TAG_SUBJECT)
                return choose_subject(parser, number);
        if (tag == TAG_TIME)
                return take_time(parser, number);
        if (tag - TAG_FIRST_VITAL >= VITAL_COUNT)
                return 0;

        entry->vital = (enum vital)(tag - TAG_FIRST_VITAL);
        if (__builtin_mul_overflow(number, unit_of(entry->vital), &entry->value) || entry->value > INT64_MAX)
                return -EBADMSG;
        return visit(context, entry);
}

int vital_entries_parse(const void *payloads, size_t n_bytes, vital_visitor visit, void *context)
{
        struct parser parser = { .cursor = { payloads, n_bytes, false }, .entry.subject = VITAL_MACHINE };

        int r = array_append(&parser.subjects, VITAL_MACHINE);
        while (r >= 0 && parser.cursor.n_left > 0)
                r = take_item(&parser, visit, context);
        array_done(&parser.subjects);
        return MIN(r, 0);
}

static int count_entry(void *context, const struct vital_entry *entry)
{
        struct vital_counts *counts = context;

        if (entry->number > counts->n_cgroups + counts->n_processes)
                ++*(entry->subject.pid > 0 ? &counts->n_processes : &counts->n_cgroups);
        counts->n_entries++;
        counts->end_ns = MAX(counts->end_ns, entry->until_ns);
        return 0;
}

int vital_entries_count(const struct buffer *payloads, struct vital_counts *counts)
{
        *counts = (struct vital_counts){ 0 };
        return buffer_status(payloads) ?: vital_entries_parse(payloads->data, payloads->size, count_entry, counts);
}

bool vital_entry_clip(struct vital_entry *entry, uint64_t since_ns, uint64_t until_ns)
{
        uint64_t duration_ns = entry->until_ns - entry->since_ns;

        if (entry->since_ns >= since_ns && entry->until_ns < until_ns)
                return true;
        if (entry->until_ns < since_ns || entry->since_ns >= until_ns || since_ns >= until_ns)
                return false;

        since_ns = MAX(since_ns, entry->since_ns);
        until_ns = MIN(until_ns, entry->until_ns);
        uint64_t first_ns = since_ns - entry->since_ns, last_ns = until_ns - entry->since_ns;
        entry->since_ns = since_ns;
        entry->until_ns = until_ns;
        if (vital_is_level(entry->vital))
                return last_ns >= duration_ns / 2;
        entry->value =
                vital_part(entry->value, last_ns, duration_ns) - vital_part(entry->value, first_ns, duration_ns);
        return entry->value > 0;
}
