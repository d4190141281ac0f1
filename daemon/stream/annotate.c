#include "stream/annotate.h"
#include <perfrec/quantity.h>

/* Past this, items go on with what is known. */
#define HELD_MAX_BYTES (8 * MIB)

#define STACKS_MAX_BYTES (32 * MIB)
/* Samples gather for a round of unwinding until they would no longer fit a CPU's cache. */
#define ROUND_BYTES MIB
#define ROUND_JOBS_MAX 512U
/* More than this between two releases means that the merge is behind, and the workers are worth a copy. */
#define IN_PLACE_MAX_BYTES (4 * MIB)

struct held_item {
        struct held_item *next, *next_raw;
        size_t size;
        struct unwind_job job; /* its sample is NULL if there is nothing to unwind */
        struct item item;
        uint8_t record[];
};

static inline bool must_wait(const struct item *item, uint64_t now_ns)
{
        return item_has_view(item) &&
               view_is_pending(&item->view, item->kind == ITEM_ANNOUNCE ? NULL : &item->sample, now_ns);
}

static inline bool is_raw(const struct item *item)
{
        return item->kind == ITEM_SAMPLE && item->sample.unwind_offset > 0;
}

static void *relocate(const void *pointer, const void *from, void *to)
{
        return pointer ? (uint8_t *)to + ((const uint8_t *)pointer - (const uint8_t *)from) : NULL;
}

static void move_record(struct sample *sample, void *room)
{
        const struct perf_event_header *record = sample->record;

        sample->record = memcpy(room, record, record->size);
        sample->frames = relocate(sample->frames, record, room);
        sample->branches = relocate(sample->branches, record, room);
        sample->counters.values = relocate(sample->counters.values, record, room);
}

static struct held_item *hold(const struct item *item)
{
        const struct perf_event_header *record = item->sample.record;
        size_t size = sizeof(struct held_item) + (record ? record->size : 0);
        struct held_item *held = malloc(size);
        if (!held)
                return NULL;

        *held = (struct held_item){ .size = size, .item = *item };
        if (record)
                move_record(&held->item.sample, held->record);
        if (item_has_view(item))
                view_hold(&held->item.view);
        if (item->kind == ITEM_CUT)
                description_ref(item->description);
        return held;
}

static void count_stack(const struct annotate *annotate, const struct item *item, const struct unwind_job *job)
{
        if (annotate->count_stack && job->outcome < STACK_OUTCOMES)
                annotate->count_stack(item->recorder, job->outcome);
}

static bool is_ready_to_unwind(const struct annotate *annotate, const struct held_item *held)
{
        return !unwinder_is_awaited(annotate->unwinder, &held->job, annotate->now_ns) &&
               (held->job.deadline_ns == 0 || !must_wait(&held->item, annotate->now_ns));
}

/* Tries every sample, and not just the first, so that all the tables that they lack are ordered together. */
static void unwind_raw(struct annotate *annotate)
{
        struct unwind_job *jobs[ROUND_JOBS_MAX];
        size_t n_jobs = 0;

        unwinder_settle(annotate->unwinder, annotate->now_ns);
        for (struct held_item *held = annotate->first_raw; held; held = held->next_raw) {
                if (is_ready_to_unwind(annotate, held))
                        jobs[n_jobs++] = &held->job;
                if (n_jobs == ROUND_JOBS_MAX || (n_jobs > 0 && !held->next_raw))
                        unwinder_run(annotate->unwinder, jobs, TAKE_STRUCT(n_jobs), annotate->now_ns);
        }

        struct held_item **link = &annotate->first_raw;
        while (*link)
                if (unwind_job_is_done(&(*link)->job))
                        *link = (*link)->next_raw;
                else
                        link = &(*link)->next_raw;
        annotate->raw_end = link;
        annotate->fresh_bytes = 0;
}

/* Its time is up, so it makes do with the tables that there are. */
static void unwind_first_now(struct annotate *annotate)
{
        struct unwind_job *job = &annotate->first_raw->job;

        job->deadline_ns = 0;
        unwinder_run(annotate->unwinder, &job, 1, annotate->now_ns);
        annotate->first_raw = annotate->first_raw->next_raw;
}

static void deliver_first(struct annotate *annotate)
{
        struct held_item *held = annotate->first;

        if (held == annotate->first_raw)
                unwind_first_now(annotate);
        if (held->job.sample)
                count_stack(annotate, &held->item, &held->job);
        annotate->first = held->next;
        *(held->job.sample ? &annotate->stack_bytes : &annotate->held_bytes) -= held->size;
        annotate->deliver(&held->item);

        if (item_has_view(&held->item))
                view_release(&held->item.view);
        if (held->item.kind == ITEM_CUT)
                description_unref(held->item.description);
        free(held);
}

static bool first_may_go(const struct annotate *annotate)
{
        if (annotate->held_bytes > HELD_MAX_BYTES || annotate->stack_bytes > STACKS_MAX_BYTES)
                return true;
        return annotate->first != annotate->first_raw && !must_wait(&annotate->first->item, annotate->now_ns);
}

static void deliver_ready(struct annotate *annotate)
{
        while (annotate->first && first_may_go(annotate))
                deliver_first(annotate);
}

void annotate_release(struct annotate *annotate)
{
        annotate->in_place_bytes = 0;
        if (annotate->unwinder)
                unwind_raw(annotate);
        deliver_ready(annotate);
}

void annotate_flush(struct annotate *annotate)
{
        while (annotate->first)
                deliver_first(annotate);
}

/* It works on a copy, since the record is borrowed: that of a long sleep is needed again. */
__attribute__((noinline)) static void deliver_with_frame_pointers(struct annotate *annotate, struct item item)
{
        struct unwind_job job = { .sample = &item.sample, .view = &item.view };
        uint64_t room[(UINT16_MAX + 1) / sizeof(uint64_t)];

        move_record(&item.sample, room);
        unwind_job_give_up(&job);
        count_stack(annotate, &item, &job);
        annotate->deliver(&item);
}

static void add_raw(struct annotate *annotate, struct held_item *held)
{
        held->job = (struct unwind_job){ .sample = &held->item.sample,
                                         .view = &held->item.view,
                                         .deadline_ns = annotate->now_ns + TABLE_WAIT_NS };
        *(annotate->first_raw ? annotate->raw_end : &annotate->first_raw) = held;
        annotate->raw_end = &held->next_raw;
        annotate->stack_bytes += held->size;
        annotate->fresh_bytes += held->size;
}

void annotate_push(struct annotate *annotate, const struct item *item)
{
        bool raw = is_raw(item);
        bool holds = raw ? annotate->unwinder != NULL : annotate->first || must_wait(item, annotate->now_ns);
        struct held_item *held = holds ? hold(item) : NULL;
        if (!held) {
                annotate_flush(annotate);
                if (raw)
                        deliver_with_frame_pointers(annotate, *item);
                else
                        annotate->deliver(item);
                return;
        }

        *(annotate->first ? &annotate->last->next : &annotate->first) = held;
        annotate->last = held;
        if (raw)
                add_raw(annotate, held);
        else
                annotate->held_bytes += held->size;
        if (annotate->fresh_bytes >= ROUND_BYTES)
                unwind_raw(annotate);
        deliver_ready(annotate);
}

void annotate_push_expendable(struct annotate *annotate, struct item *item)
{
        if (is_raw(item) && annotate->unwinder && annotate->in_place_bytes < IN_PLACE_MAX_BYTES &&
            !must_wait(item, annotate->now_ns)) {
                struct unwind_job job = { .sample = &item->sample,
                                          .view = &item->view,
                                          .deadline_ns = annotate->now_ns + TABLE_WAIT_NS };

                annotate->in_place_bytes += item->sample.record->size;
                unwinder_run(annotate->unwinder, &(struct unwind_job *){ &job }, 1, annotate->now_ns);
                if (unwind_job_is_done(&job))
                        count_stack(annotate, item, &job);
        }
        annotate_push(annotate, item);
}
