/* The functions of a kernel or of one module, from a list in the format of /proc/kallsyms. */
#pragma once

#include "finder.h"
#include "symbol-table.h"

#include <perfrec/symbolizer.h>

/* Fills the table with the addresses that the site's mapping had, or leaves it empty. Fails only without memory. */
int kernel_symbols_load(struct symbol_table *table, const struct finder *finder, const struct symbol_site *site);
