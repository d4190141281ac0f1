#include "stream/wait-queue.h"
#include "stream/language-frames.h"
#include <perfrec/quantity.h>

/* For all queues together. Past these, a queue that has more than an equal part lets its oldest items go on. The
 * others still get their part, so the sum stays below twice as much. */
#define PLAIN_MAX_BYTES (8 * MIB)
#define STACKS_MAX_BYTES (32 * MIB)

struct held_item {
        struct held_item *next, *next_waiting;
        struct held_bytes size;
        uint64_t deadline_ns;
        struct item item;
        uint8_t record[];
};

static inline bool is_raw(const struct item *item)
{
        return item->kind == ITEM_SAMPLE && item->sample.unwind_offset > 0;
}

/* Asks for what the item lacks, and unwinds it if it can. True if that leaves nothing to wait for. */
static inline bool prepare(struct wait_queue *queue, struct item *item)
{
        const struct wait_context *context = queue->context;
        if (item->language_frames)
                return language_frames_advance(&context->unwinder, item, context->now_ns);

        const struct sample *sample = item->kind == ITEM_SYNTHESIZE ? NULL : &item->sample;
        uint64_t until_ns =
                item_has_view(item) ? view_pending_until_ns(&item->view, sample, context->now_ns, context->ids) : 0;

        if (until_ns <= context->expired_ns)
                return !is_raw(item) ||
                       (unwind_item(&context->unwinder, item, context->now_ns, true) && !item->language_frames);
        queue->retry_ns = MIN(until_ns, queue->retry_ns ?: TIME_NEVER);
        return false;
}

static void deliver_as_it_is(const struct wait_queue *queue, struct item *item)
{
        if (is_raw(item))
                unwind_item(&queue->context->unwinder, item, queue->context->now_ns, false);
        if (item->language_frames)
                language_frames_deliver(queue->recorder, item);
        else
                recorder_deliver(queue->recorder, item);
}

static void *relocate(const void *pointer, const void *from, void *to)
{
        return pointer ? (uint8_t *)to + ((const uint8_t *)pointer - (const uint8_t *)from) : NULL;
}

static struct held_item *held_item_new(const struct item *item, uint64_t now_ns)
{
        const struct perf_event_header *record = item->sample.record;
        size_t n_bytes = sizeof(struct held_item) + (record ? record->size : 0);
        struct held_item *held = malloc(n_bytes);
        if (!held)
                return NULL;

        *held = (struct held_item){
                .deadline_ns = MAX(item->sample.time_ns + HELD_MAX_AGE_NS, saturating_add(now_ns, HELD_MIN_NS)),
                .item = *item,
        };
        *(is_raw(item) ? &held->size.stacks : &held->size.plain) = n_bytes;
        if (record) {
                struct sample *sample = &held->item.sample;

                sample->record = memcpy(held->record, record, record->size);
                sample->frames = relocate(sample->frames, record, held->record);
                sample->branches = relocate(sample->branches, record, held->record);
                sample->counters.values = relocate(sample->counters.values, record, held->record);
        }
        if (item_has_view(item))
                view_hold(&held->item.view);
        if (item->kind == ITEM_CUT)
                description_ref(item->description);
        return held;
}

static void deliver_first(struct wait_queue *queue)
{
        struct held_item *held = queue->first;

        queue->first = held->next;
        if (held == queue->first_waiting)
                queue->first_waiting = held->next_waiting;
        queue->held.plain -= held->size.plain;
        queue->held.stacks -= held->size.stacks;
        queue->context->held.plain -= held->size.plain;
        queue->context->held.stacks -= held->size.stacks;
        deliver_as_it_is(queue, &held->item);

        if (item_has_view(&held->item))
                view_release(&held->item.view);
        if (held->item.kind == ITEM_CUT)
                description_unref(held->item.description);
        free(held);
}

static bool holds_too_much(const struct wait_queue *queue)
{
        const struct wait_context *context = queue->context;

        return (context->held.plain > PLAIN_MAX_BYTES && queue->held.plain * context->n_queues > PLAIN_MAX_BYTES) ||
               (context->held.stacks > STACKS_MAX_BYTES &&
                queue->held.stacks * context->n_queues > STACKS_MAX_BYTES);
}

static void deliver_due(struct wait_queue *queue)
{
        while (queue->first && (queue->first != queue->first_waiting ||
                                queue->context->expired_ns >= queue->first->deadline_ns || holds_too_much(queue)))
                deliver_first(queue);
}

static void add_waiting(struct wait_queue *queue, struct held_item *held)
{
        held->next_waiting = NULL;
        *(queue->first_waiting ? &queue->last_waiting->next_waiting : &queue->first_waiting) = held;
        queue->last_waiting = held;
}

static void hold(struct wait_queue *queue, struct item *item, bool is_ready)
{
        struct held_item *held = held_item_new(item, queue->context->now_ns);
        if (!held) {
                wait_queue_flush(queue);
                deliver_as_it_is(queue, item);
                return;
        }

        *(queue->first ? &queue->last->next : &queue->first) = held;
        queue->last = held;
        if (!is_ready)
                add_waiting(queue, held);
        queue->held.plain += held->size.plain;
        queue->held.stacks += held->size.stacks;
        queue->context->held.plain += held->size.plain;
        queue->context->held.stacks += held->size.stacks;
        deliver_due(queue);
}

void wait_queue_push_slow(struct wait_queue *queue, struct item *item)
{
        bool is_ready = prepare(queue, item);

        if (is_ready && !queue->first)
                recorder_deliver(queue->recorder, item);
        else
                hold(queue, item, is_ready);
}

/* Looks at all that wait, and not just the first, so that what they lack is sought side by side. */
void wait_queue_release(struct wait_queue *queue)
{
        queue->retry_ns = 0;
        for (struct held_item *held = TAKE_PTR(queue->first_waiting), *next; held; held = next) {
                next = held->next_waiting;
                if (!prepare(queue, &held->item))
                        add_waiting(queue, held);
        }
        deliver_due(queue);
}

void wait_queue_flush(struct wait_queue *queue)
{
        while (queue->first)
                deliver_first(queue);
}

uint64_t wait_queue_deadline_ns(const struct wait_queue *queue)
{
        return queue->first ? queue->first->deadline_ns : TIME_NEVER;
}
