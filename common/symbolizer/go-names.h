/* A stripped Go program is read through its file of names, which has symbols and DWARF made of Go's own table. */
#pragma once

#include "finder.h"

/* Such a file knows nothing of C code that is linked in, so a real debug file goes before it. */
bool is_go_names(Elf *elf);

/* Replaces a stripped Go program by its stored names, or by new ones in memory. Any other file stays. */
void go_names_substitute(struct found_file *file, const struct finder *finder, const struct build_id *id,
                         const char *path);
