/* Rules for code whose behaviour is fixed by an ABI, and which often comes without call frame information. */
#pragma once

#include "format.h"
#include <gelf.h>
#include <perfrec/array.h>

struct known_span {
        uint64_t start, end;
        struct unwind_rule rule;
        bool overrides; /* it holds even where the binary has a rule */
};

/* Where spans overlap, the first holds. There are a few dozen at most. */
typedef ARRAY(struct known_span) known_spans;

int known_code_find(Elf *elf, enum unwind_arch arch, known_spans *spans);

/* NULL if there is none with content. */
Elf_Scn *elf_section_named(Elf *elf, const char *name, GElf_Shdr *ret_header);
