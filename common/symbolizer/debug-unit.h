/* One unit of DWARF: where the code of its entries is, and its other half if it is split. */
#pragma once

#include "debug-sections.h"

struct debug_unit {
        Dwarf_Die die;
        uint64_t split_id; /* 0 unless it is the skeleton of a split unit */
        uint64_t base_address;
        struct span addresses;   /* its part of .debug_addr */
        struct span range_lists; /* the section */
        struct span range_index; /* the offsets of its lists, from here */
        uint16_t version;
        uint8_t address_bytes, offset_bytes;
};

/* False if it is damaged. */
bool debug_unit_init(struct debug_unit *unit, Dwarf_CU *handle, const struct debug_sections *sections);

/* Finds the other half of a skeleton in a .dwo or .dwp file. The view is empty if it is not there. */
struct debug_view debug_unit_join(const struct debug_unit *skeleton, const struct debug_sections *split,
                                  struct debug_unit *ret);

/* Goes through the addresses of an entry. libdw can do so for a split unit only if it has opened the file. */
struct range_walk {
        const struct debug_unit *unit;
        struct span list;
        uint64_t base, start, end;
        bool has_single_range;
};

struct range_walk range_walk_begin(const struct debug_unit *unit, Dwarf_Die *die);
/* Takes one entry of the list, and sets the start and the end. They are equal if it is no range. */
bool range_walk_next(struct range_walk *walk);

/* 0 if the entry lacks the attribute. */
uint64_t die_number(Dwarf_Die *die, unsigned name);
