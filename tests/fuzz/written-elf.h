/* Reads back the symbols of an ELF file that we wrote for perf. */
#pragma once

#include "fuzz.h"
#include <elf.h>

static inline void
visit_written_symbols(int fd, void (*visit)(const void *context, const Elf64_Sym *symbol, const char *name),
                      const void *context)
{
        _cleanup_(buffer_done) struct buffer elf = { 0 };

        require(file_read_fd(fd, INT32_MAX, &elf) >= 0);

        const Elf64_Shdr *sections = (const void *)(elf.data + ((const Elf64_Ehdr *)elf.data)->e_shoff),
                         *symbols = sections;
        while (symbols->sh_type != SHT_SYMTAB)
                symbols++;
        for (size_t i = 1; i < symbols->sh_size / sizeof(Elf64_Sym); i++) {
                const Elf64_Sym *symbol = (const Elf64_Sym *)(elf.data + symbols->sh_offset) + i;

                visit(context, symbol,
                      (const char *)elf.data + sections[symbols->sh_link].sh_offset + symbol->st_name);
        }
}
