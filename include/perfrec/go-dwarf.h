/* Turns Go's table into the DWARF that perf, addr2line and libdw need for files, lines and inlined calls.
 * A part of the library "go". */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/go-table.h>

enum go_dwarf_section {
        GO_DWARF_ABBREV,
        GO_DWARF_ARANGES,
        GO_DWARF_INFO,
        GO_DWARF_LINE,
        GO_DWARF_STR,
        GO_DWARF_SECTIONS,
};

extern const char *const go_dwarf_section_names[GO_DWARF_SECTIONS];

/* The contents of sections with SHF_COMPRESSED. All zeroes is empty. */
struct go_dwarf {
        struct buffer sections[GO_DWARF_SECTIONS];
};

/* A damaged function is left out. -EFBIG if the table describes far more than any program has. */
int go_dwarf_make(struct go_table *table, struct go_dwarf *ret);
void go_dwarf_done(struct go_dwarf *dwarf);
