/* libdw's own search needs .debug_aranges, which clang leaves out, and walks a whole unit for each address. */
#include "source-index.h"

#include <dwarf.h>

#define NESTING_MAX 128U

#define CHILD_FOREACH(child, parent)                                                                               \
        for (bool child##_exists = dwarf_child(parent, &(child)) == 0; child##_exists;                             \
             child##_exists = dwarf_siblingof(&(child), &(child)) == 0)

static int add_ranges(struct source_ranges *ranges, Dwarf_Die *die)
{
        Dwarf_Addr base, start, end;

        /* Code that the linker dropped is left at address 0. */
        for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
                if (start > 0 && start < end && array_append(ranges, (struct source_range){ start, end, *die }) < 0)
                        return -ENOMEM;
        return 0;
}

static int compare_ranges(const void *left, const void *right)
{
        const struct source_range *a = left, *b = right;

        return (a->start > b->start) - (a->start < b->start);
}

static int compare_address(const void *key, const void *item)
{
        const struct source_range *range = item;
        uint64_t address = *(const uint64_t *)key;

        return (address >= range->end) - (address < range->start);
}

static Dwarf_Die *find_range(const struct source_ranges *ranges, uint64_t address)
{
        struct source_range *range =
                ranges->count > 0 ? bsearch(&address, ranges->items, ranges->count, sizeof(*range), compare_address)
                                  : NULL;

        return range ? &range->die : NULL;
}

int source_index_init(struct source_index *index, Dwarf *dwarf)
{
        Dwarf_Die die;
        size_t header_bytes;

        for (Dwarf_Off at = 0, next;
             dwarf_nextcu(dwarf, at, &next, &header_bytes, NULL, NULL, NULL) == 0 && next > at; at = next)
                if (dwarf_offdie(dwarf, at + header_bytes, &die) && add_ranges(&index->units, &die) < 0)
                        return -ENOMEM;
        array_sort(&index->units, compare_ranges);
        return 0;
}

void source_index_done(struct source_index *index)
{
        U64MAP_FOREACH(slot, &index->functions)
                free(((struct source_ranges *)u64map_pointer(slot->value))->items);
        u64map_done_free(&index->functions);
        array_done(&index->units);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than NESTING_MAX. */
static int add_functions(struct source_ranges *ranges, Dwarf_Die *parent, unsigned depth)
{
        Dwarf_Die child;

        CHILD_FOREACH(child, parent)
        {
                if (dwarf_tag(&child) == DW_TAG_subprogram && add_ranges(ranges, &child) < 0)
                        return -ENOMEM;
                if (depth < NESTING_MAX && add_functions(ranges, &child, depth + 1) < 0)
                        return -ENOMEM;
        }
        return 0;
}

/* NULL without memory. */
static const struct source_ranges *functions_of(struct source_index *index, Dwarf_Die *unit)
{
        struct source_ranges *ranges = u64map_get_pointer(&index->functions, dwarf_dieoffset(unit));
        if (ranges)
                return ranges;

        ranges = u64map_ensure(&index->functions, dwarf_dieoffset(unit), sizeof(*ranges));
        if (!ranges || add_functions(ranges, unit, 0) < 0)
                return NULL;
        array_sort(ranges, compare_ranges);
        return ranges;
}

static bool enter_scope(Dwarf_Die *scope, uint64_t address)
{
        Dwarf_Die child;

        CHILD_FOREACH(child, scope)
        {
                if (dwarf_tag(&child) != DW_TAG_subprogram && dwarf_haspc(&child, address) > 0) {
                        *scope = child;
                        return true;
                }
        }
        return false;
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
        Dwarf_Attribute attribute;

        return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static uint32_t start_line_of(Dwarf_Die *function)
{
        int number;

        return dwarf_decl_line(function, &number) == 0 ? (uint32_t)MAX(number, 0) : 0;
}

static void place_at_call(struct symbol_frame *caller, Dwarf_Die *unit, Dwarf_Die *call)
{
        Dwarf_Attribute attribute;
        Dwarf_Files *files;
        Dwarf_Word number;

        if (dwarf_formudata(dwarf_attr(call, DW_AT_call_file, &attribute), &number) == 0 &&
            dwarf_getsrcfiles(unit, &files, NULL) == 0)
                caller->file = dwarf_filesrc(files, number, NULL, NULL);
        if (dwarf_formudata(dwarf_attr(call, DW_AT_call_line, &attribute), &number) == 0)
                caller->line = (uint32_t)number;
}

static void place_at_address(struct symbol_frame *frame, Dwarf_Die *unit, uint64_t address)
{
        Dwarf_Line *line = dwarf_getsrc_die(unit, address);
        int number;

        if (line && dwarf_lineno(line, &number) == 0) {
                frame->file = dwarf_linesrc(line, NULL, NULL);
                frame->line = (uint32_t)MAX(number, 0);
        }
}

int source_index_find(struct source_index *index, uint64_t address,
                      struct symbol_frame ret[static SYMBOL_FRAMES_MAX])
{
        struct symbol_frame frames[SYMBOL_FRAMES_MAX] = { 0 }; /* outermost first */
        size_t last = 0;

        ret[0] = frames[0];
        Dwarf_Die *unit = find_range(&index->units, address);
        if (!unit)
                return 1;
        const struct source_ranges *functions = functions_of(index, unit);
        if (!functions)
                return -ENOMEM;

        const Dwarf_Die *function = find_range(functions, address);
        Dwarf_Die scope = function ? *function : *unit;
        bool innermost = true;
        frames[0].start_line = function ? start_line_of(&scope) : 0;
        for (unsigned depth = 0; innermost && function && depth < NESTING_MAX && enter_scope(&scope, address);
             depth++) {
                if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
                        continue;

                const char *name = text_of(&scope, DW_AT_name);
                place_at_call(&frames[last], unit, &scope);
                innermost = name && *name && last + 1 < SYMBOL_FRAMES_MAX;
                if (innermost)
                        frames[++last] =
                                (struct symbol_frame){ .name = name,
                                                       .system_name = text_of(&scope, DW_AT_linkage_name) ?: name,
                                                       .start_line = start_line_of(&scope) };
        }
        if (innermost)
                place_at_address(&frames[last], unit, address);

        for (size_t i = 0; i <= last; i++)
                ret[i] = frames[last - i];
        return (int)last + 1;
}
