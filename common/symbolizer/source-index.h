/* From an address to files, lines and inlined functions, by DWARF. */
#pragma once

#include <elfutils/libdw.h>
#include <perfrec/symbolizer.h>

struct source_range {
        uint64_t start, end;
        Dwarf_Die die;
};

struct source_ranges {
        struct source_range *items;
        size_t count, capacity;
};

/* All zeroes knows nothing. */
struct source_index {
        struct source_ranges units;
        struct u64map functions; /* a struct source_ranges by the offset of each unit that was asked about */
};

/* Borrows the DWARF. */
int source_index_init(struct source_index *index, Dwarf *dwarf);
void source_index_done(struct source_index *index);

/* Returns the number of frames, innermost first and at least one, or -ENOMEM. The last is the function that holds
 * the code, and is left without a name. Of the others, `name` is the plain one, and `system_name` may be mangled.
 */
int source_index_find(struct source_index *index, uint64_t address,
                      struct symbol_frame ret[static SYMBOL_FRAMES_MAX]);
