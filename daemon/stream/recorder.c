#include "stream/recorder.h"
#include "vitals/news.h"
#include <perfrec/quantity.h>

/* Under load, a block goes to the writer when it is this long, without waiting for the tick. */
#define BLOCK_BYTES (240 * KIB)

struct recorder {
        struct sink *sink;
        struct output *output;
        uint64_t file_limit_bytes, opening_bytes;
        uint64_t time_ns;
        uint64_t n_block_samples;
        size_t check_at_bytes; /* until the block is this long, neither it nor the file is full */
        uint32_t n_cuts_coming;
        bool in_file, opening, has_sample, file_spent, ended;
        struct accounts carried; /* what a file that failed should have told, for the next one */
        struct account_row totals;
        uint64_t n_stacks[STACK_OUTCOMES];

        atomic_size_t queue_limit_bytes;
        _Atomic(uint64_t) shown_totals[ACCOUNT_COUNT], shown_stacks[STACK_OUTCOMES], n_files;
        _Atomic(uint64_t) flush_ticket, flush_ns; /* stored in this order, and loaded in the other */
        atomic_bool handed_back;
};

struct recorder *recorder_new(struct output *output, size_t queue_limit_bytes)
{
        _cleanup_(sink_freep) struct sink *sink = sink_new();
        struct recorder *recorder = sink ? malloc(sizeof(*recorder)) : NULL;

        if (recorder)
                *recorder = (struct recorder){ .sink = TAKE_PTR(sink),
                                               .output = output,
                                               .queue_limit_bytes = queue_limit_bytes };
        return recorder;
}

void recorder_free(struct recorder *recorder)
{
        if (!recorder)
                return;
        sink_free(recorder->sink);
        accounts_done(&recorder->carried);
        free(recorder);
}

void recorder_set_jit(struct recorder *recorder, struct jit_client client)
{
        sink_set_jit(recorder->sink, client);
}

void recorder_set_touch_listener(struct recorder *recorder, struct touch_listener listener)
{
        sink_set_touch_listener(recorder->sink, listener);
}

static inline bool is_congested(const struct recorder *recorder)
{
        return output_queued_bytes(recorder->output) >=
               atomic_load_explicit(&recorder->queue_limit_bytes, memory_order_relaxed);
}

static inline bool can_write(const struct recorder *recorder)
{
        return recorder->in_file && !is_congested(recorder);
}

static void count(struct recorder *recorder, uint32_t cpu, enum account account, uint64_t n)
{
        recorder->totals.of[account] += n;
        sink_count(recorder->sink, cpu, account, n, recorder->time_ns);
}

static void report_carried(struct recorder *recorder)
{
        for (uint32_t cpu = 0; cpu < recorder->carried.cpus.count; cpu++)
                for (enum account account = 0; account < ACCOUNT_COUNT; account++)
                        if (recorder->carried.cpus.items[cpu].of[account] > 0)
                                sink_count(recorder->sink, cpu, account,
                                           recorder->carried.cpus.items[cpu].of[account], recorder->time_ns);
        accounts_clear(&recorder->carried);
}

static void write_block(struct recorder *recorder)
{
        struct buffer *block = sink_flush(recorder->sink);

        if (block->size > 0 && output_write(recorder->output, block) < 0) {
                /* The sink takes its synthesized records for written, so this file cannot go on. */
                (void)accounts_add_unwritten(&recorder->carried, block);
                buffer_clear(block);
                recorder->file_spent = true;
                recorder->totals.of[ACCOUNT_WRITTEN] -= recorder->n_block_samples;
                recorder->totals.of[ACCOUNT_DROPPED_DISK] += recorder->n_block_samples;
        }
        recorder->n_block_samples = 0;
        recorder->check_at_bytes = 0;
}

static void show_totals(struct recorder *recorder)
{
        struct account_row of_sink = sink_totals(recorder->sink);

        for (enum stack_outcome outcome = 0; outcome < STACK_OUTCOMES; outcome++)
                recorder->shown_stacks[outcome] = recorder->n_stacks[outcome];
        recorder->totals.of[ACCOUNT_THROTTLED] = of_sink.of[ACCOUNT_THROTTLED];
        recorder->totals.of[ACCOUNT_UNRESOLVED] = of_sink.of[ACCOUNT_UNRESOLVED];
        for (enum account account = 0; account < ACCOUNT_COUNT; account++)
                atomic_store_explicit(&recorder->shown_totals[account], recorder->totals.of[account],
                                      memory_order_relaxed);
}

static void end_file(struct recorder *recorder)
{
        struct file_summary summary;

        if (!recorder->in_file)
                return;
        write_block(recorder);
        sink_end(recorder->sink, recorder->time_ns, &summary);

        (void)output_end_file(recorder->output, &summary);
        build_id_list_done(&summary.build_ids);
        recorder->in_file = false;
}

static void cut(struct recorder *recorder, const struct item *item)
{
        struct clock_pair start = { item->wall_ns, recorder->time_ns };

        end_file(recorder);
        (void)output_take_back(recorder->output, &recorder->carried);
        recorder->n_cuts_coming--;
        recorder->file_limit_bytes = item->file_limit_bytes;
        recorder->opening = true;
        recorder->opening_bytes = 0;
        recorder->has_sample = false;
        recorder->in_file = sink_begin(recorder->sink, item->description, start.sample_ns) >= 0 &&
                            output_begin_file(recorder->output, item->description, start) >= 0;
        recorder->file_spent = !recorder->in_file;
        if (recorder->in_file) {
                recorder->n_files++;
                report_carried(recorder);
        }
}

static void flush_now(struct recorder *recorder)
{
        recorder_flush(recorder);
        if (recorder->in_file && sink_pending_bytes(recorder->sink) > 0)
                write_block(recorder);
        recorder->flush_ticket = output_ticket(recorder->output);
        recorder->flush_ns = recorder->time_ns;
        output_notify_when_served(recorder->output);
}

static void end(struct recorder *recorder)
{
        (void)output_take_back(recorder->output, &recorder->carried);
        if (recorder->in_file)
                report_carried(recorder);
        end_file(recorder);
        show_totals(recorder);
        recorder->ended = true;
}

static inline void write_sample(struct recorder *recorder, const struct item *item)
{
        int r = 1;

        if (!can_write(recorder)) {
                sink_skip_sample(recorder->sink, item->event, &item->sample);
                count(recorder, item->sample.cpu, ACCOUNT_DROPPED_DISK, 1);
        } else if ((r = sink_sample(recorder->sink, item->event, &item->sample, &item->view)) < 0) {
                recorder->totals.of[ACCOUNT_DROPPED_QUEUE]++;
        } else if (r > 0) {
                recorder->totals.of[ACCOUNT_WRITTEN]++;
                recorder->n_block_samples++;
        }
        if (r != 0 && item->stack < STACK_OUTCOMES)
                recorder->n_stacks[item->stack]++;
}

/* Every file repeats its opening synthesized records, so if they counted, a small limit would leave room for
 * nothing else. They end with the first sample or side-band record. */
static void check_sizes(struct recorder *recorder, bool ends_opening)
{
        if (sink_pending_bytes(recorder->sink) >= BLOCK_BYTES)
                write_block(recorder);
        if (!ends_opening)
                return;

        uint64_t file_bytes = sink_file_bytes(recorder->sink);
        if (recorder->opening) {
                recorder->opening = false;
                recorder->opening_bytes = file_bytes;
        }

        uint64_t room_bytes =
                saturating_sub(recorder->file_limit_bytes, saturating_sub(file_bytes, recorder->opening_bytes));
        recorder->file_spent |= room_bytes == 0;
        recorder->check_at_bytes = MIN(saturating_add(sink_pending_bytes(recorder->sink), room_bytes), BLOCK_BYTES);
}

/* The first brings the kernel and all its modules, which belong to the opening however late they come. */
static void take_first_sample(struct recorder *recorder, const struct item *item)
{
        uint64_t before_bytes = sink_file_bytes(recorder->sink);

        write_sample(recorder, item);
        recorder->opening_bytes += sink_file_bytes(recorder->sink) - before_bytes;
        recorder->has_sample = true;
        check_sizes(recorder, true);
}

static void take_other_record(struct recorder *recorder, const struct item *item)
{
        if (!can_write(recorder))
                count(recorder, item->sample.cpu,
                      item->kind == ITEM_THROTTLE ? ACCOUNT_THROTTLED : ACCOUNT_SIDE_BAND_LOST,
                      item->sample.record && item->sample.record->type != PERF_RECORD_UNTHROTTLE);
        else if (item->kind == ITEM_SIDE_BAND)
                sink_side_band(recorder->sink, item->sample.record, &item->view);
        else if (item->kind == ITEM_SYNTHESIZE)
                sink_synthesize(recorder->sink, &item->view, item->sample.time_ns);
        else
                sink_throttle(recorder->sink, item->event, item->sample.record);
}

static void take_vitals(struct recorder *recorder, struct vital_news *news)
{
        if (can_write(recorder))
                ARRAY_FOREACH(entry, &news->entries)
                        (void)sink_vital(recorder->sink, entry);
        vital_news_free(news);
}

/* Out of line, so that other samples save no registers for it. */
__attribute__((noinline)) static void take_rare_item(struct recorder *recorder, const struct item *item)
{
        switch (item->kind) {
        case ITEM_SAMPLE:
                take_first_sample(recorder, item);
                break;
        case ITEM_SIDE_BAND:
        case ITEM_SYNTHESIZE:
        case ITEM_THROTTLE:
                take_other_record(recorder, item);
                check_sizes(recorder, item->kind == ITEM_SIDE_BAND);
                break;
        case ITEM_SKIP:
                sink_skip_sample(recorder->sink, item->event, &item->sample);
                break;
        case ITEM_COUNT:
                count(recorder, item->sample.cpu, item->account, item->count);
                break;
        case ITEM_VITALS:
                take_vitals(recorder, item->news);
                break;
        case ITEM_CUT:
                cut(recorder, item);
                break;
        case ITEM_FLUSH:
                flush_now(recorder);
                break;
        case ITEM_END:
                end(recorder);
                break;
        }
}

void recorder_deliver(struct recorder *recorder, const struct item *item)
{
        recorder->time_ns = item->sample.time_ns;
        if (item->kind != ITEM_SAMPLE || !recorder->has_sample) {
                take_rare_item(recorder, item);
                return;
        }
        write_sample(recorder, item);
        if (sink_pending_bytes(recorder->sink) >= recorder->check_at_bytes)
                check_sizes(recorder, true);
}

void recorder_flush(struct recorder *recorder)
{
        if (recorder->ended)
                return;
        if (output_take_back(recorder->output, &recorder->carried))
                recorder->file_spent = true;
        if (can_write(recorder)) {
                if (!recorder->file_spent)
                        report_carried(recorder);
                write_block(recorder);
        }
        show_totals(recorder);
}

bool recorder_wants_cut(const struct recorder *recorder)
{
        return recorder->file_spent && recorder->n_cuts_coming == 0;
}

bool recorder_admit_cut(struct recorder *recorder, bool forced)
{
        if (!forced && is_congested(recorder))
                return false;
        recorder->n_cuts_coming++;
        return true;
}

bool recorder_has_ended(const struct recorder *recorder)
{
        return recorder->ended;
}

void recorder_hand_back(struct recorder *recorder)
{
        recorder->handed_back = true;
}

struct recorder_totals recorder_totals(const struct recorder *recorder)
{
        struct recorder_totals totals = { .n_files = recorder->n_files };

        for (enum account account = 0; account < ACCOUNT_COUNT; account++)
                totals.accounts.of[account] = recorder->shown_totals[account];
        for (enum stack_outcome outcome = 0; outcome < STACK_OUTCOMES; outcome++)
                totals.n_stacks[outcome] = recorder->shown_stacks[outcome];
        return totals;
}

void recorder_set_queue_limit(struct recorder *recorder, size_t limit_bytes)
{
        recorder->queue_limit_bytes = limit_bytes;
}

bool recorder_has_written(const struct recorder *recorder, uint64_t time_ns)
{
        return recorder->flush_ns >= time_ns && output_has_served(recorder->output, recorder->flush_ticket);
}

bool recorder_is_handed_back(const struct recorder *recorder)
{
        return recorder->handed_back;
}
