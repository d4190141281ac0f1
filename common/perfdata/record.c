#include <perfrec/record.h>

struct cursor {
        uint8_t *next, *end;
        bool overrun;
};

static inline void *take(struct cursor *cursor, uint64_t count, size_t item_bytes)
{
        uint8_t *items = cursor->next;

        if (count > UINT16_MAX || count * item_bytes > (size_t)(cursor->end - items)) {
                cursor->overrun = true;
                return NULL;
        }
        cursor->next += count * item_bytes;
        return items;
}

/* 0 if the field is absent. */
static inline uint64_t take_word(struct cursor *cursor, bool present)
{
        uint64_t value = 0;
        const void *word = present ? take(cursor, 1, sizeof(value)) : NULL;

        if (word)
                memcpy(&value, word, sizeof(value));
        return value;
}

/* A word of two halves. */
static inline uint32_t take_half(struct cursor *cursor, bool present)
{
        const uint32_t *half = present ? take(cursor, 1, sizeof(*half)) : NULL;
        return half ? *half : UINT32_MAX;
}

static void skip_words(struct cursor *cursor, uint64_t fields)
{
        take(cursor, (uint64_t)__builtin_popcountll(fields), sizeof(uint64_t));
}

static inline struct sample_counters take_counters(struct cursor *cursor, uint64_t format)
{
        uint32_t n_times = (uint32_t)__builtin_popcountll(
                format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
        uint32_t stride = 1 + (uint32_t)__builtin_popcountll(format & (PERF_FORMAT_ID | PERF_FORMAT_LOST));
        uint32_t id_distance = (format & PERF_FORMAT_ID) != 0;
        uint64_t count = 1;

        /* The times come before a group's values, and between a single value and its id. */
        if (format & PERF_FORMAT_GROUP) {
                count = take_word(cursor, true);
                take(cursor, n_times, sizeof(uint64_t));
        } else {
                stride += n_times;
                id_distance *= 1 + n_times;
        }
        uint64_t *values = take(cursor, count, stride * sizeof(uint64_t));
        return (struct sample_counters){ values, (uint32_t)count, stride, id_distance };
}

static void skip_registers(struct cursor *cursor, uint64_t mask)
{
        if (take_word(cursor, true) != PERF_SAMPLE_REGS_ABI_NONE)
                skip_words(cursor, mask);
}

#define RARE_FIELDS                                                                                                \
        (PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_WEIGHT_TYPE |     \
         PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION | PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_PHYS_ADDR)

/* The cursor is passed by value, so that the caller's can stay in registers. */
static struct cursor take_rare_fields(struct cursor rest, const struct perf_event_attr *attr, struct sample *sample)
{
        struct cursor *cursor = &rest;
        uint64_t type = attr->sample_type;

        if (type & PERF_SAMPLE_BRANCH_STACK) {
                uint64_t count = take_word(cursor, true);
                take_word(cursor, attr->branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX);
                sample->branches = take(cursor, count, sizeof(*sample->branches));
                sample->n_branches = (uint32_t)count;
                if (attr->branch_sample_type & SAMPLE_BRANCH_COUNTERS)
                        take(cursor, count, sizeof(uint64_t));
        }
        const uint8_t *registers = cursor->next;
        if (type & PERF_SAMPLE_REGS_USER)
                skip_registers(cursor, attr->sample_regs_user);
        if (type & PERF_SAMPLE_STACK_USER) {
                uint64_t room_bytes = take_word(cursor, true);
                take(cursor, room_bytes, 1);
                uint64_t copied_bytes = take_word(cursor, room_bytes > 0);
                sample->user_stack_bytes = (uint32_t)MIN(copied_bytes, room_bytes);
                sample->user_registers_offset = (uint16_t)(registers - (uint8_t *)sample->record);
        }
        if (attr_is_unwound(attr)) {
                sample->unwind_offset = (uint16_t)(registers - (uint8_t *)sample->record);
                sample->unwind_end_offset = (uint16_t)(cursor->next - (uint8_t *)sample->record);
                sample->max_frames = attr->sample_max_stack;
        }
        take_word(cursor, type & PERF_SAMPLE_WEIGHT_TYPE);
        skip_words(cursor, type & (PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION));
        if (type & PERF_SAMPLE_REGS_INTR)
                skip_registers(cursor, attr->sample_regs_intr);
        take_word(cursor, type & PERF_SAMPLE_PHYS_ADDR);
        return rest;
}

static void take_head(struct cursor *cursor, uint64_t type, struct sample *sample)
{
        sample->id = take_word(cursor, type & PERF_SAMPLE_IDENTIFIER);
        sample->ip = take_word(cursor, type & PERF_SAMPLE_IP);
        sample->pid = take_half(cursor, type & PERF_SAMPLE_TID);
        sample->tid = take_half(cursor, type & PERF_SAMPLE_TID);
        sample->time_ns = take_word(cursor, type & PERF_SAMPLE_TIME);
        take_word(cursor, type & PERF_SAMPLE_ADDR);
        if (type & PERF_SAMPLE_ID)
                sample->id = take_word(cursor, true);
        take_word(cursor, type & PERF_SAMPLE_STREAM_ID);
        sample->cpu = take_half(cursor, type & PERF_SAMPLE_CPU);
        take_half(cursor, type & PERF_SAMPLE_CPU);
}

/* Out of line, so that the common layouts save no registers for it. */
__attribute__((noinline)) static int parse_any(const struct perf_event_attr *attr, struct perf_event_header *record,
                                               struct sample *ret)
{
        struct cursor cursor = { (uint8_t *)(record + 1), (uint8_t *)record + record->size, false };
        uint64_t type = attr->sample_type;

        ret->record = record;
        take_head(&cursor, type, ret);
        ret->period = type & PERF_SAMPLE_PERIOD ? take_word(&cursor, true) : attr->sample_period;
        ret->counters =
                type & PERF_SAMPLE_READ ? take_counters(&cursor, attr->read_format) : (struct sample_counters){ 0 };

        uint64_t n_frames = take_word(&cursor, type & PERF_SAMPLE_CALLCHAIN);
        ret->frames = take(&cursor, n_frames, sizeof(uint64_t));
        ret->n_frames = (uint32_t)n_frames;

        /* The raw bytes are padded so that they end, with their 4-byte size, on a word. */
        if (type & PERF_SAMPLE_RAW)
                take(&cursor, ALIGN_TO((uint64_t)take_half(&cursor, true) + 4, 8) - 4, 1);

        ret->branches = NULL;
        ret->n_branches = ret->user_stack_bytes = ret->unwind_offset = 0;
        if (type & RARE_FIELDS)
                cursor = take_rare_fields(cursor, attr, ret);

        ret->cgroup_offset = (uint32_t)(cursor.next - (uint8_t *)record);
        ret->cgroup_id = take_word(&cursor, type & PERF_SAMPLE_CGROUP);
        return cursor.overrun ? -EBADMSG : 0;
}

/* Most samples have no others beside our head. */
#define COMMON_FIELDS (PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW | PERF_SAMPLE_CGROUP)

int sample_parse(const struct perf_event_attr *attr, struct perf_event_header *record, struct sample *ret)
{
        const struct sample_head *head = (const void *)record;
        const uint64_t *words = (const void *)record;
        uint64_t type = attr->sample_type;
        size_t n_words = record->size / sizeof(*words), i = sizeof(*head) / sizeof(*words);

        /* With a word behind the head, the period needs no check of its own. */
        if ((type & ~(uint64_t)COMMON_FIELDS) != SAMPLE_HEAD_FIELDS || n_words <= i)
                return parse_any(attr, record, ret);

        /* Field by field: clearing the whole struct first is measurable. */
        ret->record = record;
        ret->id = head->id;
        ret->ip = head->ip;
        ret->pid = head->pid;
        ret->tid = head->tid;
        ret->time_ns = head->time_ns;
        ret->cpu = head->cpu;
        ret->period = type & PERF_SAMPLE_PERIOD ? words[i++] : attr->sample_period;
        ret->counters = (struct sample_counters){ 0 };
        ret->branches = NULL;
        ret->n_frames = ret->n_branches = ret->user_stack_bytes = ret->unwind_offset = 0;
        if (type & PERF_SAMPLE_CALLCHAIN) {
                if (i >= n_words || words[i] >= n_words)
                        return -EBADMSG;
                ret->n_frames = (uint32_t)words[i++];
        }
        ret->frames = words + i;
        i += ret->n_frames;
        if (type & PERF_SAMPLE_RAW) {
                if (i >= n_words)
                        return -EBADMSG;
                i += (size_t)(ALIGN_TO((uint64_t) * (const uint32_t *)(words + i) + 4, 8) / sizeof(*words));
        }
        if (i + !!(type & PERF_SAMPLE_CGROUP) > n_words)
                return -EBADMSG;
        ret->cgroup_offset = (uint32_t)(i * sizeof(*words));
        ret->cgroup_id = type & PERF_SAMPLE_CGROUP ? words[i] : 0;
        return 0;
}
