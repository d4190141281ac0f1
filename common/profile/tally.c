#include "tally.h"

#include "entries.h"
#include "events.h"

#define PROGRESS_STEP_BYTES (1U << 20)
#define SAMPLES_PER_STRIDE 4U

struct counter {
        const struct tally_order *order;
        struct error *error;
        struct tally *tally;
        struct event_use *uses;
        struct stack_copies copies;
        struct time_span bucket; /* of the sample before */
        uint64_t reported_bytes;
        struct u64map n_running; /* by thread, if the options skip some of those samples */
};

static void counter_done(struct counter *counter)
{
        tally_free(counter->tally);
        free(counter->uses);
        u64map_done(&counter->n_running);
        stack_copies_done(&counter->copies);
}

void tally_free(struct tally *tally)
{
        if (!tally)
                return;

        chains_done(&tally->chains);
        task_keys_done(&tally->tasks);
        ARRAY_FOREACH(event, &tally->events)
                free((char *)event->name);
        array_done(&tally->events);
        array_done(&tally->entries);
        strings_done(&tally->problems);
        free(tally);
}

size_t tally_bytes(const struct tally *tally)
{
        return sizeof(*tally) + chains_bytes(&tally->chains) + 2 * tally->tasks.keys.keys.size +
               tally->entries.count * sizeof(struct profile_entry);
}

static struct tally *tally_new(const struct tally_order *order)
{
        struct tally *tally = calloc(1, sizeof(*tally));

        if (tally)
                *tally = (struct tally){ .input = order->input,
                                         .chains = { .symbolizer = order->tables->symbolizer,
                                                     .joins_addresses = order->joins_addresses },
                                         .tasks.options = order->options,
                                         .first_ns = TIME_NEVER };
        return tally;
}

static int add_event(struct tally *tally, struct profile_event event)
{
        struct profile_event *copy = array_push(&tally->events);
        if (!copy)
                return -ENOMEM;

        *copy = event;
        copy->name = strdup(event.name);
        return copy->name ? 0 : -ENOMEM;
}

/* Passes a full tally on. The next one carries on the figures of the whole input. */
static int start_afresh(struct counter *counter)
{
        _cleanup_(tally_freep) struct tally *full = counter->tally;

        if (!(counter->tally = tally_new(counter->order)))
                return -ENOMEM;
        counter->tally->accounts = full->accounts;
        counter->tally->hidden_sleeps = full->hidden_sleeps;
        counter->tally->hidden_stalls = full->hidden_stalls;
        counter->tally->sleeps = full->sleeps;
        ARRAY_FOREACH(event, &full->events)
                if (add_event(counter->tally, *event) < 0)
                        return -ENOMEM;
        return counter->order->take(counter->order->context, TAKE_PTR(full));
}

static int begin_source(void *context, const struct replay_source *source)
{
        struct counter *counter = context;
        size_t count = source->file->events.count;

        if (!(counter->uses = calloc(count, sizeof(*counter->uses))))
                return -ENOMEM;

        counter->tally->sleeps = profile_sleeps_of(&source->file->events);

        int r = profile_plan_events(source, counter->order->options, counter->uses, counter->error);
        for (size_t i = 0; r >= 0 && i < count; i++)
                r = add_event(counter->tally, counter->uses[i].sum);
        return r;
}

static void report_progress(struct counter *counter, uint64_t offset)
{
        uint64_t n_bytes = saturating_sub(MIN(offset, counter->order->n_bytes), counter->reported_bytes);

        progress_add(counter->order->options->progress, n_bytes);
        counter->reported_bytes += n_bytes;
}

static uint64_t bucket_start(struct counter *counter, uint64_t time_ns)
{
        const struct tally_order *order = counter->order;

        if (order->options->bucket_ns == 0)
                return 0;
        if (time_ns < counter->bucket.since_ns || time_ns >= counter->bucket.until_ns)
                counter->bucket = profile_bucket_of(order->options, *order->bucket_ns, time_ns);
        return counter->bucket.since_ns;
}

/* A chain's mark is the number of its last entry, which is most often that of its next sample too. */
static int add_entry(struct tally *tally, const struct profile_entry *entry)
{
        uint32_t *mark = &tally->chains.all.items[entry->stack].mark;

        if (*mark > 0 && entry->state == STATE_RUNNING &&
            profile_entries_are_alike(&tally->entries.items[*mark - 1], entry)) {
                profile_entry_add(&tally->entries.items[*mark - 1], entry);
                return 0;
        }
        *mark = (uint32_t)tally->entries.count + 1;
        return array_append(&tally->entries, *entry);
}

static int count_sample(struct counter *counter, const struct perf_event_attr *attr,
                        const struct reader_record *record, const struct view *view, uint64_t n_samples)
{
        const struct event_use *use = &counter->uses[record->event];
        struct tally *tally = counter->tally;
        struct profile_event *event = &tally->events.items[record->event];
        uint64_t time_ns = summary_clock_ns(tally->input->clock, record->time_ns);
        struct profile_entry entry = {
                .event = record->event,
                .state = use->state,
                .wall_ns = use->state == STATE_RUNNING ? bucket_start(counter, time_ns) : time_ns,
                .samples = n_samples,
                .period = (use->ns_each ?: record->sample.period ?: 1) * n_samples,
        };

        event->min_period = MIN(event->min_period ?: entry.period, entry.period);
        event->max_period = MAX(event->max_period, entry.period);
        if (use->state == STATE_RUNNING)
                event->sum_of_squares += (double)entry.period * (double)entry.period;
        tally->first_ns = MIN(tally->first_ns, time_ns);
        tally->last_ns = MAX(tally->last_ns, time_ns);

        if (task_keys_find(&tally->tasks, view, &entry.task) < 0 ||
            chains_add(&tally->chains, tally->input, attr, &record->sample, view, &entry.stack) < 0)
                return -ENOMEM;
        return add_entry(tally, &entry);
}

/* How many samples a thread's next stands for, which is 0 for most of a busy thread's. The stride doubles whenever
 * their number has. */
static int count_stride(struct counter *counter, uint32_t tid, uint64_t *ret)
{
        uint64_t number = u64map_get(&counter->n_running, tid) + 1, stride = 1;

        while (stride * 2 * SAMPLES_PER_STRIDE < number)
                stride *= 2;
        *ret = number % stride == 0 ? stride : 0;
        return u64map_put(&counter->n_running, tid, number);
}

static int take_sample(void *context, const struct replay_source *source, struct reader_record *record,
                       const struct view *view)
{
        struct counter *counter = context;
        const atomic_bool *cancel = counter->order->options->cancel;
        const struct perf_event_attr *attr = &source->file->events.items[record->event].attr;
        const struct event_use *use = &counter->uses[record->event];

        if (cancel && atomic_load_explicit(cancel, memory_order_relaxed))
                return error_set(counter->error, -ECANCELED, "Interrupted");
        if (record->offset >= counter->reported_bytes + PROGRESS_STEP_BYTES &&
            record->offset < counter->order->n_bytes)
                report_progress(counter, record->offset);
        if (!use->counted) {
                if (source->file->events.items[record->event].is_unlisted)
                        counter->tally->hidden_stalls++;
                else
                        counter->tally->hidden_sleeps += use->state != STATE_RUNNING;
                return 0;
        }

        uint64_t n_samples = 1;
        if (counter->order->options->skips_running && use->state == STATE_RUNNING &&
            count_stride(counter, view->tid, &n_samples) < 0)
                return -ENOMEM;
        if (n_samples == 0)
                return 0;

        if (record->sample.user_stack_bytes > 0 &&
            stack_copies_unwind(&counter->copies, attr, view, &record->sample) < 0)
                return -ENOMEM;

        int r = count_sample(counter, attr, record, view, n_samples);
        return r < 0 || tally_bytes(counter->tally) < CHAINS_FULL_BYTES ? r : start_afresh(counter);
}

static void take_count(void *context, _unused_ uint32_t cpu, enum account account, uint64_t count,
                       _unused_ uint64_t time_ns)
{
        uint64_t *sum = &((struct counter *)context)->tally->accounts.of[account];

        *sum = saturating_add(*sum, count);
}

static int end_source(void *context, const struct replay_source *source)
{
        ((struct counter *)context)->tally->covered = source->covered;
        return 0;
}

int tally_input(const struct tally_order *order, struct error *error)
{
        _cleanup_(counter_done) struct counter counter = {
                .order = order, .error = error, .tally = tally_new(order), .copies.shared = order->tables
        };
        _cleanup_(strings_done) struct strings problems = { 0 };
        const struct replay_handler handler = {
                .context = &counter,
                .cuts_stalls = profile_time_has_sleeps(order->options->time) || order->selection->events.count > 0,
                .cuts_sleeps = order->options->cuts_sleeps,
                .begin = begin_source,
                .sample = take_sample,
                .count = take_count,
                .end = end_source,
        };
        if (!counter.tally)
                return -ENOMEM;

        int r = replay_run(&(struct replay_part){ order->input, 1, order->selection }, 1, &handler, &problems,
                           error);
        if (r < 0)
                return r;

        report_progress(&counter, order->n_bytes);
        counter.tally->problems = TAKE_STRUCT(problems);
        counter.tally->is_last = true;
        return order->take(order->context, TAKE_PTR(counter.tally));
}
