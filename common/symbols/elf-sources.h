/* The parts of elf_functions_read(). */
#pragma once

#include "elf-symbols.h"

/* A section of strings, as it lies among the names of a symbol table. */
struct string_span {
        size_t offset, n_bytes;
};

/* NULL if there is none at this index. It lasts until the next addition to the table. */
static inline char *string_at(const struct symbol_table *table, struct string_span span, size_t index)
{
        return index < span.n_bytes ? (char *)table->names.data + span.offset + index : NULL;
}

/* Makes every function with call frame information an unnamed one, and names the signal trampoline. */
int elf_add_bounds(int fd, struct elf_functions *functions);
/* Sorts the unnamed functions, and drops those that overlap. */
void bounds_sort(struct elf_functions *functions);
/* The first that ends after the address, or NULL. */
const struct frame_entry *bounds_from(const struct elf_functions *functions, uint64_t address);
/* Leaves those that the finished table does not name. */
void bounds_drop_named(struct elf_functions *functions);
/* The kernel makes up a return to a trampoline's first byte, so a stack has it at the byte before. */
int widen_trampolines(struct symbol_table *table);

/* Adds NAME@plt for the stubs of x86-64 and aarch64, once the table is finished. */
int elf_add_stubs(Elf *elf, int fd, struct string_span dynamic_names, struct elf_functions *functions);

/* Unpacks MiniDebugInfo, which is an ELF file. The image stays empty without any. */
int elf_unpack_debugdata(Elf *elf, int fd, struct buffer *image);
