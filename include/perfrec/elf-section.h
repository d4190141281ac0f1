/* For the libraries that link libelf. */
#pragma once

#include <gelf.h>
#include <perfrec/macro.h>

#ifndef ELFCOMPRESS_ZSTD
#define ELFCOMPRESS_ZSTD 2
#endif

/* The first section of this type and, unless that is NULL, this name. */
static inline Elf_Scn *elf_find_section(Elf *elf, uint32_t type, const char *name, GElf_Shdr *ret_header)
{
        size_t names = 0;

        (void)elf_getshdrstrndx(elf, &names);
        for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
                if (gelf_getshdr(section, ret_header) && ret_header->sh_type == type &&
                    (!name || streq(name, elf_strptr(elf, names, ret_header->sh_name) ?: "")))
                        return section;
        return NULL;
}
