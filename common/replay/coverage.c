#include "input.h"

#include <perfrec/coverage.h>

#define NOTES_MAX 256U

static int add_span(struct time_spans *spans, uint64_t since_ns, uint64_t until_ns)
{
        return since_ns < until_ns ? array_append(spans, (struct time_span){ since_ns, until_ns }) : 0;
}

int time_spans_add_recorded(struct time_spans *spans, const struct input *input, struct time_span span)
{
        struct time_span gap;

        if (strings_value(&input->facts, FACT_PAUSED))
                return 0;
        ARRAY_FOREACH(fact, &input->facts)
                if (fact_read_pair(*fact, FACT_GAP, &gap.since_ns, &gap.until_ns)) {
                        if (add_span(spans, span.since_ns, MIN(gap.since_ns, span.until_ns)) < 0)
                                return -ENOMEM;
                        span.since_ns = MAX(span.since_ns, MAX(gap.since_ns, gap.until_ns));
                }
        return add_span(spans, span.since_ns, span.until_ns);
}

static int compare_spans(const void *left, const void *right)
{
        const struct time_span *a = left, *b = right;

        return (a->since_ns > b->since_ns) - (a->since_ns < b->since_ns);
}

void time_spans_merge(struct time_spans *spans)
{
        struct time_span *last = NULL;

        array_sort(spans, compare_spans);
        ARRAY_FOREACH(span, spans)
                if (last && saturating_sub(span->since_ns, last->until_ns) < GAP_MIN_NS) {
                        last->until_ns = MAX(last->until_ns, span->until_ns);
                } else {
                        last = last ? last + 1 : span;
                        *last = *span;
                }
        spans->count = last ? (size_t)(last + 1 - spans->items) : 0;
}

uint64_t time_spans_within_ns(const struct time_spans *spans, struct time_span window)
{
        uint64_t sum_ns = 0;

        ARRAY_FOREACH(span, spans)
                sum_ns +=
                        saturating_sub(MIN(span->until_ns, window.until_ns), MAX(span->since_ns, window.since_ns));
        return sum_ns;
}

/* NULL without memory. */
static struct machine_coverage *machine_of(struct coverage *coverage, const struct input *input)
{
        const char *id = strings_value(&input->facts, FACT_MACHINE_ID) ?: "";
        uint64_t key = hash_text(hash_text(0, id), input->host);
        uint64_t number = u64map_get(&coverage->machine_numbers, key);

        if (number > 0)
                return &coverage->machines.items[number - 1];

        struct machine_coverage *machine = array_push(&coverage->machines);
        if (!machine || !(machine->host = strdup(input->host)) ||
            u64map_put(&coverage->machine_numbers, key, coverage->machines.count) < 0)
                return NULL;
        return machine;
}

static int add_notes(struct strings *notes, const struct input *input)
{
        ARRAY_FOREACH(fact, &input->facts) {
                const char *note = startswith(*fact, FACT_NOTE "=");

                if (note && notes->count < NOTES_MAX && !strings_contain(notes, note) &&
                    strings_add(notes, note) < 0)
                        return -ENOMEM;
        }
        return 0;
}

static struct time_span to_wall(const struct input *input, struct time_span span)
{
        if (input->clock.wall_ns == 0)
                return span;
        return (struct time_span){ clock_pair_to_wall(input->clock, span.since_ns),
                                   clock_pair_to_wall(input->clock, span.until_ns) };
}

static void widen(struct time_span *extent, struct time_span span)
{
        *extent = (struct time_span){ MIN(extent->since_ns ?: span.since_ns, span.since_ns),
                                      MAX(extent->until_ns, span.until_ns) };
}

int coverage_add(struct coverage *coverage, const struct input *input, struct time_span span)
{
        if (span.since_ns >= span.until_ns)
                return 0;
        coverage->lacks_wall_clock |= input->clock.wall_ns == 0;
        coverage->lacks_times |= span.since_ns == 0;

        struct machine_coverage *machine = machine_of(coverage, input);
        if (!machine)
                return -ENOMEM;

        widen(&machine->extent, to_wall(input, span));
        widen(&coverage->extent, machine->extent);
        if (machine->boot != input->boot)
                machine->boot_until_ns = 0;
        machine->boot = input->boot;

        size_t first = machine->spans.count;
        int r = time_spans_add_recorded(&machine->spans, input, span);
        for (size_t i = first; r >= 0 && i < machine->spans.count; i++) {
                struct time_span *added = &machine->spans.items[i];
                bool follows = machine->boot_until_ns > 0 && added->since_ns + GAP_MIN_NS > machine->boot_until_ns;

                machine->recorded_ns +=
                        saturating_sub(added->until_ns, MAX(added->since_ns, machine->boot_until_ns));
                machine->boot_until_ns = MAX(machine->boot_until_ns, added->until_ns);
                *added = to_wall(input, *added);
                r = array_append(&coverage->spans, *added);
                if (r >= 0 && follows && added->since_ns + GAP_MIN_NS < added[-1].until_ns)
                        r = add_span(&machine->repeated, added->since_ns, added[-1].until_ns);
        }
        return r < 0 ? r : add_notes(&coverage->notes, input);
}

void coverage_finish(struct coverage *coverage)
{
        time_spans_merge(&coverage->spans);

        uint64_t recorded_ns = time_spans_within_ns(&coverage->spans, (struct time_span){ 0, TIME_NEVER });
        ARRAY_FOREACH(machine, &coverage->machines) {
                time_spans_merge(&machine->spans);
                recorded_ns = MAX(recorded_ns, machine->recorded_ns);
        }
        coverage->recorded_ns = coverage->lacks_times ? 0 : recorded_ns;
}

void coverage_done(struct coverage *coverage)
{
        array_done(&coverage->spans);
        ARRAY_FOREACH(machine, &coverage->machines) {
                free(machine->host);
                array_done(&machine->spans);
                array_done(&machine->repeated);
        }
        array_done(&coverage->machines);
        u64map_done(&coverage->machine_numbers);
        strings_done(&coverage->notes);
}
