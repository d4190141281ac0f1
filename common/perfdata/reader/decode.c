#include "decode.h"

#include <inttypes.h>

static const struct record_layout layouts[] = {
        [PERF_RECORD_MMAP] = { "MMAP", "44888", 40, TAIL_STRING },
        [PERF_RECORD_LOST] = { "LOST", "88", 24, TAIL_BYTES },
        [PERF_RECORD_COMM] = { "COMM", "44", 16, TAIL_STRING },
        [PERF_RECORD_EXIT] = { "EXIT", "44448", 32, TAIL_BYTES },
        [PERF_RECORD_THROTTLE] = { "THROTTLE", "888", 32, TAIL_BYTES },
        [PERF_RECORD_UNTHROTTLE] = { "UNTHROTTLE", "888", 32, TAIL_BYTES },
        [PERF_RECORD_FORK] = { "FORK", "44448", 32, TAIL_BYTES },
        [PERF_RECORD_READ] = { "READ", "448", 24, TAIL_WORDS },
        [PERF_RECORD_MMAP2] = { "MMAP2", "44888448844", 72, TAIL_STRING },
        [PERF_RECORD_AUX] = { "AUX", "888", 32, TAIL_BYTES },
        [PERF_RECORD_ITRACE_START] = { "ITRACE_START", "44", 16, TAIL_BYTES },
        [PERF_RECORD_LOST_SAMPLES] = { "LOST_SAMPLES", "8", 16, TAIL_BYTES },
        [PERF_RECORD_SWITCH] = { "SWITCH", "", 8, TAIL_BYTES },
        [PERF_RECORD_SWITCH_CPU_WIDE] = { "SWITCH_CPU_WIDE", "44", 16, TAIL_BYTES },
        [PERF_RECORD_NAMESPACES] = { "NAMESPACES", "448", 24, TAIL_WORDS },
        [PERF_RECORD_KSYMBOL] = { "KSYMBOL", "8422", 24, TAIL_STRING },
        [PERF_RECORD_BPF_EVENT] = { "BPF_EVENT", "224..", 24, TAIL_BYTES },
        [PERF_RECORD_CGROUP] = { "CGROUP", "8", 16, TAIL_STRING },
        [PERF_RECORD_TEXT_POKE] = { "TEXT_POKE", "822", 20, TAIL_BYTES },
        [PERF_RECORD_AUX_OUTPUT_HW_ID] = { "AUX_OUTPUT_HW_ID", "8", 16, TAIL_BYTES },
        [RECORD_CALLCHAIN_DEFERRED] = { "CALLCHAIN_DEFERRED", "88", 24, TAIL_WORDS },
        [RECORD_BUILD_ID] = { "BUILD_ID", "4......", 36, TAIL_STRING },
};

const struct record_layout *record_layout(uint32_t type)
{
        return type < ELEMENTSOF(layouts) && layouts[type].name ? &layouts[type] : NULL;
}

/* The place of a field that comes after these others, counted from 1. */
static uint8_t field_place(uint64_t type, uint64_t field, uint64_t earlier)
{
        return type & field ? (uint8_t)(1 + __builtin_popcountll(type & earlier)) : 0;
}

static struct event_layout event_layout_make(const struct perf_event_attr *attr)
{
        const uint64_t before_time = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID;
        const uint64_t after_id = PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
        const uint64_t before_frames = TRAILER_FIELDS | PERF_SAMPLE_IP | PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD;
        const uint64_t plain = before_frames | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_CGROUP;
        uint64_t type = attr->sample_type, trailer = attr->sample_id_all ? type & TRAILER_FIELDS : 0;

        return (struct event_layout){
                .sample_id = type & PERF_SAMPLE_IDENTIFIER
                                     ? 1
                                     : field_place(type, PERF_SAMPLE_ID,
                                                   before_time | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR),
                .sample_time = field_place(type, PERF_SAMPLE_TIME, before_time),
                .trailer_id = trailer & PERF_SAMPLE_IDENTIFIER ? 1 : field_place(trailer, PERF_SAMPLE_ID, after_id),
                .trailer_time = field_place(trailer, PERF_SAMPLE_TIME, after_id | PERF_SAMPLE_ID),
                .trailer_words = (uint8_t)__builtin_popcountll(trailer),
                .plain_words = type & ~plain ? 0 : (uint8_t)(1 + __builtin_popcountll(type)),
                .frame_count = field_place(type, PERF_SAMPLE_CALLCHAIN, before_frames),
        };
}

int decoder_init(struct decoder *decoder, const struct file_events *events, struct error *error)
{
        decoder->events = events;
        decoder->layouts = calloc(events->count, sizeof(*decoder->layouts));
        if (!decoder->layouts)
                return error_no_memory(error);

        for (size_t i = 0; i < events->count; i++) {
                struct event_layout layout = decoder->layouts[i] = event_layout_make(&events->items[i].attr);

                if (i > 0 && (layout.sample_id == 0 || layout.sample_id != decoder->layouts[0].sample_id ||
                              layout.trailer_id != decoder->layouts[0].trailer_id))
                        return error_set(
                                error, -EBADMSG,
                                "events 0 and %zu cannot be told apart: their records have no id in the same place",
                                i);
                ARRAY_FOREACH(id, &events->items[i].ids)
                        if (u64map_put(&decoder->ids, *id, i + 1) < 0)
                                return error_no_memory(error);
        }
        return 0;
}

void decoder_done(struct decoder *decoder)
{
        free(decoder->layouts);
        u64map_done(&decoder->ids);
}

static void parse_trailer(const uint32_t *halves, uint64_t fields, struct record_trailer *trailer)
{
        if (fields & PERF_SAMPLE_TID) {
                trailer->pid = halves[0];
                trailer->tid = halves[1];
                halves += 2;
        }
        if (fields & PERF_SAMPLE_TIME) {
                trailer->time_ns = load_u64(halves, false);
                halves += 2;
        }
        if (fields & PERF_SAMPLE_ID) {
                trailer->id = load_u64(halves, false);
                halves += 2;
        }
        if (fields & PERF_SAMPLE_STREAM_ID)
                halves += 2;
        if (fields & PERF_SAMPLE_CPU) {
                trailer->cpu = halves[0];
                halves += 2;
        }
        if (fields & PERF_SAMPLE_IDENTIFIER)
                trailer->id = load_u64(halves, false);
}

/* Whether the counts among the fixed fields fit what follows them. */
static bool counts_fit(const struct perf_event_header *record, uint32_t tail_bytes)
{
        const uint64_t *words = (const uint64_t *)record;
        const uint16_t *lengths = (const uint16_t *)record + 8;

        switch (record->type) {
        case PERF_RECORD_NAMESPACES:
                return words[2] <= tail_bytes / sizeof(struct perf_ns_link_info);
        case PERF_RECORD_TEXT_POKE:
                return (uint32_t)lengths[0] + lengths[1] <= tail_bytes;
        case RECORD_CALLCHAIN_DEFERRED:
                return words[2] <= tail_bytes / sizeof(uint64_t);
        default:
                return true;
        }
}

static int check_body(struct perf_event_header *record, const struct record_layout *layout, uint32_t body_bytes,
                      struct error *error)
{
        if (body_bytes < layout->fixed_bytes)
                return error_set(error, -EBADMSG, "a record of type %s is too short at %u bytes", layout->name,
                                 record->size);

        uint32_t tail_bytes = body_bytes - layout->fixed_bytes;
        if (layout->tail == TAIL_STRING && !memchr((uint8_t *)record + layout->fixed_bytes, '\0', tail_bytes))
                return error_set(error, -EBADMSG, "the name in a record of type %s does not end", layout->name);
        if (!counts_fit(record, tail_bytes))
                return error_set(error, -EBADMSG, "a record of type %s is shorter than it claims", layout->name);
        return 0;
}

static int check_supported(const struct perf_event_header *record, struct error *error)
{
        if (record->type == RECORD_AUXTRACE_INFO || record->type == RECORD_AUXTRACE)
                return error_aux_trace(error);
        if (record->type == RECORD_ATTR)
                return error_set(error, -EOPNOTSUPP,
                                 "an event that is declared after the data began is not supported");
        return 0;
}

/* Some kernels set the build-id flag on the inode form when another listener has asked for ids. */
static void clear_leaked_build_id_flag(struct perf_event_header *record)
{
        const struct record_mmap2 *map = (const struct record_mmap2 *)record;

        if (record->type == PERF_RECORD_MMAP2 && record->size >= sizeof(*map) && map->id_size > BUILD_ID_MAX_BYTES)
                record->misc &= (uint16_t)~PERF_RECORD_MISC_MMAP_BUILD_ID;
}

static int decoder_parse_other(const struct decoder *decoder, struct reader_record *ret, struct error *error)
{
        struct perf_event_header *record = ret->header;
        const struct record_layout *layout = record_layout(record->type);

        ret->trailer = (struct record_trailer){ .pid = UINT32_MAX, .tid = UINT32_MAX, .cpu = UINT32_MAX };
        if (ret->event != READER_NO_EVENT && decoder->layouts[ret->event].trailer_words > 0) {
                ret->body_bytes -= decoder->layouts[ret->event].trailer_words * 8U;
                parse_trailer((const uint32_t *)record + ret->body_bytes / 4,
                              decoder->events->items[ret->event].attr.sample_type, &ret->trailer);
        }
        ret->time_ns = ret->trailer.time_ns;

        if (!layout)
                return check_supported(record, error);
        if (ret->event == READER_NO_EVENT && record->type < RECORD_USER_FIRST)
                return error_set(error, -EBADMSG, "a record of type %s does not end in the id of any event",
                                 layout->name);
        clear_leaked_build_id_flag(record);
        return check_body(record, layout, ret->body_bytes, error);
}

int decoder_parse(const struct decoder *decoder, struct perf_event_header *record, uint32_t event,
                  struct reader_record *ret, struct error *error)
{
        ret->header = record;
        ret->event = event;
        ret->body_bytes = record->size;
        if (record->type != PERF_RECORD_SAMPLE)
                return decoder_parse_other(decoder, ret, error);

        if (event == READER_NO_EVENT)
                return error_set(error, -EBADMSG, "a sample does not have the id of any event");
        if (sample_parse(&decoder->events->items[event].attr, record, &ret->sample) < 0)
                return error_set(error, -EBADMSG, "a sample of %u bytes is too short for its fields", record->size);
        ret->time_ns = ret->sample.time_ns;
        return 0;
}
