/* The functions that an ELF file lists, by virtual address. What is damaged is left out; only memory can fail. */
#pragma once

#include "symbol-table.h"

#include <gelf.h>

/* The first section of this type and, unless that is NULL, this name. */
Elf_Scn *elf_find_section(Elf *elf, uint32_t type, const char *name, GElf_Shdr *ret_header);
/* Fills and finishes the table, from every source that there is. The debug file may be NULL. */
int elf_read_names(Elf *binary, Elf *debug, struct symbol_table *table);
/* Adds NAME@plt for the stubs of x86-64 and aarch64. */
int elf_add_stubs(Elf *elf, struct symbol_table *table);
