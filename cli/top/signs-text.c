/* The vital signs of the window as text: the machine's lines, and the table's columns. */
#include "top/top.h"

#include <math.h>
#include <perfrec/file.h>

/* What the CPUs, the pid and a short name take. */
#define NAME_END_COLUMN 35U
#define SHARE_MIN 0.005

enum column {
        COLUMN_KILLS,
        COLUMN_THROTTLED,
        COLUMN_PRESSURE,
        COLUMN_MEMORY,
        COLUMN_GROWTH,
        COLUMN_COUNT,
};

static const struct {
        const char *heading;
        size_t width; /* with the space before it */
} layouts[COLUMN_COUNT] = {
        [COLUMN_KILLS] = { "OOM", 4 },         [COLUMN_THROTTLED] = { "THROTTLED", 10 },
        [COLUMN_PRESSURE] = { "PRESSURE", 9 }, [COLUMN_MEMORY] = { "MEMORY", 11 },
        [COLUMN_GROWTH] = { "GROWTH", 11 },
};

static const struct {
        enum symptom_kind kind;
        const char *word, *short_word;
} pressures[] = {
        { SYMPTOM_CPU_PRESSURE, "CPU", "CPU" },
        { SYMPTOM_MEMORY_PRESSURE, "memory", "mem" },
        { SYMPTOM_IO_PRESSURE, "I/O", "I/O" },
};

#define FIGURE(signs, kind) SYMPTOM_VALUE(kind, (signs)->of[kind])
#define BYTES(value) SYMPTOM_VALUE(SYMPTOM_MEMORY_GROWTH, value)

/* Starts a new line if this one is full. */
static void put_part(struct lines *lines, const char *text)
{
        if (lines->column > 0 && lines->column + strlen("   ") + strlen(text) > lines->width)
                lines_end(lines, STYLE_PLAIN);
        lines_put(lines, "%s%s", lines->column > 0 ? "   " : "", text);
}

static void put_pressures(struct lines *lines, const struct signs *machine)
{
        if (isnan(machine->of[SYMPTOM_CPU_PRESSURE]))
                return put_part(lines, "Pressure: none recorded");
        put_part(lines, "Pressure:");
        for (size_t i = 0; i < ELEMENTSOF(pressures); i++)
                lines_put(lines, "%s %s %.0f%%", i > 0 ? "," : "", pressures[i].word,
                          100 * machine->of[pressures[i].kind]);
}

void top_draw_machine(const struct top *top, struct lines *lines)
{
        const struct signs *worst = NULL;

        ARRAY_FOREACH(machine, &top->signs.machines)
                if (!worst || machine->weight_s > worst->weight_s)
                        worst = machine;
        if (!worst)
                return;

        if (top->signs.machines.count > 1)
                lines_put(lines, "Worst host: %s", worst->subject.host);
        put_pressures(lines, worst);
        if (!isnan(worst->of[SYMPTOM_AVAILABLE_MEMORY]))
                put_part(lines, PATH_FORMAT("Available: %s%s%s", FIGURE(worst, SYMPTOM_AVAILABLE_MEMORY),
                                            worst->limit_bytes > 0 ? " of " : "",
                                            worst->limit_bytes > 0 ? BYTES(worst->limit_bytes) : ""));
        if (worst->of[SYMPTOM_STEAL] >= SHARE_MIN)
                put_part(lines, PATH_FORMAT("Steal: %s", FIGURE(worst, SYMPTOM_STEAL)));
        if (worst->of[SYMPTOM_SWAPPING] > 0)
                put_part(lines, PATH_FORMAT("Swapping: %s", FIGURE(worst, SYMPTOM_SWAPPING)));
        if (worst->of[SYMPTOM_OOM_KILL] > 0)
                put_part(lines, PATH_FORMAT("OOM kills: %s", FIGURE(worst, SYMPTOM_OOM_KILL)));
        lines_end(lines, STYLE_PLAIN);
}

/* Empty if there is nothing to say. */
static const char *format_cell(const struct signs *signs, enum column column, char text[static QUANTITY_TEXT_BYTES])
{
        size_t worst = 0;

        if (!signs)
                return "";
        switch (column) {
        case COLUMN_KILLS:
                return signs->of[SYMPTOM_OOM_KILL] > 0
                               ? symptom_format_value(SYMPTOM_OOM_KILL, signs->of[SYMPTOM_OOM_KILL], text)
                               : "";
        case COLUMN_THROTTLED:
                return signs->of[SYMPTOM_THROTTLING] >= SHARE_MIN
                               ? symptom_format_value(SYMPTOM_THROTTLING, signs->of[SYMPTOM_THROTTLING], text)
                               : "";
        case COLUMN_PRESSURE:
                for (size_t i = 1; i < ELEMENTSOF(pressures); i++)
                        if (signs->of[pressures[i].kind] > signs->of[pressures[worst].kind])
                                worst = i;
                snprintf(text, QUANTITY_TEXT_BYTES, "%s %.0f%%", pressures[worst].short_word,
                         100 * signs->of[pressures[worst].kind]);
                return signs->of[pressures[worst].kind] > SHARE_MIN ? text : "";
        case COLUMN_MEMORY:
                return isnan(signs->memory_bytes)
                               ? ""
                               : symptom_format_value(SYMPTOM_MEMORY_GROWTH, signs->memory_bytes, text);
        default:
                snprintf(text, QUANTITY_TEXT_BYTES, "+%.30s",
                         BYTES(round(signs->of[SYMPTOM_MEMORY_GROWTH] / MIB) * MIB));
                return signs->of[SYMPTOM_MEMORY_GROWTH] >= MIB ? text : "";
        }
}
#define FORMAT_CELL(signs, column) format_cell(signs, column, (char[QUANTITY_TEXT_BYTES]){ 0 })

/* The rare columns come and go on the left, so that the others stay in place. */
unsigned top_choose_columns(const struct top *top, size_t width)
{
        size_t end = NAME_END_COLUMN;
        unsigned columns = 0;

        for (enum column column = 0; column < COLUMN_COUNT && top->strip.vitals.vitals.count > 0; column++) {
                bool is_needed = column >= COLUMN_PRESSURE;

                ARRAY_FOREACH(row, &top->rows)
                        is_needed = is_needed || *FORMAT_CELL(top_signs_of(&top->signs, row), column);
                end += is_needed ? layouts[column].width : 0;
                columns |= (unsigned)(is_needed && end <= width) << column;
        }
        return columns;
}

void top_put_columns(const struct top *top, struct lines *lines, const char *name, unsigned columns,
                     const struct row *row)
{
        size_t end = lines->width;

        for (enum column column = 0; column < COLUMN_COUNT; column++)
                end -= columns & 1U << column ? layouts[column].width : 0;
        for (enum column column = 0; column < COLUMN_COUNT; column++) {
                const char *text =
                        row ? FORMAT_CELL(top_signs_of(&top->signs, row), column) : layouts[column].heading;

                end += columns & 1U << column ? layouts[column].width : 0;
                if (!(columns & 1U << column) || !*text)
                        continue;

                size_t start = saturating_sub(end, strlen(text) + 1);
                lines_put_cut(lines, name, saturating_sub(start, lines->column));
                name = "";
                lines_pad(lines, start);
                lines_put(lines, " %s", text);
        }
        lines_put(lines, "%s", name);
}
