/* The page, with the data that tree.js reads. It is streamed, since json-c would need an object for each number. */
#include "flame/flame.h"

#include <inttypes.h>
#include <perfrec/clock.h>
#include <perfrec/text.h>

#define NAME_MAX_BYTES 4096

/* From embed.py. */
extern const unsigned char flame_page_head[], flame_page_tail[];

/* Without a '<', nothing can end the script element or begin a comment in it. */
static void write_text(FILE *file, const char *before, const char *text)
{
        char printable[NAME_MAX_BYTES];

        fprintf(file, "%s\"", before);
        for (const char *c = text_escape(text, printable, sizeof(printable)); *c; c++)
                if (strchr("<\"\\", *c))
                        fprintf(file, "\\u%04x", (unsigned)*c);
                else
                        fputc(*c, file);
        fputc('"', file);
}

static const char *comma(size_t index)
{
        return index > 0 ? "," : "";
}

static void write_frames(const struct flame *flame, FILE *file)
{
        static const char *const kinds[] = {
                [FLAME_GROUP] = "group",     [FLAME_USER] = "user",
                [FLAME_INLINED] = "inlined", [FLAME_KERNEL] = "kernel",
                [FLAME_JIT] = "jit",         [FLAME_UNKNOWN] = "unknown",
                [FLAME_BLOCKED] = "blocked", [FLAME_PREEMPTED] = "preempted",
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

        if (flame->total[FLAME_BEFORE] > 0) {
                fputs("],\n\"before\":[", file);
                for (size_t i = 0; i < flame->nodes.count; i++)
                        fprintf(file, "%s%" PRIu64, comma(i), nodes[i].self[FLAME_BEFORE]);
        }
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
                        fprintf(file, "%s%" PRIu32 ",%" PRIu64, comma(i), cells[next].slice - slice,
                                cells[next].weight);
                fputc(']', file);
                last_slice = MAX(last_slice, slice);
        }
        fputc(']', file);

        if (flame->slice_ns > 0)
                fprintf(file,
                        ",\n\"timeline\":{\"start_ms\":%" PRIu64 ",\"slice_ms\":%" PRIu64 ",\"slices\":%" PRIu32
                        ",\"ms_each\":%.9g,\"rate_unit\":\"%s\",\"wall_clock\":%s}",
                        flame->start_ns / NS_PER_MS, flame->slice_ns / NS_PER_MS, last_slice + 1,
                        flame->ns_each / (double)NS_PER_MS, flame->rate_unit, flame->wall_clock ? "true" : "false");
}

void flame_write_page(const struct flame *flame, FILE *file)
{
        fputs((const char *)flame_page_head, file);
        write_text(file, "{\"title\":", flame->title);
        write_text(file, ",\"unit\":", flame->unit);
        fputs(",\"notes\":[", file);
        for (size_t i = 0; i < flame->notes.count; i++)
                write_text(file, comma(i), flame->notes.items[i]);
        fputc(']', file);
        write_frames(flame, file);
        write_nodes(flame, file);
        write_cells(flame, file);
        fprintf(file, "}%s", (const char *)flame_page_tail);
}
