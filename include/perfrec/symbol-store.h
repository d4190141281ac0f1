/* The layout of DIR/symbols, which is that of perf's build-id cache. Paths are relative to that folder.
 *
 *   .build-id/ab/cdef.../{elf,debug,vdso,dwz,elf.dwp}
 *   [kernel.kallsyms]/abcdef.../kallsyms
 *
 * A binary's names are in `debug`, where perf finds them, and the whole binary is in `elf`. While whole files say
 * all that they say, the names wait in `names`. Their DWARF may go on in `dwz`, which is dwz's common
 * file, and in `elf.dwp`, the package of split units. Each binary has its own copy of those, which goes with it.
 *
 * A kallsyms file holds the code of one id, so it serves every boot and module set. The kernel's has the addresses
 * of some boot, and is to be moved by _text or _stext. A module's is under the module's id, and counts from its
 * start.
 *
 * A file appears whole, by a rename, and may be replaced by a better one. */
#pragma once

#include <limits.h>
#include <perfrec/build-id.h>

#define SYMBOL_STORE_NAME "symbols"
#define SYMBOL_STORE_IDS_FOLDER ".build-id"
#define SYMBOL_STORE_KERNELS_FOLDER "[kernel.kallsyms]"

enum symbol_file {
        SYMBOL_FILE_ELF,
        SYMBOL_FILE_DEBUG,
        SYMBOL_FILE_VDSO,
        SYMBOL_FILE_KALLSYMS,
        SYMBOL_FILE_JIT, /* named "jit"; unlike the others it grows in place, see jit.h */
        SYMBOL_FILE_NAMES,
        SYMBOL_FILE_DWZ,
        SYMBOL_FILE_DWP,
        SYMBOL_FILE_KINDS,
};

extern const char *const symbol_file_names[SYMBOL_FILE_KINDS];

#define BUILD_ID_TEXT_BYTES (2 * BUILD_ID_MAX_BYTES + 1)
char *build_id_to_text(const struct build_id *id, char text[static BUILD_ID_TEXT_BYTES]);
#define BUILD_ID_TEXT(id) build_id_to_text(id, (char[BUILD_ID_TEXT_BYTES]){ 0 })
/* -EINVAL for any text that build_id_to_text() does not make of an id with a size. */
int build_id_from_text(const char *text, struct build_id *ret);

#define SYMBOL_PATH_BYTES 96
char *symbol_store_folder(const struct build_id *id, enum symbol_file file, char path[static SYMBOL_PATH_BYTES]);
#define SYMBOL_FOLDER(id, file) symbol_store_folder(id, file, (char[SYMBOL_PATH_BYTES]){ 0 })
char *symbol_store_path(const struct build_id *id, enum symbol_file file, char path[static SYMBOL_PATH_BYTES]);
#define SYMBOL_PATH(id, file) symbol_store_path(id, file, (char[SYMBOL_PATH_BYTES]){ 0 })

/* Returns a descriptor for reading. -ENOENT unless a regular file is there. */
int symbol_store_open(int symbols_fd, const struct build_id *id, enum symbol_file file);
