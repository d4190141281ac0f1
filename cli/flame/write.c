/* The page, with the data that tree.js reads. It is streamed, since json-c would need an object for each number. */
#include "flame/flame.h"

#include <inttypes.h>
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

        if (flame->total[SIDE_BASELINE] > 0) {
                fputs("],\n\"before\":[", file);
                for (size_t i = 0; i < flame->nodes.count; i++)
                        fprintf(file, "%s%s", comma(i), FORMAT_COUNT(flame, nodes[i].self[SIDE_BASELINE]));
        }
        fputc(']', file);
}

static void write_timeline(const struct flame *flame, uint32_t n_slices, FILE *file)
{
        fprintf(file,
                ",\n\"timeline\":{\"start_ms\":%" PRIu64 ",\"slice_ms\":%" PRIu64 ",\"slices\":%" PRIu32
                ",\"ms_each\":%.9g,\"rate_unit\":\"%s\",\"wall_clock\":%s,\"recorded_ms\":[",
                flame->start_ns / NS_PER_MS, flame->slice_ns / NS_PER_MS, n_slices,
                flame->ns_each / (double)NS_PER_MS, flame->rate_unit, flame->wall_clock ? "true" : "false");
        for (uint32_t i = 0; i < n_slices; i++) {
                uint64_t since_ns = flame->start_ns + i * flame->slice_ns;
                uint64_t recorded_ns = time_spans_within_ns(
                        &flame->coverage->spans, (struct time_span){ since_ns, since_ns + flame->slice_ns });

                fprintf(file, "%s%.9g", comma(i), (double)recorded_ns / (double)NS_PER_MS);
        }
        fputs("]}", file);
}

/* In the page's weights, where a comparison has periods. */
static void write_comparison(const struct flame *flame, FILE *file)
{
        const struct comparison *comparison = &flame->comparison;
        double period = (double)flame->unit_period * (double)MAX(flame->folded_scale, 1);

        write_text(file, ",\n\"comparison\":{\"unit\":", comparison->unit);
        fprintf(file, ",\"recorded_ms\":%.9g", (double)flame->coverage->recorded_ns / (double)NS_PER_MS);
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
        uint32_t last_slice = 0;

        fputs(",\n\"cells\":[", file);
        for (size_t node = 0; node < flame->nodes.count; node++) {
                uint32_t slice = 0;

                fprintf(file, "%s[", comma(node));
                for (size_t i = 0; next < flame->cells.count && cells[next].node == node;
                     i++, slice = cells[next++].slice)
                        fprintf(file, "%s%" PRIu32 ",%s", comma(i), cells[next].slice - slice,
                                FORMAT_COUNT(flame, cells[next].weight));
                fputc(']', file);
                last_slice = MAX(last_slice, slice);
        }
        fputc(']', file);

        if (flame->slice_ns > 0)
                write_timeline(flame, last_slice + 1, file);
}

void flame_write_page(const struct flame *flame, FILE *file)
{
        fputs((const char *)flame_page_head, file);
        write_text(file, "{\"title\":", flame->title);
        write_text(file, ",\"unit\":", flame->unit);
        write_texts(file, "summary", &flame->summary);
        write_texts(file, "notes", flame->notes);
        if (flame->total[SIDE_BASELINE] > 0)
                write_comparison(flame, file);
        write_frames(flame, file);
        write_nodes(flame, file);
        write_cells(flame, file);
        fprintf(file, "}%s", (const char *)flame_page_tail);
}
