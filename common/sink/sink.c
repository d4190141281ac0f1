#include "counters.h"
#include "synthesizer.h"

#include <perfrec/cpuset.h>
#include <perfrec/sink.h>
#include <perfrec/vital-entry.h>

/* Leaves distinct times for the tasks and mappings of a whole machine. */
#define SYNTHESIZE_ALL_LEAD_NS 1000000U
#define PAGE_SIZE_FIELDS (PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE)

struct sink {
        struct synthesizer synthesizer;
        struct counters counters;
        struct accounts unflushed;
        struct account_row totals;
        uint64_t loss_ns; /* of the latest loss, or else the file's start */
        uint64_t flushed_bytes, first_sample_ns, last_sample_ns;
        struct vital_writer vital_writer;
        struct buffer vitals; /* the next record's payload */
        int vitals_error;
};

struct sink *sink_new(void)
{
        return calloc(1, sizeof(struct sink));
}

void sink_set_jit(struct sink *sink, struct jit_client client)
{
        sink->synthesizer.emitter.jit = client;
}

void sink_set_touch_listener(struct sink *sink, struct touch_listener listener)
{
        sink->synthesizer.emitter.listener = listener;
}

static void drop_file(struct sink *sink)
{
        struct emitter *emitter = &sink->synthesizer.emitter;

        synthesizer_forget(&sink->synthesizer);
        counters_begin_file(&sink->counters);
        description_unref(TAKE_PTR(emitter->description));
        build_id_list_done(&emitter->build_ids);
        u64map_done(&emitter->touched);
        buffer_clear(&emitter->records);
        vital_writer_done(&sink->vital_writer);
        buffer_done(&sink->vitals);
        sink->vitals_error = 0;
        emitter->last_ns = sink->flushed_bytes = sink->first_sample_ns = sink->last_sample_ns = 0;

        /* Samples that nobody took have gone with the file. */
        ARRAY_FOREACH(row, &sink->unflushed.cpus) {
                row->of[ACCOUNT_DROPPED_DISK] += row->of[ACCOUNT_WRITTEN];
                row->of[ACCOUNT_WRITTEN] = 0;
        }
}

void sink_free(struct sink *sink)
{
        if (!sink)
                return;

        drop_file(sink);
        buffer_done(&sink->synthesizer.emitter.records);
        counters_done(&sink->counters);
        accounts_done(&sink->unflushed);
        free(sink);
}

int sink_begin(struct sink *sink, struct description *description, uint64_t start_ns)
{
        if (description->events.count == 0)
                return -EINVAL;
        ARRAY_FOREACH(event, &description->events)
                if (event->ids.count == 0)
                        return -EINVAL;

        /* With a row for each CPU, counting needs no memory. */
        int r = accounts_add(&sink->unflushed, MAX(description->n_cpus, 1) - 1, ACCOUNT_WRITTEN, 0);
        if (r < 0)
                return r;

        description_ref(description);
        drop_file(sink);
        sink->synthesizer.emitter.description = description;
        sink->loss_ns = start_ns;
        return 0;
}

void sink_end(struct sink *sink, uint64_t end_ns, struct file_summary *ret)
{
        *ret = (struct file_summary){
                .build_ids = TAKE_STRUCT(sink->synthesizer.emitter.build_ids),
                .first_sample_ns = sink->first_sample_ns,
                .last_sample_ns = sink->last_sample_ns,
                .end_ns = MAX(end_ns, sink->last_sample_ns),
        };
        drop_file(sink);
}

static inline void add_count(struct sink *sink, uint32_t cpu, enum account account, uint64_t count)
{
        if (cpu < sink->unflushed.cpus.count) {
                uint64_t *counter = &sink->unflushed.cpus.items[cpu].of[account];

                *counter = saturating_add(*counter, count);
        } else if (accounts_add(&sink->unflushed, cpu, account, count) < 0)
                (void)accounts_add(&sink->unflushed, 0, account, count);
}

void sink_count(struct sink *sink, uint32_t cpu, enum account account, uint64_t count, uint64_t time_ns)
{
        add_count(sink, cpu, account, count);
        if (account == ACCOUNT_LOST_IN_KERNEL || account == ACCOUNT_DROPPED_QUEUE ||
            account == ACCOUNT_DROPPED_DISK)
                sink->loss_ns = MAX(sink->loss_ns, time_ns);
}

/* The event whose value comes first in this event's samples. */
static uint32_t first_counted_event(const struct description *description, uint32_t event)
{
        if (!description || !(description->events.items[event].attr.read_format & PERF_FORMAT_GROUP))
                return event;

        for (uint32_t distance = 0; distance <= event; distance++) {
                uint32_t group_size = description->events.items[event - distance].group_size;

                if (group_size > 0)
                        return group_size > distance ? event - distance : event;
        }
        return event;
}

void sink_skip_sample(struct sink *sink, uint32_t event, const struct sample *sample)
{
        if (sample->counters.count > 0)
                counters_skip(&sink->counters, first_counted_event(sink->synthesizer.emitter.description, event),
                              sample);
}

void sink_restart_counters(struct sink *sink)
{
        counters_restart(&sink->counters);
}

/* Unless it is told which CPUs to build for, the compiler prefetches for reading on x86-64. */
static inline void prefetch_for_write(const uint8_t *address)
{
#ifdef __x86_64__
        __asm__("prefetchw %0" : : "m"(*address));
#else
        __builtin_prefetch(address, 1);
#endif
}

/* Room for a sample, which is not counted in yet. */
static inline uint8_t *reserve_sample(struct emitter *emitter, size_t n_bytes)
{
        uint8_t *room = n_bytes <= RECORD_MAX_BYTES ? emitter_reserve(emitter, n_bytes) : NULL;

        /* The block comes back from the writer's CPU, and stores that miss the cache would stall the next sample.
         */
        if (room) {
                prefetch_for_write(room + 1024);
                prefetch_for_write(room + 1024 + 64);
        }
        return room;
}

/* Adds or removes the cgroup id on the way, as the file's attr asks. */
static inline struct sample_head *copy_sample(struct emitter *emitter, uint64_t sample_type,
                                              const struct sample *sample, const struct view *view)
{
        const uint8_t *source = (const uint8_t *)sample->record;
        size_t head_bytes = sample->cgroup_offset, tail_bytes = 0;
        size_t id_bytes = sample_type & PERF_SAMPLE_CGROUP ? sizeof(uint64_t) : 0;

        if (sample_type & PAGE_SIZE_FIELDS)
                tail_bytes = sizeof(uint64_t) * ((sample_type & PAGE_SIZE_FIELDS) == PAGE_SIZE_FIELDS ? 2 : 1);

        size_t n_bytes = head_bytes + id_bytes + tail_bytes;
        uint8_t *copy = reserve_sample(emitter, n_bytes);
        if (!copy)
                return NULL;

        if (id_bytes > 0)
                *(uint64_t *)(copy + head_bytes) = sample_cgroup_id(sample, view);
        if (tail_bytes > 0)
                memcpy(copy + n_bytes - tail_bytes, source + sample->record->size - tail_bytes, tail_bytes);

        struct sample_head *head = memcpy(copy, source, head_bytes);
        head->header.size = (uint16_t)n_bytes;
        return head;
}

/* Takes a sample in the room at the end of the records, and appends it inside an own record. */
__attribute__((noinline)) static int wrap_stall(struct emitter *emitter, uint32_t event, struct sample_head *copy)
{
        _cleanup_free_ struct sample_head *stall = malloc(copy->header.size);
        if (!stall)
                return -ENOMEM;

        memcpy(stall, copy, copy->header.size);
        stall->id = emitter_id(emitter, event, 0);
        stall->time_ns = emitter->last_ns = emitter->due_ns;
        return emit_own(emitter, OWN_STALL, stall, stall->header.size);
}

static inline int append_sample(struct sink *sink, uint32_t event, const struct sample *sample,
                                const struct view *view)
{
        struct emitter *emitter = &sink->synthesizer.emitter;
        const struct file_event *described = &emitter->description->events.items[event];
        uint64_t sample_type = described->attr.sample_type;
        uint64_t id = emitter_id(emitter, event, sample->cpu);

        emitter_aim(emitter, sample->time_ns, EMITTER_LEAD_NS, sample->cpu);
        int outcome = synthesizer_sample(&sink->synthesizer, sample, view, sample_type & PERF_SAMPLE_CGROUP);
        if (outcome < 0)
                return outcome;

        struct sample_head *copy = copy_sample(emitter, sample_type, sample, view);
        if (!copy)
                return -ENOMEM;
        if (described->is_unlisted)
                return wrap_stall(emitter, event, copy);

        if (sample->counters.count > 0) {
                uint64_t *values = (uint64_t *)copy + (sample->counters.values - (uint64_t *)sample->record);

                int r = counters_rebase(&sink->counters, emitter, first_counted_event(emitter->description, event),
                                        sample, values);
                if (r < 0)
                        return r;
        }
        copy->id = id;
        copy->time_ns = emitter->last_ns = sink->last_sample_ns = emitter->due_ns;
        emitter->records.size += copy->header.size;
        add_count(sink, sample->cpu, ACCOUNT_WRITTEN, 1);
        return outcome;
}

int sink_sample(struct sink *sink, uint32_t event, const struct sample *sample, const struct view *view)
{
        int r = append_sample(sink, event, sample, view);
        if (r < 0) {
                sink_skip_sample(sink, event, sample);
                sink_count(sink, sample->cpu, ACCOUNT_DROPPED_QUEUE, 1, sample->time_ns);
                return r;
        }
        if (sink->synthesizer.emitter.description->events.items[event].is_unlisted)
                return 0;

        if (sink->first_sample_ns == 0)
                sink->first_sample_ns = sink->last_sample_ns;
        if (r == PIECES_PENDING)
                add_count(sink, sample->cpu, ACCOUNT_UNRESOLVED, 1);
        if (sink->last_sample_ns != sample->time_ns)
                add_count(sink, sample->cpu, ACCOUNT_LATE, 1);
        return 1;
}

static struct emitter *aim_at_record(struct sink *sink, const struct perf_event_header *record)
{
        const struct record_trailer *trailer = record_trailer((struct perf_event_header *)record);

        emitter_aim(&sink->synthesizer.emitter, trailer->time_ns, EMITTER_LEAD_NS, trailer->cpu);
        return &sink->synthesizer.emitter;
}

void sink_throttle(struct sink *sink, uint32_t event, const struct perf_event_header *record)
{
        struct emitter *emitter = aim_at_record(sink, record);
        struct record_throttle *copy = (struct record_throttle *)emit_copy(emitter, record, event);

        if (copy) {
                copy->time_ns = emitter->last_ns;
                copy->id = copy->stream_id = emitter_id(emitter, event, emitter->cpu);
        }
        if (record->type == PERF_RECORD_THROTTLE)
                add_count(sink, emitter->cpu, ACCOUNT_THROTTLED, 1);
}

int sink_pass(struct sink *sink, uint32_t event, const struct perf_event_header *record, const struct view *view)
{
        struct emitter *emitter = aim_at_record(sink, record);

        int r = synthesizer_task(&sink->synthesizer, view);
        if (r < 0)
                return r;
        return emit_copy(emitter, record, event) ? 0 : -ENOMEM;
}

static int emit_vitals(struct sink *sink)
{
        size_t n_bytes = TAKE_STRUCT(sink->vitals.size);

        if (n_bytes > 0 && sink->vitals_error == 0)
                sink->vitals_error = emit_own(&sink->synthesizer.emitter, OWN_VITALS, sink->vitals.data, n_bytes);
        return sink->vitals_error;
}

int sink_vital(struct sink *sink, const struct vital_entry *entry)
{
        if (sink->vitals_error == 0)
                sink->vitals_error = vital_writer_append(&sink->vital_writer, entry, &sink->vitals);
        return sink->vitals.size + VITAL_ENTRY_MAX_BYTES > OWN_PAYLOAD_MAX_BYTES ? emit_vitals(sink)
                                                                                 : sink->vitals_error;
}

void sink_synthesize(struct sink *sink, const struct view *view, uint64_t time_ns)
{
        emitter_aim(&sink->synthesizer.emitter, time_ns, SYNTHESIZE_ALL_LEAD_NS, 0);
        if (synthesizer_task(&sink->synthesizer, view) < 0)
                add_count(sink, 0, ACCOUNT_SIDE_BAND_LOST, 1);
}

void sink_side_band(struct sink *sink, const struct perf_event_header *record, const struct view *view)
{
        const struct emitter *emitter = aim_at_record(sink, record);

        if (synthesizer_side_band(&sink->synthesizer, record, view) < 0)
                add_count(sink, emitter->cpu, ACCOUNT_SIDE_BAND_LOST, 1);
}

size_t sink_pending_bytes(const struct sink *sink)
{
        return sink->synthesizer.emitter.records.size;
}

uint64_t sink_file_bytes(const struct sink *sink)
{
        return sink->flushed_bytes + sink_pending_bytes(sink);
}

/* All or nothing: without memory the counts wait for the next flush. */
static void append_accounts(struct sink *sink)
{
        struct emitter *emitter = &sink->synthesizer.emitter;
        size_t row_max_bytes =
                EMITTER_LOSS_BYTES + OWN_RECORD_MIN_BYTES + ACCOUNT_COUNT * sizeof(struct own_account);

        if (!emitter_reserve(emitter, sink->unflushed.cpus.count * row_max_bytes))
                return;

        for (uint32_t cpu = 0; cpu < sink->unflushed.cpus.count; cpu++) {
                uint64_t n_lost = account_row_lost(&sink->unflushed.cpus.items[cpu]);

                emitter_aim(emitter, sink->loss_ns, 0, cpu);
                if (n_lost > 0)
                        (void)emit_loss(emitter, n_lost);
        }
        accounts_append_records(&sink->unflushed, &emitter->records);

        struct account_row block = accounts_total(&sink->unflushed);
        for (size_t i = 0; i < ACCOUNT_COUNT; i++)
                sink->totals.of[i] = saturating_add(sink->totals.of[i], block.of[i]);
        ARRAY_FOREACH(row, &sink->unflushed.cpus)
                *row = (struct account_row){ 0 };
}

struct buffer *sink_flush(struct sink *sink)
{
        if (sink->synthesizer.emitter.description) {
                (void)emit_vitals(sink);
                append_accounts(sink);
        }
        sink->flushed_bytes += sink_pending_bytes(sink);
        return &sink->synthesizer.emitter.records;
}

struct account_row sink_totals(const struct sink *sink)
{
        return sink->totals;
}
