/* The slices of the page's timeline. */
#include "flame/flame.h"

#define VITAL_ROWS_MAX 6U

int flame_compare_times(const void *left, const void *right)
{
        return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static struct time_span shown_span(const struct profile *profile)
{
        struct time_span recorded = profile->coverage.extent, span = { .since_ns = TIME_NEVER };
        uint64_t last_ns = 0;

        ARRAY_FOREACH(entry, &profile->entries) {
                span.since_ns = MIN(span.since_ns, entry->wall_ns);
                last_ns = MAX(last_ns, entry->wall_ns);
        }
        span.until_ns = saturating_add(last_ns - last_ns % profile->bucket_ns, profile->bucket_ns);
        if (profile->coverage.recorded_ns == 0 || recorded.until_ns <= last_ns)
                return span;

        /* A sleep may have begun before the window. */
        if (profile->last_wall_ns > 0)
                recorded.since_ns =
                        MIN(recorded.since_ns, saturating_sub(profile->last_wall_ns, profile->duration_ns));
        else if (saturating_sub(recorded.since_ns, span.since_ns) >= profile->bucket_ns)
                recorded.since_ns = span.since_ns;
        if ((recorded.until_ns - recorded.since_ns) / profile->bucket_ns <= FLAME_SLICES_WITH_MARGINS_MAX)
                return recorded;
        return (struct time_span){ MAX(span.since_ns, recorded.since_ns), MIN(span.until_ns, recorded.until_ns) };
}

static int add_edge(struct flame *flame, struct time_span span, uint64_t time_ns)
{
        return array_append(&flame->edges_ns, MIN(MAX(time_ns, span.since_ns), span.until_ns));
}

static int set_edges(struct flame *flame, struct time_span span)
{
        uint64_t first = span.since_ns / flame->slice_ns, last = span.until_ns / flame->slice_ns;

        flame->edges_ns.count = 0;
        int r = add_edge(flame, span, span.until_ns);
        for (uint64_t i = first; i <= last; i++)
                r = r ?: add_edge(flame, span, i * flame->slice_ns);
        ARRAY_FOREACH(spike, &flame->spikes)
                r = r ?: add_edge(flame, span, spike->span.since_ns) ?: add_edge(flame, span, spike->span.until_ns);
        if (r < 0)
                return r;

        size_t n = 1;
        array_sort(&flame->edges_ns, flame_compare_times);
        ARRAY_FOREACH(edge, &flame->edges_ns)
                if (*edge != flame->edges_ns.items[n - 1])
                        flame->edges_ns.items[n++] = *edge;
        /* One edge makes no slice. */
        flame->edges_ns.count = n > 1 ? n : 0;
        return 0;
}

int flame_make_slices(struct flame *flame, const struct profile *profile)
{
        flame->slice_ns = profile->bucket_ns;
        return flame->slice_ns > 0 ? set_edges(flame, shown_span(profile)) : 0;
}

uint32_t flame_slice_at(const struct flame *flame, uint64_t time_ns)
{
        return (uint32_t)BISECT(i, 0, saturating_sub(flame->edges_ns.count, 2),
                                flame->edges_ns.items[i + 1] <= time_ns);
}

int flame_widen_slices(struct flame *flame)
{
        if (flame->edges_ns.count == 0)
                return 0;

        struct time_span span = { flame->edges_ns.items[0], flame->edges_ns.items[flame->edges_ns.count - 1] };
        if (flame->slice_ns >= (span.until_ns - span.since_ns) / 2)
                return 0;

        _cleanup_free_ uint64_t *old_ns = flame->edges_ns.items;
        memset(&flame->edges_ns, 0, sizeof(flame->edges_ns));
        flame->slice_ns *= 2;
        if (set_edges(flame, span) < 0)
                return -ENOMEM;
        ARRAY_FOREACH(cell, &flame->cells)
                cell->slice = flame_slice_at(flame, old_ns[cell->slice]);
        return 1;
}

int flame_slice_vitals(struct flame *flame)
{
        uint32_t count = (uint32_t)saturating_sub(flame->edges_ns.count, 1);
        _cleanup_free_ struct time_span *spans = calloc(count + 1, sizeof(*spans));

        if (!spans)
                return -ENOMEM;
        for (uint32_t i = 0; i < count; i++)
                spans[i] = (struct time_span){ flame->edges_ns.items[i], flame->edges_ns.items[i + 1] };
        return vital_rows_build(&flame->timeline, (struct columns){ spans, count }, VITAL_ROWS_MAX, &flame->vitals);
}

uint64_t flame_recorded_ns(const struct flame *flame, uint32_t slice)
{
        const struct coverage *coverage = flame->coverage;
        struct time_span span = { flame->edges_ns.items[slice], flame->edges_ns.items[slice + 1] };

        if (coverage->recorded_ns == 0)
                return span.until_ns - span.since_ns;
        /* Time before the window is shown only for the sleeps that fill it. */
        return time_spans_within_ns(&coverage->spans, span) +
               saturating_sub(MIN(span.until_ns, coverage->extent.since_ns), span.since_ns);
}
