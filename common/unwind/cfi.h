/* Reads call frame information, through libdw, as the rules of a table. */
#pragma once

#include "format.h"
#include <elfutils/libdw.h>
#include <perfrec/array.h>

typedef ARRAY(uint64_t) address_list;

/* Appends the address at which each function of .eh_frame or .debug_frame starts. */
int cfi_list_functions(Elf *elf, Elf_Scn *section, bool is_eh_frame, address_list *starts);

/* The rule at an address, and the address at which it ends. False if there is none. */
bool cfi_rule_at(Dwarf_CFI *cfi, enum unwind_arch arch, uint64_t address, struct unwind_rule *ret,
                 uint64_t *ret_end);
