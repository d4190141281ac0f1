/* The functions of an ELF file, by virtual address. What is damaged is left out; only memory can fail. */
#pragma once

#include "frame-entries.h"
#include "symbol-table.h"

#include <limits.h>
#include <perfrec/elf-section.h>

/* In st_other of a symbol that we wrote: its name is demangled, and the linker's follows it among the strings. */
#define SYMBOL_IS_DEMANGLED 0x10U
#define BOUNDS_NAME_BYTES (NAME_MAX + sizeof("+0x0123456789abcdef"))

/* All zeroes is empty. */
struct elf_functions {
        struct symbol_table named;
        ARRAY(struct frame_entry) unnamed; /* ascending. None overlaps another, or a named one. */
        char label[NAME_MAX + 1];          /* the soname, or else the file's name */
        bool has_symtab;                   /* so a debug file would add no names */
        bool has_versions;                 /* which were cut off the names */
        bool has_odd_stubs; /* perf names a stub by its place in .plt, and would miss or confuse these */
};

/* Reads every source that there is. The debug file's descriptor may be -1. */
int elf_functions_read(int binary_fd, int debug_fd, const char *file_name, struct elf_functions *functions);
void elf_functions_done(struct elf_functions *functions);
/* LABEL+0xSTART, which symbol_name_is_bounds() knows. */
char *elf_bounds_name(const struct elf_functions *functions, uint64_t start, char text[static BOUNDS_NAME_BYTES]);

/* Fills and finishes an empty table with the functions of both kinds. */
int elf_read_names(int binary_fd, int debug_fd, const char *file_name, struct symbol_table *table);
