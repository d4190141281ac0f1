#include "stream/annotate.h"
#include <perfrec/quantity.h>

/* Past this, items go on with what is known. */
#define HELD_MAX_BYTES (8 * MIB)

struct held_item {
        struct held_item *next;
        size_t size;
        struct item item;
        uint8_t record[];
};

static inline bool must_wait(const struct item *item, uint64_t now_ns)
{
        return item_has_view(item) &&
               view_is_pending(&item->view, item->kind == ITEM_ANNOUNCE ? NULL : &item->sample, now_ns);
}

static void *relocate(const void *pointer, const void *from, void *to)
{
        return pointer ? (uint8_t *)to + ((const uint8_t *)pointer - (const uint8_t *)from) : NULL;
}

static struct held_item *hold(const struct item *item)
{
        const struct perf_event_header *record = item->sample.record;
        size_t size = sizeof(struct held_item) + (record ? record->size : 0);
        struct held_item *held = malloc(size);
        if (!held)
                return NULL;

        *held = (struct held_item){ .size = size, .item = *item };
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

static void deliver_first(struct annotate *annotate)
{
        struct held_item *held = annotate->first;

        annotate->first = held->next;
        annotate->held_bytes -= held->size;
        annotate->deliver(&held->item);

        if (item_has_view(&held->item))
                view_release(&held->item.view);
        if (held->item.kind == ITEM_CUT)
                description_unref(held->item.description);
        free(held);
}

void annotate_release(struct annotate *annotate)
{
        while (annotate->first &&
               (annotate->held_bytes > HELD_MAX_BYTES || !must_wait(&annotate->first->item, annotate->now_ns)))
                deliver_first(annotate);
}

void annotate_flush(struct annotate *annotate)
{
        while (annotate->first)
                deliver_first(annotate);
}

void annotate_push(struct annotate *annotate, const struct item *item)
{
        struct held_item *held = annotate->first || must_wait(item, annotate->now_ns) ? hold(item) : NULL;
        if (!held) {
                annotate_flush(annotate);
                annotate->deliver(item);
                return;
        }

        *(annotate->first ? &annotate->last->next : &annotate->first) = held;
        annotate->last = held;
        annotate->held_bytes += held->size;
        annotate_release(annotate);
}
