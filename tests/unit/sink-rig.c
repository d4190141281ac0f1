#include "sink-rig.h"

struct rig rig_new(uint64_t more_fields)
{
        struct rig rig = { .sink = sink_new(), .description = description_new(), .now_ns = 10000000 };
        struct perf_event_attr attr = {
                .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                               PERF_SAMPLE_CPU | PERF_SAMPLE_CALLCHAIN | more_fields,
                .read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID,
        };

        rig.description->n_cpus = 2;
        for (uint32_t i = 0; i < 2; i++) {
                struct file_event *event = file_events_add(&rig.description->events, &attr, "event");

                event->group_size = i == 0 ? 2 : 0;
                for (uint32_t cpu = 0; cpu < 2; cpu++)
                        assert_ok(array_append(&event->ids, RIG_ID(i, cpu)));
        }
        assert_ok(sink_begin(rig.sink, rig.description, rig.now_ns));
        return rig;
}

void rig_rotate(struct rig *rig)
{
        struct file_summary summary;

        rig_take(rig);
        sink_end(rig->sink, rig->now_ns, &summary);
        build_id_list_done(&summary.build_ids);
        model_done(&rig->model);
        assert_ok(sink_begin(rig->sink, rig->description, rig->now_ns));
}

static void append_fields(struct buffer *record, uint64_t type, const struct rig_sample *given)
{
        size_t n_frames = 0;

        if (type & PERF_SAMPLE_READ) {
                uint64_t values[] = { 2, given->counters[0], given->counter_ids[0], given->counters[1],
                                      given->counter_ids[1] };
                buffer_append(record, values, sizeof(values));
        }
        while (n_frames < ELEMENTSOF(given->frames) && given->frames[n_frames] != 0)
                n_frames++;
        buffer_append_u64(record, n_frames);
        buffer_append(record, given->frames, n_frames * sizeof(uint64_t));
        if (type & PERF_SAMPLE_BRANCH_STACK) {
                buffer_append_u64(record, 1);
                buffer_append(record, &given->branch, sizeof(given->branch));
        }
        if (type & PERF_SAMPLE_STACK_USER) {
                uint64_t stack[] = { 8, 0, given->user_stack ? 8 : 0 };
                buffer_append(record, stack, sizeof(stack));
        }
        if (type & PERF_SAMPLE_CGROUP)
                buffer_append_u64(record, given->cgroup_id);
        if (type & PERF_SAMPLE_CODE_PAGE_SIZE)
                buffer_append_u64(record, 4096);
}

void rig_sample(struct rig *rig, const struct view *view, struct rig_sample sample)
{
        _cleanup_(buffer_done) struct buffer record = { 0 };
        struct perf_event_attr attr = rig->description->events.items[sample.event].attr;
        struct sample parsed;

        rig->now_ns += 1000;
        struct sample_head head = {
                .header = { PERF_RECORD_SAMPLE,
                            sample.ip > INT64_MAX ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER, 0 },
                .id = 7777,
                .ip = sample.ip,
                .pid = view->pid,
                .tid = view->tid,
                .time_ns = sample.time_ns ? sample.time_ns : rig->now_ns,
                .cpu = sample.cpu,
        };
        attr.sample_type &= ~(uint64_t)PERF_SAMPLE_CGROUP;
        attr.sample_type |= sample.cgroup_id ? PERF_SAMPLE_CGROUP : 0;
        buffer_append(&record, &head, sizeof(head));
        append_fields(&record, attr.sample_type, &sample);

        struct perf_event_header *header = (void *)record.data;
        header->size = (uint16_t)record.size;
        assert_ok(sample_parse(&attr, header, &parsed));
        if (sample.skipped)
                sink_skip_sample(rig->sink, sample.event, &parsed);
        else
                sink_sample(rig->sink, sample.event, &parsed, view);
}

static char kind_letter(const struct perf_event_header *record)
{
        static const char letters[] = {
                [PERF_RECORD_FORK] = 'F',     [PERF_RECORD_COMM] = 'C', [PERF_RECORD_MMAP2] = 'M',
                [PERF_RECORD_SAMPLE] = 'S',   [PERF_RECORD_EXIT] = 'X', [PERF_RECORD_KSYMBOL] = 'K',
                [PERF_RECORD_CGROUP] = 'G',   [PERF_RECORD_LOST] = 'L', [PERF_RECORD_LOST_SAMPLES] = 'l',
                [PERF_RECORD_THROTTLE] = 'T',
        };

        if (own_record_cast(record, OWN_ACCOUNTS))
                return 'a';
        if (own_record_cast(record, OWN_CGROUP_PATH))
                return 'p';
        if (own_record_cast(record, OWN_THREAD_CGROUP))
                return 'g';
        assert_true(record->type < sizeof(letters) && letters[record->type]);
        return letters[record->type];
}

const char *rig_take(struct rig *rig)
{
        struct buffer *lent = sink_flush(rig->sink), spare = rig->records;
        size_t n = 0;

        buffer_clear(&spare);
        rig->records = *lent;
        *lent = spare;
        RECORD_FOREACH(record, rig->records.data, rig->records.size) {
                model_apply(&rig->model, record);
                if (record->type < RECORD_USER_FIRST && record->type != PERF_RECORD_SAMPLE)
                        assert_in_range(record_trailer(record)->id, RIG_ID(0, 0), RIG_ID(1, 1));
                if (n < sizeof(rig->kinds) - 1)
                        rig->kinds[n++] = kind_letter(record);
        }
        rig->kinds[n] = '\0';
        return rig->kinds;
}

void *rig_record(const struct rig *rig, size_t index)
{
        uint8_t *record = rig->records.data;

        assert_true(index < strlen(rig->kinds));
        while (index-- > 0)
                record += ((struct perf_event_header *)record)->size;
        return record;
}

void rig_assert_resolves(const struct model_space *believed, const struct space *space, uint64_t address)
{
        const struct model_map *map = model_find(believed, address);
        struct mapping piece;

        assert_int_equal(map != NULL, space_find(space, address, &piece));
        if (!map)
                return;

        assert_string_equal(map->path,
                            piece.binary->kind == BINARY_KERNEL ? "[kernel.kallsyms]_text" : piece.binary->path);
        if (piece.binary->kind != BINARY_BPF)
                assert_int_equal(map->start - map->file_offset, piece.start - piece.file_offset);
        if (binary_state(piece.binary) == BINARY_IDENTIFIED)
                assert_memory_equal(&map->id, &piece.binary->id, sizeof(map->id));
        else if (piece.binary->kind == BINARY_FILE)
                assert_true(build_id_is_placeholder(&map->id));
        else if (piece.binary->kind == BINARY_ANONYMOUS)
                assert_int_equal(map->id.size, 0);
}

void rig_done(struct rig *rig)
{
        sink_free(rig->sink);
        description_unref(rig->description);
        model_done(&rig->model);
        buffer_done(&rig->records);
}

struct perf_event_header *rig_build(struct buffer *buffer, const void *head, size_t head_bytes, const char *text,
                                    uint64_t time_ns)
{
        buffer_clear(buffer);
        buffer_append(buffer, head, head_bytes);
        if (text)
                buffer_append_string(buffer, text);
        buffer_append_zeroes(buffer, -buffer->size % 8);
        buffer_append(buffer, &(struct record_trailer){ .time_ns = time_ns, .cpu = 1, .id = 7777 },
                      sizeof(struct record_trailer));

        struct perf_event_header *record = (void *)buffer->data;
        record->size = (uint16_t)buffer->size;
        return record;
}
