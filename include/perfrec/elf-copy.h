/* Makes the files of the symbol store. A part of the library "symbols". */
#pragma once

#include <perfrec/debug-files.h>

/* An empty section that tells a file of names from a separate debug file. */
#define NAMES_SECTION_NAME ".perfrecd.names"

/* What says whether a separate debug file is worth a search. */
struct elf_debug_facts {
        uint32_t n_symbols; /* in .symtab */
        uint8_t has_dwarf, padding[3];
};

int elf_file_debug_facts(int fd, struct elf_debug_facts *ret);

/* The file's build-id or, if it has none, one made from its content. Fails as elf_file_build_id() does. */
int elf_file_id(int fd, struct build_id *ret);

/* Whether perf would miss names in the file, or not make them readable. */
bool elf_file_misleads_perf(int fd);

/* Fills an empty file with a copy that carries an id: its own, or the output's if it has none. It leaves out DWARF
 * if that does not fit. If perf would not find all the names in the input's symbol table, or not readable ones, the
 * copy has the table of a file of names. -ESTALE if the input has another id, is cut short or changes, -EFBIG if
 * the copy would exceed the limit. Returns 1 if readers still need the file of names, and else 0. */
int elf_copy(int input_fd, const char *file_name, int output_fd, const struct build_id *id,
             const struct build_id *output_id, uint64_t max_bytes);

/* Fills an empty file with the names of a binary: an ELF file with the given id, the binary's loadable segments and
 * one symbol table. The debug file's descriptor may be -1. Both inputs are closed as soon as they have been read,
 * since they keep a file system from being unmounted. -ESTALE if the binary is cut short or changes.
 * Functions without a symbol are named after the soname, or else after the file's name. */
int elf_write_names(int *binary_fd, int *debug_fd, const char *file_name, int output_fd, const struct build_id *id);
