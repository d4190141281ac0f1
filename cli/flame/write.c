/* The page, with the data that its scripts read. It is streamed, since json-c would need an object for each number.
 */
#include "flame/flame.h"

#include <inttypes.h>
#include <math.h>
#include <perfrec/clock.h>
#include <perfrec/json.h>
#include <perfrec/text.h>

/* From embed.py. */
extern const unsigned char flame_page_head[], flame_page_tail[];

static void write_text(FILE *file, const char *before, const char *text)
{
        _cleanup_(buffer_done) struct buffer quoted = { 0 };
        _cleanup_free_ char *printable = text_escape_whole(text);

        json_quote(&quoted, printable ?: "?", true);
        buffer_append_zeroes(&quoted, 1);
        fprintf(file, "%s%s", before, quoted.failed ? "\"?\"" : (const char *)quoted.data);
}

static const char *comma(size_t index)
{
        return index > 0 ? "," : "";
}

static void write_frames(const struct flame *flame, FILE *file)
{
        static const char *const kinds[] = {
                [FLAME_GROUP] = "group",     [FLAME_USER] = "user",       [FLAME_INLINED] = "inlined",
                [FLAME_KERNEL] = "kernel",   [FLAME_JIT] = "jit",         [FLAME_LANGUAGE] = "language",
                [FLAME_UNKNOWN] = "unknown", [FLAME_BLOCKED] = "blocked", [FLAME_PREEMPTED] = "preempted",
                [FLAME_THREAD] = "thread",   [FLAME_MERGED] = "merged",
        };

        fputs(",\n\"frames\":[", file);
        for (size_t i = 0; i < flame->frames.count; i++) {
                write_text(file, i > 0 ? ",[" : "[", flame->frames.items[i].name);
                write_text(file, ",", kinds[flame->frames.items[i].kind]);
                write_text(file, ",", flame->frames.items[i].binary);
                fputc(']', file);
        }
        fputc(']', file);
}

static void write_nodes(const struct flame *flame, FILE *file)
{
        const struct flame_node *nodes = flame->nodes.items;

        fputs(",\n\"nodes\":[", file);
        for (size_t i = 0; i < flame->nodes.count; i++)
                fprintf(file, "%s%" PRIu32, comma(i), nodes[i].frame);

        fputs("],\n\"depths\":[0", file);
        for (size_t i = 1, depth = 0; i < flame->nodes.count; i++) {
                for (size_t node = i - 1; node != nodes[i].parent; node = nodes[node].parent)
                        depth--;
                fprintf(file, ",%zu", ++depth);
        }

        if (flame->has_baseline) {
                fputs("],\n\"before\":[", file);
                for (size_t i = 0; i < flame->nodes.count; i++)
                        fprintf(file, "%s%s", comma(i), FORMAT_COUNT(flame, nodes[i].self[SIDE_BASELINE]));
        }
        fputc(']', file);
}

static void write_merged(const struct flame *flame, FILE *file)
{
        fprintf(file, ",\n\"unnamed\":%zu,\"merged\":[", flame->n_unnamed);
        for (size_t i = 0; i < flame->merged.count; i++) {
                const struct flame_merged *merged = &flame->merged.items[i];

                fprintf(file, "%s[%" PRIu32, comma(i), merged->frame);
                for (enum side side = 0; side < SIDE_COUNT; side++)
                        fprintf(file, ",%s,%s", FORMAT_COUNT(flame, merged->self[side]),
                                FORMAT_COUNT(flame, merged->total[side]));
                fputc(']', file);
        }
        fputc(']', file);
}

static double milliseconds(uint64_t ns)
{
        return (double)ns / (double)NS_PER_MS;
}

/* The CPU use, which may be empty, and then each symptom. */
static void write_spike_lines(const struct flame *flame, struct spike spike, FILE *file)
{
        size_t n_symptoms = spike.symptoms.count;

        spike.symptoms.count = 0;
        write_text(file, ",\"text\":", SPIKE_TEXT(&spike, &flame->timeline));
        fputs(",\"symptoms\":[", file);
        for (size_t i = 0; i < n_symptoms; i++)
                write_text(file, comma(i), SYMPTOM_TEXT(&spike.symptoms.items[i]));
        fputc(']', file);
}

static void write_spikes(const struct flame *flame, FILE *file)
{
        fputs(",\n\"spikes\":[", file);
        for (size_t i = 0; i < flame->spikes.count; i++) {
                const struct spike *spike = &flame->spikes.items[i];

                fprintf(file, "%s{\"since_ms\":%.3f,\"until_ms\":%.3f,\"is_step\":%s", comma(i),
                        milliseconds(spike->span.since_ns), milliseconds(spike->span.until_ns),
                        spike->is_step ? "true" : "false");
                write_text(file, ",\"process\":", SPIKE_NAME(spike, &flame->timeline));
                write_spike_lines(flame, *spike, file);
                fputc('}', file);
        }
        fputc(']', file);
}

static void write_vitals(const struct flame *flame, FILE *file)
{
        fputs(",\n\"vitals\":[", file);
        for (size_t i = 0; i < flame->vitals.count; i++) {
                const struct vital_row *row = &flame->vitals.items[i];

                fprintf(file, "%s{\"kind\":\"%s\",\"title\":\"%s\",\"full\":%.4g", comma(i),
                        symptom_kind_name(row->kind), symptom_kind_title(row->kind), row->full);
                write_text(file, ",\"subject\":", SUBJECT_TEXT(&row->subject));
                write_text(file,
                           ",\"host\":", flame->timeline.coverage.machines.count > 1 ? row->subject.host : "");
                fputs(",\"values\":[", file);
                for (size_t slice = 0; slice + 1 < flame->edges_ns.count; slice++)
                        fprintf(file, isnan(row->values[slice]) ? "%snull" : "%s%.5g", comma(slice),
                                row->values[slice]);
                fputs("],\"texts\":[", file);
                for (size_t slice = 0; slice + 1 < flame->edges_ns.count; slice++)
                        write_text(file, comma(slice),
                                   isnan(row->values[slice]) ? "" : SYMPTOM_VALUE(row->kind, row->values[slice]));
                fputs("]}", file);
        }
        fputc(']', file);
}

static void write_gaps(const struct flame *flame, FILE *file)
{
        const struct coverage *coverage = flame->coverage;
        uint64_t since_ns = coverage->extent.since_ns;

        fputs(",\n\"gaps_ms\":[", file);
        for (size_t i = 0, n = 0; i <= coverage->spans.count && coverage->recorded_ns > 0; i++) {
                struct time_span next = i < coverage->spans.count
                                                ? coverage->spans.items[i]
                                                : (struct time_span){ .since_ns = coverage->extent.until_ns };

                if (saturating_sub(next.since_ns, since_ns) >= GAP_MIN_NS)
                        fprintf(file, "%s[%.3f,%.3f]", comma(n++), milliseconds(since_ns),
                                milliseconds(next.since_ns));
                since_ns = next.until_ns;
        }
        fputc(']', file);
}

static void write_timeline(const struct flame *flame, FILE *file)
{
        fprintf(file,
                ",\n\"timeline\":{\"slice_ms\":%" PRIu64 ",\"ms_each\":%.9g,\"rate_unit\":\"%s\",\"wall_clock\":%s,"
                "\"whole_recorded_ms\":%.3f,\"edges_ms\":[",
                flame->slice_ns / NS_PER_MS, flame->ns_each / (double)NS_PER_MS, flame->rate_unit,
                flame->wall_clock ? "true" : "false", milliseconds(flame->coverage->recorded_ns));
        for (size_t i = 0; i < flame->edges_ns.count; i++)
                fprintf(file, "%s%.3f", comma(i), milliseconds(flame->edges_ns.items[i]));
        fputs("],\n\"recorded_ms\":[", file);
        for (uint32_t i = 0; i + 1 < flame->edges_ns.count; i++)
                fprintf(file, "%s%.9g", comma(i), milliseconds(flame_recorded_ns(flame, i)));
        fputc(']', file);
        write_gaps(flame, file);
        write_spikes(flame, file);
        write_vitals(flame, file);
        fputc('}', file);
}

/* In the page's weights, where a comparison has periods. */
static void write_comparison(const struct flame *flame, FILE *file)
{
        const struct comparison *comparison = &flame->comparison;
        double period = (double)flame->unit_period * (double)MAX(flame->folded_scale, 1);

        write_text(file, ",\n\"comparison\":{\"unit\":", comparison->unit);
        for (enum side side = 0; side < SIDE_COUNT; side++)
                fprintf(file, ",\"%s\":{\"divisor\":%.15g,\"step\":%.15g}",
                        side == SIDE_PROFILE ? "after" : "before", comparison->divisor[side] / period,
                        comparison->step[side] / period);
        fputc('}', file);
}

static void write_texts(FILE *file, const char *key, const struct strings *texts)
{
        fprintf(file, ",\"%s\":[", key);
        for (size_t i = 0; i < texts->count; i++)
                write_text(file, comma(i), texts->items[i]);
        fputc(']', file);
}

static void write_cells(const struct flame *flame, FILE *file)
{
        const struct flame_cell *cells = flame->cells.items;
        size_t next = 0;

        fputs(",\n\"cells\":[", file);
        for (size_t node = 0; node < flame->nodes.count; node++) {
                uint32_t slice = 0;

                fprintf(file, "%s[", comma(node));
                for (size_t i = 0; next < flame->cells.count && cells[next].node == node;
                     i++, slice = cells[next++].slice)
                        fprintf(file, "%s%" PRIu32 ",%s", comma(i), cells[next].slice - slice,
                                FORMAT_COUNT(flame, cells[next].weight));
                fputc(']', file);
        }
        fputc(']', file);
}

void flame_write_page(const struct flame *flame, FILE *file)
{
        fputs((const char *)flame_page_head, file);
        write_text(file, "{\"title\":", flame->title);
        write_text(file, ",\"unit\":", flame->unit);
        write_texts(file, "summary", &flame->summary);
        write_texts(file, "notes", flame->notes);
        if (flame->has_baseline)
                write_comparison(flame, file);
        write_frames(flame, file);
        write_nodes(flame, file);
        write_cells(flame, file);
        write_merged(flame, file);
        if (flame->edges_ns.count > 0)
                write_timeline(flame, file);
        fprintf(file, "}%s", (const char *)flame_page_tail);
}
