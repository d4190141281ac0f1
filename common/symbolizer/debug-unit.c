#include "debug-unit.h"

#include <dwarf.h>

/* Of a table in .debug_rnglists: what follows its length. */
#define RANGE_HEADER_BYTES 8U
#define PACKAGE_COLUMNS_MAX 16U

uint64_t die_number(Dwarf_Die *die, unsigned name)
{
        Dwarf_Attribute attribute;
        Dwarf_Word number;

        return dwarf_formudata(dwarf_attr(die, name, &attribute), &number) == 0 ? number : 0;
}

/* libdw would open the split unit's file if it were asked for that unit's entry. */
static bool read_header(struct debug_unit *unit, Dwarf_CU *handle)
{
        uint8_t type;

        if (dwarf_cu_info(handle, &unit->version, &type, &unit->die, NULL, &unit->split_id, &unit->address_bytes,
                          &unit->offset_bytes) != 0)
                return false;
        return (type == DW_UT_compile || type == DW_UT_skeleton || type == DW_UT_split_compile) &&
               (unit->address_bytes == 4 || unit->address_bytes == 8);
}

bool debug_unit_init(struct debug_unit *unit, Dwarf_CU *handle, const struct debug_sections *sections)
{
        Dwarf_Attribute attribute;
        Dwarf_Addr base;

        if (!read_header(unit, handle))
                return false;

        bool is_new = unit->version >= 5;
        unit->base_address =
                dwarf_formaddr(dwarf_attr(&unit->die, DW_AT_low_pc, &attribute), &base) == 0 ? base : 0;
        unit->addresses = span_from(sections->spans[DEBUG_ADDR],
                                    die_number(&unit->die, is_new ? DW_AT_addr_base : DW_AT_GNU_addr_base));
        unit->range_lists = sections->spans[is_new ? DEBUG_RNGLISTS : DEBUG_RANGES];
        unit->range_index = span_from(unit->range_lists,
                                      die_number(&unit->die, is_new ? DW_AT_rnglists_base : DW_AT_GNU_ranges_base));
        return true;
}

/* The row of a unit in a package's hash table, counted from 1, or else 0. */
static uint64_t find_row(struct span table, uint64_t n_slots, uint64_t id)
{
        uint64_t mask = n_slots - 1, step = (id >> 32 & mask) | 1;
        struct span rows = span_from(table, n_slots * sizeof(id));

        for (uint64_t i = 0, slot = id & mask; i < n_slots; i++, slot = (slot + step) & mask) {
                uint64_t row = span_at(rows, slot, 4);

                if (row == 0 || span_at(table, slot, sizeof(id)) == id)
                        return row;
        }
        return 0;
}

static enum debug_section section_of_column(uint64_t column, uint16_t version)
{
        switch (column) {
        case DW_SECT_INFO:
                return DEBUG_INFO;
        case DW_SECT_ABBREV:
                return DEBUG_ABBREV;
        case DW_SECT_STR_OFFSETS:
                return DEBUG_STR_OFFSETS;
        case DW_SECT_RNGLISTS:
                return version >= 5 ? DEBUG_RNGLISTS : DEBUG_SECTIONS;
        default:
                return DEBUG_SECTIONS;
        }
}

/* Narrows the sections of a package to what was once the unit's .dwo file. */
static bool narrow_to_unit(struct span spans[static DEBUG_SECTIONS], const struct debug_unit *skeleton)
{
        struct span index = span_from(spans[DEBUG_CU_INDEX], 4);
        uint64_t n_columns = span_take(&index, 4);
        uint64_t n_rows = span_take(&index, 4);
        uint64_t n_slots = span_take(&index, 4);

        uint64_t row = find_row(index, n_slots, skeleton->split_id);
        if (row == 0 || row > n_rows || n_columns > PACKAGE_COLUMNS_MAX)
                return false;

        /* A row of the columns' kinds, then one of offsets for each unit, then one of sizes. */
        struct span cells = span_from(index, n_slots * (8 + 4));
        for (uint64_t i = 0; i < n_columns; i++) {
                enum debug_section section = section_of_column(span_at(cells, i, 4), skeleton->version);
                if (section == DEBUG_SECTIONS)
                        continue;

                struct span *span = &spans[section];
                uint64_t n_bytes = span_at(cells, (n_rows + row) * n_columns + i, 4);
                *span = span_from(*span, span_at(cells, row * n_columns + i, 4));
                span->n_bytes = (size_t)MIN(span->n_bytes, n_bytes);
        }
        return true;
}

struct debug_view debug_unit_join(const struct debug_unit *skeleton, const struct debug_sections *split,
                                  struct debug_unit *ret)
{
        struct span spans[DEBUG_SECTIONS];
        struct debug_unit unit = *skeleton;

        memcpy(spans, split->spans, sizeof(spans));
        if (spans[DEBUG_INFO].n_bytes == 0 ||
            (spans[DEBUG_CU_INDEX].n_bytes > 0 && !narrow_to_unit(spans, skeleton)))
                return (struct debug_view){ 0 };

        /* Addresses stay in the binary. Before DWARF 5, so do the lists of them. */
        spans[DEBUG_ADDR] = skeleton->addresses;
        if (skeleton->version >= 5) {
                unit.range_lists = spans[DEBUG_RNGLISTS];
                unit.range_index =
                        span_from(unit.range_lists, (skeleton->offset_bytes == 8 ? 12 : 4) + RANGE_HEADER_BYTES);
        } else {
                unit.range_lists = spans[DEBUG_RANGES] = skeleton->range_index;
        }

        struct debug_view view = debug_view_begin(spans);
        for (Dwarf_CU *handle = NULL; dwarf_get_units(view.dwarf, handle, &handle, NULL, NULL, NULL, NULL) == 0;)
                if (read_header(&unit, handle) &&
                    (unit.split_id ?: die_number(&unit.die, DW_AT_GNU_dwo_id)) == skeleton->split_id) {
                        *ret = unit;
                        return view;
                }
        debug_view_done(&view);
        return view;
}

struct range_walk range_walk_begin(const struct debug_unit *unit, Dwarf_Die *die)
{
        struct range_walk walk = { unit, .base = unit->base_address };
        Dwarf_Attribute attribute;
        Dwarf_Word number;

        if (dwarf_formudata(dwarf_attr(die, DW_AT_ranges, &attribute), &number) != 0)
                walk.has_single_range = dwarf_lowpc(die, &walk.start) == 0 && dwarf_highpc(die, &walk.end) == 0;
        else if (dwarf_whatform(&attribute) == DW_FORM_rnglistx)
                walk.list = span_from(unit->range_index,
                                      span_at(unit->range_index, number, unit->offset_bytes) ?: UINT64_MAX);
        else
                walk.list = span_from(unit->range_lists, number);
        return walk;
}

static uint64_t take_address(struct range_walk *walk, bool is_index)
{
        const struct debug_unit *unit = walk->unit;

        return is_index ? span_at(unit->addresses, span_take_uleb(&walk->list), unit->address_bytes)
                        : span_take(&walk->list, unit->address_bytes);
}

static bool take_old_entry(struct range_walk *walk)
{
        uint64_t first = take_address(walk, false);
        uint64_t second = take_address(walk, false);

        if (first == UINT64_MAX >> (64 - 8 * walk->unit->address_bytes)) {
                walk->base = second;
        } else {
                walk->start = walk->base + first;
                walk->end = walk->base + second;
        }
        return first != 0 || second != 0;
}

static bool take_entry(struct range_walk *walk)
{
        uint64_t kind = span_take(&walk->list, 1);

        switch (kind) {
        case DW_RLE_base_address:
        case DW_RLE_base_addressx:
                walk->base = take_address(walk, kind == DW_RLE_base_addressx);
                return true;
        case DW_RLE_offset_pair:
                walk->start = walk->base + span_take_uleb(&walk->list);
                walk->end = walk->base + span_take_uleb(&walk->list);
                return true;
        case DW_RLE_start_end:
        case DW_RLE_startx_endx:
                walk->start = take_address(walk, kind == DW_RLE_startx_endx);
                walk->end = take_address(walk, kind == DW_RLE_startx_endx);
                return true;
        case DW_RLE_start_length:
        case DW_RLE_startx_length:
                walk->start = take_address(walk, kind == DW_RLE_startx_length);
                walk->end = walk->start + span_take_uleb(&walk->list);
                return true;
        default:
                return false;
        }
}

bool range_walk_next(struct range_walk *walk)
{
        if (TAKE_STRUCT(walk->has_single_range))
                return true;
        walk->start = walk->end = 0;
        return walk->unit->version >= 5 ? take_entry(walk) : take_old_entry(walk);
}
