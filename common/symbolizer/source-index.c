/* libdw's own search needs .debug_aranges, which clang leaves out, and walks a whole unit for each address. */
#include "source-index.h"

#include "debug-unit.h"

#include <dwarf.h>
#include <perfrec/file.h>

#define NESTING_MAX 256U
#define ORIGINS_MAX 16U
#define NO_SCOPE UINT32_MAX
/* What libdw keeps for a row of a line table. */
#define LINE_BYTES 56U

struct range {
        uint64_t start, end;
        uint64_t reach; /* the highest end up to here, since ranges nest */
        uint32_t owner; /* a unit or a scope */
        uint32_t depth;
};

struct ranges {
        struct range *items;
        size_t count, capacity;
};

/* A function, or one place where a function is inlined. */
struct scope {
        Dwarf_Die die;
        uint32_t caller; /* NO_SCOPE unless it is inlined */
        uint32_t depth;
};

struct unit {
        struct debug_unit own;
        Dwarf_CU *previous;
        /* The rest is read when it is first asked about. */
        bool is_read;
        struct debug_view split;
        ARRAY(struct scope) scopes;
        struct ranges ranges;
        Dwarf_Files *files;
        Dwarf_Lines *lines;
        size_t n_lines;
};

struct source_index {
        struct debug_sections sections, dwz_sections;
        struct debug_view view, dwz_view;
        struct split_files split_files;
        struct u64map split_sections; /* by the hash of the file's name */
        ARRAY(struct unit) units;
        struct ranges ranges;
        uint64_t section_bytes, table_bytes;
        uint64_t n_steps; /* through lists of ranges, which a crafted file can have all its entries share */
};

/* Returns how many it has added. */
static int add_ranges(struct source_index *index, struct ranges *ranges, const struct debug_unit *unit,
                      Dwarf_Die *die, struct range range)
{
        int count = 0;

        for (struct range_walk walk = range_walk_begin(unit, die);
             count < INT_MAX && index->n_steps < index->section_bytes && range_walk_next(&walk); index->n_steps++) {
                /* Code that the linker dropped is left at address 0, or at the highest. */
                if (walk.start == 0 || walk.start >= walk.end)
                        continue;
                range.start = walk.start;
                range.end = walk.end;
                if (array_append(ranges, range) < 0)
                        return -ENOMEM;
                count++;
        }
        return count;
}

static int compare_ranges(const void *left, const void *right)
{
        const struct range *a = left, *b = right;

        if (a->start != b->start)
                return a->start > b->start ? 1 : -1;
        return (a->owner < b->owner) - (a->owner > b->owner);
}

static void sort_ranges(struct ranges *ranges)
{
        uint64_t reach = 0;

        array_sort(ranges, compare_ranges);
        ARRAY_FOREACH(range, ranges)
                range->reach = reach = MAX(reach, range->end);
}

/* The deepest. Of copies that the linker has folded into one, it is the first. */
static const struct range *find_range(const struct ranges *ranges, uint64_t address)
{
        const struct range *found = NULL;
        size_t low = BISECT(i, 0, ranges->count, ranges->items[i].start <= address);

        while (low-- > 0 && ranges->items[low].reach > address)
                if (ranges->items[low].end > address && (!found || ranges->items[low].depth > found->depth))
                        found = &ranges->items[low];
        return found;
}

static struct debug_sections read_sections(struct source_index *index, int fd, bool split)
{
        struct debug_sections sections = { 0 };

        if (fd >= 0)
                sections = debug_sections_read(fd, split,
                                               saturating_sub(DEBUG_SECTIONS_MAX_BYTES, index->section_bytes));
        index->section_bytes += sections.n_bytes;
        return sections;
}

static int list_units(struct source_index *index)
{
        for (struct unit unit = { 0 }; index->units.count < NO_SCOPE;) {
                Dwarf_CU *handle;

                if (dwarf_get_units(index->view.dwarf, unit.previous, &handle, NULL, NULL, NULL, NULL) != 0)
                        break;

                int r = debug_unit_init(&unit.own, handle, &index->sections)
                                ? add_ranges(index, &index->ranges, &unit.own, &unit.own.die,
                                             (struct range){ .owner = (uint32_t)index->units.count })
                                : 0;
                if (r < 0 || (r > 0 && array_append(&index->units, unit) < 0))
                        return -ENOMEM;
                unit.previous = handle;
        }
        sort_ranges(&index->ranges);
        index->table_bytes = index->units.count * sizeof(struct unit) + index->ranges.count * sizeof(struct range);
        return 0;
}

DEFINE_CLEANUP(struct source_index *, source_index_free)

int source_index_new(int debug_fd, int dwz_fd, struct split_files split_files, struct source_index **ret)
{
        _cleanup_(source_index_freep) struct source_index *index = calloc(1, sizeof(*index));
        if (!index)
                return -ENOMEM;

        elf_version(EV_CURRENT);
        index->split_files = split_files;
        index->sections = read_sections(index, debug_fd, false);
        index->view = debug_view_begin(index->sections.spans);
        index->dwz_sections = read_sections(index, dwz_fd, false);
        /* A common file may hold only texts, and libdw takes no file without entries or lines. */
        if (index->dwz_sections.spans[DEBUG_INFO].n_bytes == 0)
                index->dwz_sections.spans[DEBUG_LINE] = index->dwz_sections.spans[DEBUG_STR];
        index->dwz_view = debug_view_begin(index->dwz_sections.spans);
        if (index->view.dwarf && index->dwz_view.dwarf)
                dwarf_setalt(index->view.dwarf, index->dwz_view.dwarf);

        int r = list_units(index);
        if (r >= 0)
                *ret = TAKE_PTR(index);
        return r;
}

void source_index_free(struct source_index *index)
{
        if (!index)
                return;

        ARRAY_FOREACH(unit, &index->units) {
                debug_view_done(&unit->split);
                array_done(&unit->scopes);
                array_done(&unit->ranges);
        }
        U64MAP_FOREACH(slot, &index->split_sections)
                debug_sections_done(u64map_pointer(slot->value));
        u64map_done_free(&index->split_sections);
        array_done(&index->units);
        array_done(&index->ranges);
        debug_view_done(&index->view);
        debug_view_done(&index->dwz_view);
        debug_sections_done(&index->sections);
        debug_sections_done(&index->dwz_sections);
        free(index);
}

size_t source_index_bytes(const struct source_index *index)
{
        return index ? (size_t)(index->section_bytes + index->table_bytes) : 0;
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
        Dwarf_Attribute attribute;

        return dwarf_formstring(dwarf_attr(die, name, &attribute));
}

/* NULL without memory. */
static const struct debug_sections *split_sections_of(struct source_index *index, const char *name)
{
        uint64_t key = hash_text(0, name);

        struct debug_sections *sections = u64map_get_pointer(&index->split_sections, key);
        if (!sections && (sections = u64map_ensure(&index->split_sections, key, sizeof(*sections)))) {
                _cleanup_close_ int fd = index->split_files.open(index->split_files.context, name);

                *sections = read_sections(index, fd, true);
        }
        return sections;
}

/* Leaves the result as it is if no file has the unit. */
static int join_split_unit(struct source_index *index, struct unit *unit, struct debug_unit *ret)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        Dwarf_Die *die = &unit->own.die;
        const char *dwo_name = text_of(die, DW_AT_dwo_name) ?: text_of(die, DW_AT_GNU_dwo_name);

        int r = index->split_files.list(index->split_files.context, dwo_name ?: "",
                                        text_of(die, DW_AT_comp_dir) ?: "", &names);
        for (size_t i = 0; r >= 0 && !unit->split.dwarf && i < names.count; i++) {
                const struct debug_sections *sections = split_sections_of(index, names.items[i]);
                if (!sections)
                        return -ENOMEM;
                unit->split = debug_unit_join(&unit->own, sections, ret);
        }
        return r;
}

/* Gives the scope that the entry's children are in. */
static int add_scope(struct source_index *index, struct unit *unit, const struct debug_unit *entries,
                     Dwarf_Die *die, uint32_t *scope_index)
{
        int tag = dwarf_tag(die);
        bool is_inlined = tag == DW_TAG_inlined_subroutine;

        /* What is inlined into dropped code can have any small address. */
        if (is_inlined ? *scope_index == NO_SCOPE : tag != DW_TAG_subprogram)
                return 0;

        struct scope scope = { *die, is_inlined ? *scope_index : NO_SCOPE,
                               is_inlined ? unit->scopes.items[*scope_index].depth + 1 : 0 };
        uint32_t added = (uint32_t)MIN(unit->scopes.count, NO_SCOPE);
        int r = added == NO_SCOPE ? 0
                                  : add_ranges(index, &unit->ranges, entries, die,
                                               (struct range){ .owner = added, .depth = scope.depth });
        *scope_index = r > 0 || (is_inlined && added != NO_SCOPE) ? added : NO_SCOPE;
        return r < 0 || *scope_index == NO_SCOPE ? MIN(r, 0) : array_append(&unit->scopes, scope);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than NESTING_MAX. */
static int add_scopes(struct source_index *index, struct unit *unit, const struct debug_unit *entries,
                      Dwarf_Die *parent, uint32_t parent_scope, unsigned depth)
{
        Dwarf_Die child;

        for (int end = dwarf_child(parent, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
                uint32_t scope = parent_scope;

                int r = add_scope(index, unit, entries, &child, &scope);
                if (r >= 0 && depth < NESTING_MAX && index->n_steps++ < index->section_bytes)
                        r = add_scopes(index, unit, entries, &child, scope, depth + 1);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int read_unit(struct source_index *index, struct unit *unit)
{
        struct debug_unit entries = unit->own;
        Dwarf_CU *hint = unit->previous;
        Dwarf_Off next;

        /* Not by the unit's entry: libdw takes an old skeleton with inlined functions for the split unit. */
        if (!dwarf_hasattr(&entries.die, DW_AT_stmt_list) ||
            dwarf_next_lines(index->view.dwarf, die_number(&entries.die, DW_AT_stmt_list), &next, &hint,
                             &unit->files, NULL, &unit->lines, &unit->n_lines) != 0) {
                unit->files = NULL;
                unit->n_lines = 0;
        }

        unit->is_read = true;
        int r = unit->own.split_id != 0 ? join_split_unit(index, unit, &entries) : 0;
        if (r >= 0)
                r = add_scopes(index, unit, &entries, &entries.die, NO_SCOPE, 0);
        sort_ranges(&unit->ranges);
        index->table_bytes += unit->n_lines * LINE_BYTES + unit->scopes.count * sizeof(struct scope) +
                              unit->ranges.count * sizeof(struct range);
        return r;
}

/* Goes from an instance to its function, or from a definition to its declaration. */
static bool follow_origin(const struct source_index *index, Dwarf_Die *die)
{
        Dwarf_Attribute link;

        if (!dwarf_attr(die, DW_AT_abstract_origin, &link) && !dwarf_attr(die, DW_AT_specification, &link))
                return false;
        if (link.form != DW_FORM_ref_sup4 && link.form != DW_FORM_ref_sup8)
                return dwarf_formref_die(&link, die);

        /* libdw would look for it in the wrong file. */
        struct span entries = index->sections.spans[DEBUG_INFO];
        uint64_t offset = span_at(span_from(entries, (uintptr_t)link.valp - (uintptr_t)entries.bytes), 0,
                                  link.form == DW_FORM_ref_sup4 ? 4 : 8);
        return offset > 0 && dwarf_offdie(index->dwz_view.dwarf, offset, die);
}

static struct symbol_frame describe_function(const struct source_index *index, Dwarf_Die die)
{
        struct symbol_frame frame = { 0 };
        unsigned n_origins = 0;

        do {
                frame.name = frame.name ?: text_of(&die, DW_AT_name);
                frame.system_name = frame.system_name ?: text_of(&die, DW_AT_linkage_name) ?: text_of(&die, DW_AT_MIPS_linkage_name);
                frame.start_line = frame.start_line ?: (uint32_t)die_number(&die, DW_AT_decl_line);
        } while (n_origins++ < ORIGINS_MAX && follow_origin(index, &die));

        frame.name = frame.name ?: frame.system_name;
        frame.system_name = frame.system_name ?: frame.name;
        return frame;
}

static void place_at_call(struct symbol_frame *caller, const struct unit *unit, Dwarf_Die *call)
{
        if (unit->files && dwarf_hasattr(call, DW_AT_call_file))
                caller->file = dwarf_filesrc(unit->files, die_number(call, DW_AT_call_file), NULL, NULL);
        caller->line = (uint32_t)die_number(call, DW_AT_call_line);
}

static void place_at_address(struct symbol_frame *frame, const struct unit *unit, uint64_t address)
{
        Dwarf_Addr start;
        bool is_end;
        int number;

        size_t low = BISECT(i, 0, unit->n_lines,
                            dwarf_lineaddr(dwarf_onesrcline(unit->lines, i), &start) == 0 && start <= address);
        Dwarf_Line *line = low > 0 ? dwarf_onesrcline(unit->lines, low - 1) : NULL;
        if (line && dwarf_lineendsequence(line, &is_end) == 0 && !is_end && dwarf_lineno(line, &number) == 0) {
                frame->file = dwarf_linesrc(line, NULL, NULL);
                frame->line = (uint32_t)MAX(number, 0);
        }
}

/* A function without a name, or one too many, counts as part of its caller, with all that is inlined into it. */
static int list_frames(const struct source_index *index, struct unit *unit, uint64_t address,
                       struct symbol_frame ret[static SYMBOL_FRAMES_MAX])
{
        const struct range *range = find_range(&unit->ranges, address);
        struct scope *callee = NULL;
        int count = 0;

        if (!range) {
                place_at_address(&ret[0], unit, address);
                return 1;
        }
        for (uint32_t i = range->owner; i != NO_SCOPE; callee = &unit->scopes.items[i], i = callee->caller) {
                const struct scope *scope = &unit->scopes.items[i];
                struct symbol_frame frame = describe_function(index, scope->die);

                if (scope->depth == 0) {
                        frame.name = frame.system_name = NULL;
                } else if (scope->depth >= SYMBOL_FRAMES_MAX || !frame.name || !*frame.name) {
                        count = 0;
                        continue;
                }
                if (callee)
                        place_at_call(&frame, unit, &callee->die);
                else
                        place_at_address(&frame, unit, address);
                ret[count++] = frame;
        }
        return count;
}

int source_index_find(struct source_index *index, uint64_t address,
                      struct symbol_frame ret[static SYMBOL_FRAMES_MAX])
{
        const struct range *range = index ? find_range(&index->ranges, address) : NULL;

        ret[0] = (struct symbol_frame){ 0 };
        if (!range)
                return 1;

        struct unit *unit = &index->units.items[range->owner];
        int r = unit->is_read ? 0 : read_unit(index, unit);
        return r < 0 ? r : list_frames(index, unit, address, ret);
}
