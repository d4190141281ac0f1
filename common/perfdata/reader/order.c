#include "order.h"

#define CACHE_LINE_BYTES 64U
#define PREFETCH_AHEAD_BYTES 1024U

static bool run_precedes(const struct run *a, const struct run *b)
{
        return a->time_ns != b->time_ns ? a->time_ns < b->time_ns : a->sequence < b->sequence;
}

static struct perf_event_header *run_first(const struct run *run)
{
        return (struct perf_event_header *)(run->block->bytes + run->start);
}

/* Records that have waited for a round are no longer in the CPU's cache. Fetches as much ahead as was just taken.
 */
static void run_prefetch(const struct run *run, uint32_t n_bytes)
{
        uint32_t end = MIN(run->start + PREFETCH_AHEAD_BYTES, run->end);

        for (uint32_t at = run->start + PREFETCH_AHEAD_BYTES - MIN(n_bytes, PREFETCH_AHEAD_BYTES); at < end;
             at += CACHE_LINE_BYTES)
                __builtin_prefetch(run->block->bytes + at);
}

static void run_exchange(struct run *a, struct run *b)
{
        struct run saved = *a;

        *a = *b;
        *b = saved;
}

static void order_sift_down(struct order *order)
{
        struct run *runs = order->heap.items;

        for (size_t i = 0, child = 1; child < order->heap.count; i = child, child = 2 * i + 1) {
                if (child + 1 < order->heap.count && run_precedes(&runs[child + 1], &runs[child]))
                        child++;
                if (!run_precedes(&runs[child], &runs[i]))
                        break;
                run_exchange(&runs[child], &runs[i]);
        }
}

/* Cannot fail, since the slot was reserved when the run started. */
static void order_close_run(struct order *order)
{
        struct run *runs = order->heap.items;

        if (!order->growing.block)
                return;

        size_t i = order->heap.count++;
        runs[i] = TAKE_STRUCT(order->growing);
        for (; i > 0 && run_precedes(&runs[i], &runs[(i - 1) / 2]); i = (i - 1) / 2)
                run_exchange(&runs[i], &runs[(i - 1) / 2]);
}

static int order_start_run(struct order *order, const struct run *run)
{
        order_close_run(order);
        if (!array_push(&order->heap))
                return -ENOMEM;
        order->heap.count--;

        order->growing = *run;
        order->growing.sequence = order->n_runs++;
        run->block->n_users++;
        return 0;
}

static bool order_is_full(const struct order *order, const struct splitter *splitter)
{
        /* The array of runs grows by doubling. */
        return splitter->pool.n_used * sizeof(struct block) + 2 * order->heap.count * sizeof(struct run) >=
               READER_MAX_WAITING_BYTES;
}

/* perf writes all ones for a time that it does not know. */
static uint64_t sorting_time(const struct decoder *decoder, const struct perf_event_header *record, uint32_t event,
                             uint64_t previous_ns)
{
        uint64_t time_ns;

        return decoder_find_time(decoder, record, event, &time_ns) && time_ns != UINT64_MAX ? time_ns : previous_ns;
}

static bool run_continues(const struct run *run, const struct raw_record *raw, uint32_t start, uint64_t offset)
{
        return run->block == raw->block && run->end == start && run->compressed == raw->compressed &&
               offset == run->offset + (run->compressed ? 0 : run->end - run->start);
}

int order_add(struct order *order, const struct splitter *splitter, const struct decoder *decoder,
              const struct raw_record *raw, uint32_t event)
{
        /* The end of a round promises that nothing to come is older than what preceded the end of the one before.
         */
        if (raw->header->type == RECORD_FINISHED_ROUND) {
                order->released_ns = order->round_ns;
                order->round_ns = order->newest_ns;
                order_close_run(order);
                return 1;
        }

        uint64_t time_ns = sorting_time(decoder, raw->header, event, order->last_ns);
        uint32_t start = (uint32_t)((uint8_t *)raw->header - raw->block->bytes);
        bool continues =
                time_ns >= order->last_ns && run_continues(&order->growing, raw, start, splitter->record_offset);

        /* A record of no event was not swapped, so a second look at its end might find one. A run remembers for its
         * first. */
        if (event == READER_NO_EVENT && raw->header->type < RECORD_USER_FIRST)
                continues = false;

        order->last_ns = time_ns;
        order->newest_ns = MAX(order->newest_ns, time_ns);
        if (continues) {
                order->growing.end += raw->header->size;
                return 0;
        }

        int r = order_start_run(order, &(struct run){
                                               .time_ns = time_ns,
                                               .offset = splitter->record_offset,
                                               .block = raw->block,
                                               .start = start,
                                               .end = start + raw->header->size,
                                               .event = event,
                                               .compressed = raw->compressed,
                                       });
        if (r < 0 || !order_is_full(order, splitter))
                return r;
        order_close_run(order);
        return 1;
}

void order_finish(struct order *order)
{
        order_close_run(order);
        order->released_ns = UINT64_MAX;
}

bool order_take(struct order *order, struct splitter *splitter, const struct decoder *decoder,
                struct reader_record *ret)
{
        struct run *run = order->heap.items;

        if (order->heap.count == 0 || (run->time_ns > order->released_ns && !order_is_full(order, splitter)))
                return false;

        ret->header = run_first(run);
        ret->event = run->event;
        ret->offset = run->offset;

        run->start += ret->header->size;
        run->offset += run->compressed ? 0 : ret->header->size;
        if (run->start < run->end) {
                run_prefetch(run, ret->header->size);
                run->event = decoder_find_event(decoder, run_first(run), false);
                run->time_ns = sorting_time(decoder, run_first(run), run->event, run->time_ns);
        } else {
                block_release(&splitter->pool, run->block);
                *run = order->heap.items[--order->heap.count];
        }
        order_sift_down(order);
        return true;
}

void order_done(struct order *order, struct splitter *splitter)
{
        order_close_run(order);
        ARRAY_FOREACH(run, &order->heap)
                block_release(&splitter->pool, run->block);
        array_done(&order->heap);
}
