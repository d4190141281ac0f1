/* Makes the files of the symbol store. A part of the library "symbols". */
#pragma once

#include <perfrec/build-id.h>

#define DEBUG_LINK_BYTES 256U

/* What says whether a separate debug file is worth a search, and under which name. */
struct elf_debug_facts {
        uint8_t has_symbol_table, has_dwarf;
        char link[DEBUG_LINK_BYTES]; /* empty if there is none */
};

int elf_file_debug_facts(int fd, struct elf_debug_facts *ret);

/* The file's build-id or, if it has none, one made from its content. Fails as elf_file_build_id() does, with
 * -ENODATA for a file that is too long to read through. */
int elf_file_id(int fd, struct build_id *ret);

/* Fills an empty file with a copy that carries the id. It leaves out DWARF if that is not wanted or does not fit.
 * -ESTALE if the input has another id or is cut short, -EFBIG if the copy would exceed the limit. */
int elf_copy(int input_fd, int output_fd, const struct build_id *id, bool with_dwarf, uint64_t max_bytes);
