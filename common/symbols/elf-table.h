/* Writes the symbol table of a file of the store, in a form that perf reads right. */
#pragma once

#include "elf-outline.h"
#include "elf-symbols.h"

/* Whether perf would show other names than ours if it read the table of the file that these were read from. */
bool table_misleads_perf(const struct elf_functions *functions);

/* Appends the table and its strings, and gives the outline their sections. */
int table_write(struct copy *copy, struct outline *outline, const struct elf_functions *functions);
