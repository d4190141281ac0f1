/* Turns Go's table into DWARF. A part of the library "go". */
#pragma once

#include <perfrec/dwarf-writer.h>
#include <perfrec/go-table.h>

/* The sections are compressed. A damaged function is left out. -EFBIG if the table describes far more than any
 * program has. */
int go_dwarf_make(struct go_table *table, struct dwarf_sections *ret);
