/* What stripping has taken from a Go program, made again from the table that its runtime needs. */
#pragma once

#include "symbol-table.h"

#include <perfrec/go-dwarf.h>

/* Whether it is a Go program without DWARF. Only for those does elf_read_go() do anything. */
bool elf_is_stripped_go(Elf *elf, int fd);

/* Adds the functions to the table unless the file has a symbol table, and fills the DWARF, which is empty before.
 * Returns 1, or 0 if the file is no stripped Go program. Fails only without memory. */
int elf_read_go(Elf *elf, int fd, struct symbol_table *table, struct dwarf_sections *dwarf);
